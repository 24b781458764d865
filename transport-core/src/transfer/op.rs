//! The one description of an operation.

use std::ptr;

use super::Plan;
use crate::{
    backend::{Atomic, AtomicOp, Scalar, cpu},
    memory::RegionState,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Put,
    Get,
    Atomic(Scalar, AtomicOp),
    /// Done once the part's earlier writes on this route are visible.
    Flush,
    /// Done once the route's earlier writes are sure to arrive, and before later ones.
    Fence,
    /// Sends the batch that is being filled.
    Send,
    /// Holds its queue back until an entry is done: see [`Mark`](super::Mark).
    Await,
    /// An entry that has nothing left to post.
    Noop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    Library,
    /// The part's owner executes it.
    Messages,
    Mapped,
}

/// An action on one member's part.
///
/// It is *valid* for a region if it is in bounds and aligned there, its route reaches the member,
/// and its buffers and plan may be used as the fields say.
#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub(crate) action: Action,
    pub(crate) route: Route,
    /// Whether a CPU may execute it, which is false of atomics that only the library may.
    pub(crate) coherent: bool,
    pub(crate) member: u32,
    /// From the part's first element, in bytes.
    pub(crate) offset: usize,
    /// The bytes that it touches there.
    pub(crate) len: usize,
    /// A put's data or an atomic's operands. Each buffer is null if the action has no use for it.
    pub(crate) input: *const u8,
    pub(crate) expected: *const u8,
    pub(crate) output: *mut u8,
    /// Where its blocks are, in place of `offset`; or null if its bytes are adjacent on both sides.
    pub(crate) plan: *const Plan<'static>,
}

// SAFETY: this only describes an operation; whoever posts it vouches for the pointers.
unsafe impl Send for Op {}
// SAFETY: as for `Send`.
unsafe impl Sync for Op {}

impl Op {
    /// One that has no buffers.
    #[inline(always)]
    pub(crate) fn new(action: Action, route: Route, member: u32) -> Self {
        let (input, expected, output, plan) =
            (ptr::null(), ptr::null(), ptr::null_mut(), ptr::null());
        Self {
            action,
            route,
            coherent: true,
            member,
            offset: 0,
            len: 0,
            input,
            expected,
            output,
            plan,
        }
    }

    #[inline(always)]
    pub(crate) fn put<T>(data: &[T]) -> Self {
        let (input, len) = (data.as_ptr().cast(), size_of_val(data));
        Self { input, len, ..Self::new(Action::Put, Route::Library, 0) }
    }

    #[inline(always)]
    pub(crate) fn get<T>(data: &mut [T]) -> Self {
        let (len, output) = (size_of_val(data), data.as_mut_ptr().cast());
        Self { output, len, ..Self::new(Action::Get, Route::Library, 0) }
    }

    /// The name that warnings and errors give its call.
    #[inline]
    pub(crate) fn name(&self) -> &'static str {
        match self.action {
            Action::Put => "put",
            Action::Get => "get",
            Action::Atomic(..) => "an atomic operation",
            _ => "flush",
        }
    }

    /// The world rank of its target.
    #[inline(always)]
    pub(crate) fn peer(&self, memory: &RegionState) -> usize {
        memory.ranks[self.member as usize]
    }

    /// Whether it can still be on its way after it is done.
    #[inline(always)]
    pub(crate) fn is_write(&self) -> bool {
        !self.input.is_null() && self.output.is_null()
    }

    /// How many of its bytes are adjacent on both sides.
    ///
    /// # Safety
    /// Its plan must be alive.
    #[inline]
    pub(crate) unsafe fn block(&self) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.plan.as_ref() }.map_or(self.len, Plan::block_bytes)
    }

    /// The adjacent bytes that follow its first `skip`, and at most `limit` of them.
    ///
    /// # Safety
    /// Its plan must be alive.
    #[inline]
    pub(crate) unsafe fn piece(&self, skip: usize, limit: usize) -> Self {
        // SAFETY: the caller's promise.
        let (local, offset, len) = match unsafe { self.plan.as_ref() } {
            None => (skip, self.offset + skip, self.len - skip),
            Some(plan) => {
                let (number, within) = (skip / plan.block_bytes(), skip % plan.block_bytes());
                let (local, remote) = plan.start(number);
                (local + within, remote + within, plan.block_bytes() - within)
            }
        };
        self.at(local, offset, len.min(limit))
    }

    /// `count` pieces of `len` bytes that follow its first `skip`. Several must be whole blocks.
    ///
    /// # Safety
    /// Its plan must outlive the iterator.
    #[inline]
    pub(crate) unsafe fn pieces(
        &self,
        skip: usize,
        len: usize,
        count: usize,
    ) -> impl Iterator<Item = Self> {
        // SAFETY: the caller's promise.
        let plan = unsafe { self.plan.as_ref() }.filter(|_| count > 1);
        let first = skip / len.max(1);
        (first..first + count).map(move |number| match plan.map(|plan| plan.start(number)) {
            Some((local, remote)) => self.at(local, remote, len),
            // SAFETY: the caller's promise.
            None => unsafe { self.piece(skip, len) },
        })
    }

    #[inline(always)]
    fn at(&self, local: usize, offset: usize, len: usize) -> Self {
        let advance = |at: *const u8| if at.is_null() { at } else { at.wrapping_add(local) };
        let (input, expected) = (advance(self.input), advance(self.expected));
        let output = advance(self.output).cast_mut();
        Self { offset, len, input, expected, output, plan: ptr::null(), ..*self }
    }

    /// Its adjacent cells, as the contract describes an atomic.
    #[inline(always)]
    pub(super) fn atomic(&self, scalar: Scalar, op: AtomicOp) -> Atomic {
        let count = self.len >> scalar.size().trailing_zeros();
        let (operand, expected, result) = (self.input, self.expected, self.output);
        Atomic { scalar, op, count, operand, expected, result }
    }

    /// Executes it with the CPU, on the part that starts at `base`.
    ///
    /// # Safety
    /// It must be valid for that part.
    #[inline]
    pub(crate) unsafe fn execute(&self, base: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            let each = |piece: &Self| match (piece.action, base.add(piece.offset)) {
                (Action::Put, at) => cpu::copy(at, piece.input, piece.len),
                (Action::Get, at) => cpu::copy(piece.output, at, piece.len),
                (Action::Atomic(scalar, op), at) => {
                    cpu::execute_atomic(at, &piece.atomic(scalar, op))
                }
                _ => {}
            };
            match self.plan.as_ref() {
                None => each(self),
                Some(plan) => {
                    self.pieces(0, plan.block_bytes(), plan.blocks).for_each(|piece| each(&piece));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::transfer::{Bounds, Shape, Stride};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn pieces_tile_both_the_part_and_the_buffer(
            (blocks, block, gap) in (1..5_usize, 1..6_usize, 0..3_usize),
            limit in prop_oneof![1..30_usize, Just(usize::MAX)],
        ) {
            let levels = vec![Stride::new(block, 1, 1), Stride::new(blocks, block, block + gap)];
            let data = [0_u16; 30];
            let plan = Shape::Strided(7, levels.into()).plan(2, 30, Bounds { rank: 0, len: 99 }).unwrap();
            let op = Op { plan: &plan, len: plan.bytes(), ..Op::put(&data) };
            let mut offsets = Vec::new();
            while offsets.len() < op.len {
                // SAFETY: the plan is alive.
                let piece = unsafe { op.piece(offsets.len(), limit) };
                prop_assert!((1..=limit).contains(&piece.len));
                prop_assert_eq!(piece.input, op.input.wrapping_add(offsets.len()));
                prop_assert!(piece.expected.is_null() && piece.output.is_null());
                offsets.extend(piece.offset..piece.offset + piece.len);
            }
            let start = |number| 2 * (7 + number * (block + gap));
            let expected = (0..blocks).flat_map(|number| start(number)..start(number) + 2 * block);
            prop_assert_eq!(offsets, expected.collect::<Vec<_>>());
        }
    }
}
