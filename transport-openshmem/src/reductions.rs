//! Reductions and prefix sums.

use std::ptr;

use transport::{Bytewise, Element, Error, Number, ReduceOp, Result, Team, bytemuck};

use crate::{
    collectives::require_symmetric,
    routine::{Routine, output},
    teams::TeamHandle,
};

#[derive(Clone, Copy)]
#[repr(C)]
#[expect(dead_code, reason = "C makes them")]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Complex,
}

/// In the order of `enum reduce_op`.
const OPS: [ReduceOp; 7] = {
    use ReduceOp::*;
    [And, Or, Xor, Max, Min, Sum, Product]
};

#[repr(C)]
struct Operator {
    /// The same in C, which has types that Rust lacks. Its arrays need not be aligned.
    combine: unsafe extern "C" fn(into: *mut u8, next: *const u8, count: usize),
    size: usize,
    kind: Kind,
    op: u8,
}

impl Operator {
    fn combine(&self, into: &mut [u8], next: &[u8]) {
        let count = into.len().min(next.len()) / self.size;
        // SAFETY: both hold that many elements.
        unsafe { (self.combine)(into.as_mut_ptr(), next.as_ptr(), count) };
    }

    /// The `count` elements at `dest`, filled from `source`, which may be the same.
    fn operands<'a>(&self, dest: *mut u8, source: *const u8, count: usize) -> Result<&'a mut [u8]> {
        let len = count.saturating_mul(self.size);
        require_symmetric(dest, len).and_then(|()| require_symmetric(source, len))?;
        // SAFETY: both are symmetric memory, which the program leaves alone during the call.
        unsafe {
            if len > 0 && !ptr::eq(dest, source) {
                ptr::copy(source, dest, len);
            }
            output(dest, len)
        }
    }
}

fn built_in<T: Number + Element>(team: &Team, data: &mut [u8], op: ReduceOp) -> Result<()> {
    let (address, is_empty) = (data.as_ptr(), data.is_empty());
    match bytemuck::try_cast_slice_mut::<u8, T>(data) {
        Ok(data) => team.allreduce_in_place(data, op),
        Err(_) if is_empty => team.allreduce_in_place::<T>(&mut [], op),
        Err(_) => Err(Error::Invalid(format!("the address {address:p} is not aligned"))),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_reduce(
    routine: Routine,
    team: TeamHandle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    operator: &Operator,
) {
    routine.run(|| {
        let (team, data) = (team.get()?, operator.operands(dest, source, count)?);
        let reduce = match (operator.kind, operator.size) {
            (Kind::Signed, 1) => built_in::<i8>,
            (Kind::Signed, 2) => built_in::<i16>,
            (Kind::Signed, 4) => built_in::<i32>,
            (Kind::Signed, 8) => built_in::<i64>,
            (Kind::Unsigned, 1) => built_in::<u8>,
            (Kind::Unsigned, 2) => built_in::<u16>,
            (Kind::Unsigned, 4) => built_in::<u32>,
            (Kind::Unsigned, 8) => built_in::<u64>,
            (Kind::Float, 4) => built_in::<f32>,
            (Kind::Float, 8) => built_in::<f64>,
            (_, size) => {
                let combine = |into: &mut [u8], next: &[u8]| operator.combine(into, next);
                return team.allreduce_in_place(data, Bytewise::new(size, combine));
            }
        };
        reduce(team, data, OPS[usize::from(operator.op)])
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn transport_shmem_scan(
    routine: Routine,
    team: TeamHandle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    sum: &Operator,
    is_inclusive: bool,
) {
    routine.run(|| {
        let (team, data) = (team.get()?, sum.operands(dest, source, count)?);
        let combine = |into: &mut [u8], next: &[u8]| sum.combine(into, next);
        match (team.exclusive_scan(data, Bytewise::new(sum.size, combine))?, is_inclusive) {
            (Some(before), true) => sum.combine(data, &before),
            (Some(before), false) => data.copy_from_slice(&before),
            (None, true) => {}
            (None, false) => data.fill(0),
        }
        Ok(())
    });
}
