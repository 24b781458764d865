//! The collectives that combine values. An input and an output may overlap.

use std::{ffi::c_void, mem::MaybeUninit};

use transport::{Bytewise, Error, Reduction, Result, Team, Value, bytemuck};

use crate::{
    arguments::{Span, UserData, read_struct},
    enums::{number, reduce_op, scalar, transport_operator, transport_type, with_type},
    request::{Ending, transport_request, waiting},
    status::transport_status,
    team::{team_of, transport_team},
};

/// Sets `into[i]` to `into[i] op next[i]` for `count` records, which are aligned for any type of
/// their size. It must be associative, and is applied in rank order. It runs on whichever thread
/// drives progress, and must not call this library.
pub type transport_combine_fn = Option<
    unsafe extern "C" fn(
        into: *mut c_void,
        next: *const c_void,
        count: usize,
        context: *mut c_void,
    ),
>;

/// How elements are combined: by `op` on `type`, or, if it is set, by `combine`.
#[repr(C)]
pub struct transport_reduction {
    /// The sizeof this struct.
    pub size: usize,
    /// The type of an element.
    pub r#type: MaybeUninit<transport_type>,
    /// The built-in operator.
    pub op: MaybeUninit<transport_operator>,
    /// Optional: the caller's own operator.
    pub combine: transport_combine_fn,
    /// Passed to `combine`. It must last until the operation ends, even if its request is freed.
    pub context: *mut c_void,
    /// The bytes of an element for `combine`.
    pub record: usize,
}

#[derive(Clone, Copy)]
enum Kind {
    All,
    To(usize),
    Scan,
}

struct Arguments<'a> {
    team: &'a Team,
    kind: Kind,
    input: *const c_void,
    output: *mut c_void,
    ending: Ending,
}

impl Arguments<'_> {
    unsafe fn run<T: Value>(self, count: usize, op: impl Reduction<T> + 'static) -> Result<()> {
        let Self { team, kind, input, output, ending } = self;
        let has_result = match kind {
            Kind::All => true,
            Kind::To(root) => team.rank() == root,
            Kind::Scan => team.rank() != 0,
        };
        // SAFETY: the header's rules. The input counts as `T` only once its bits are checked.
        let (input, output) = unsafe {
            Span::<T>::new(input, count, "input")?;
            let input = Span::<u8>::new(input, count * size_of::<T>(), "input")?;
            (input, Span::<T>::new(output, if has_result { count } else { 0 }, "output")?)
        };
        let input = match count {
            0 => Vec::new(),
            _ => bytemuck::checked::try_cast_slice::<u8, T>(input.as_ref())
                .map_err(|_| Error::Invalid("`input` holds a bool that is neither 0 nor 1".into()))?
                .to_vec(),
        };
        let started = match kind {
            Kind::All => team.allreduce_async(input, op).map(Some),
            Kind::To(root) => team.reduce_async(root, input, op),
            Kind::Scan => team.exclusive_scan_async(input, op),
        };
        ending.deliver(team, started, |values| output.fill(&values.unwrap_or_default()))
    }

    unsafe fn reduce(self, count: usize, how: *const transport_reduction) -> Result<()> {
        // SAFETY: the header's rules.
        unsafe {
            let how = read_struct(how, "how")?;
            if let Some(combine) = how.combine {
                let (record, context) = (how.record, UserData(how.context));
                let op = Bytewise::new(record, move |into: &mut [u8], next: &[u8]| {
                    let count = into.len() / record;
                    aligned(into, next, |into, next| combine(into, next, count, context.get()));
                });
                return self.run(count.saturating_mul(record), op);
            }
            let op = reduce_op(number(&how.op))?;
            match number(&how.r#type) {
                code if code == transport_type::TRANSPORT_BOOL as u32 => {
                    self.run::<bool>(count, op)
                }
                code => with_type!(scalar(code)?, T => self.run::<T>(count, op)),
            }
        }
    }
}

/// Calls `combine` on the slices, or on copies if C could not read them where they are.
fn aligned(into: &mut [u8], next: &[u8], combine: impl FnOnce(*mut c_void, *const c_void)) {
    if into.as_ptr().cast::<u128>().is_aligned() && next.as_ptr().cast::<u128>().is_aligned() {
        return combine(into.as_mut_ptr().cast(), next.as_ptr().cast());
    }
    let [mut first, second] = [&*into, next].map(bytemuck::pod_collect_to_vec::<u8, u128>);
    combine(first.as_mut_ptr().cast(), second.as_ptr().cast());
    into.copy_from_slice(&bytemuck::cast_slice(&first)[..into.len()]);
}

/// Combines the `count` elements of each rank's `input`, element by element, into every `output`.
/// All get the same bits. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_allreduce(
    team: Option<&transport_team>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    how: *const transport_reduction,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            Arguments { team: team_of(team)?, kind: Kind::All, input, output, ending }
                .reduce(count, how)
        })
    }
}

/// As transport_allreduce, into the root's `output` only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_reduce(
    team: Option<&transport_team>,
    root: usize,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    how: *const transport_reduction,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            Arguments { team: team_of(team)?, kind: Kind::To(root), input, output, ending }
                .reduce(count, how)
        })
    }
}

/// As transport_allreduce, over the lower ranks only. Rank 0's `output` is left alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_exclusive_scan(
    team: Option<&transport_team>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    how: *const transport_reduction,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            Arguments { team: team_of(team)?, kind: Kind::Scan, input, output, ending }
                .reduce(count, how)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_custom_operator_sees_aligned_records_wherever_they_lie() {
        for skew in 0..16 {
            let (mut into, next) = ([1; 24], [2; 24]);
            aligned(&mut into[skew..skew + 3], &next[..3], |into, next| {
                assert_eq!((into.addr() | next.addr()) % align_of::<u128>(), 0);
                // SAFETY: both have three bytes.
                unsafe { into.copy_from(next, 3) };
            });
            assert_eq!(into.iter().position(|&byte| byte == 2), Some(skew));
            assert_eq!(into.iter().sum::<u8>(), 27);
        }
    }
}
