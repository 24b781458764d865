//! Atomic operations. Every type is taken as the unsigned integer of its size, which is exact for
//! all that the specification allows on it.

use std::ffi::c_int;

use transport::{AtomicOp, Atomics, Number, Result};

use crate::{
    context::{ContextHandle, Target},
    routine::{Routine, output},
    segments::Segment,
    transfers::nbi,
};

/// In the order of `enum atomic_op`.
const OPS: [AtomicOp; 8] = {
    use AtomicOp::*;
    [Load, Store, Swap, CompareSwap, Add, And, Or, Xor]
};

/// Set in an operation whose old value is wanted.
const FETCHES: c_int = 8;

pub(crate) trait Word: Number {
    fn cells(segment: &Segment) -> &Atomics<Self>;
}

macro_rules! words {
    ($($type:ty: $field:ident, $blocking:ident, $nbi:ident;)*) => {$(
        impl Word for $type {
            #[inline(always)]
            fn cells(segment: &Segment) -> &Atomics<Self> {
                &segment.$field
            }
        }

        #[unsafe(no_mangle)]
        extern "C" fn $blocking(
            routine: Routine,
            context: ContextHandle,
            address: *mut $type,
            pe: c_int,
            op: c_int,
            operand: $type,
            expected: $type,
        ) -> $type {
            routine.run(#[inline(always)] || run(prepare(context, address, pe, op)?, op, [operand, expected]))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $nbi(
            routine: Routine,
            context: ContextHandle,
            address: *mut $type,
            pe: c_int,
            op: c_int,
            operand: $type,
            expected: $type,
            old: *mut $type,
        ) {
            routine.run(|| {
                // SAFETY: the caller's promise.
                let old = &mut unsafe { output(old, 1) }?[0];
                start(prepare(context, address, pe, op)?, op, [operand, expected], old)
            });
        }
    )*};
}

words! {
    u32: words, transport_shmem_atomic32, transport_shmem_atomic32_nbi;
    u64: long_words, transport_shmem_atomic64, transport_shmem_atomic64_nbi;
}

#[inline(always)]
fn prepare<T>(
    context: ContextHandle,
    address: *mut T,
    pe: c_int,
    op: c_int,
) -> Result<Target<'static>> {
    let context = context.get()?;
    context.before_atomic(op & FETCHES != 0)?;
    context.locate_cells(address, 1, context.world_pe(pe)?)
}

#[inline(always)]
fn run<T: Word>(target: Target<'_>, op: c_int, [operand, expected]: [T; 2]) -> Result<T> {
    let (cells, Target { pe, offset, .. }) = (T::cells(target.segment), target);
    match (OPS[op as usize % OPS.len()], op & FETCHES != 0) {
        // The commonest, without the jumps that the others take.
        (AtomicOp::Add, true) => cells.fetch_add(pe, offset, operand),
        (AtomicOp::Add, false) => cells.add(pe, offset, operand).map(|()| operand),
        (AtomicOp::CompareSwap, _) => cells.compare_swap(pe, offset, expected, operand),
        (op, true) => cells.fetch(pe, offset, op, operand),
        (op, false) => cells.update(pe, offset, op, operand).map(|()| operand),
    }
}

fn start<T: Word>(
    target: Target<'_>,
    op: c_int,
    operands: [T; 2],
    old: &'static mut T,
) -> Result<()> {
    let (cells, Target { pe, offset, .. }) = (T::cells(target.segment), target);
    match OPS[op as usize % OPS.len()] {
        _ if target.segment.is_all_mapped() => run(target, op, operands).map(|value| *old = value),
        AtomicOp::CompareSwap => {
            nbi().compare_swap(cells, pe, offset, operands[1], operands[0], old)
        }
        op => nbi().fetch(cells, pe, offset, op, operands[0], old),
    }
}
