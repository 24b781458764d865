//! Puts, gets and atomics that do not take the inlined path.

mod flush;
mod path;
mod pipeline;

use std::{iter::once, sync::Arc};

pub(crate) use flush::{ALL, flush_at_once, flush_contexts, flush_part, flush_parts};
pub(crate) use path::{Action, Piece};

use self::{
    path::Path,
    pipeline::{pipeline, single},
};
use crate::{
    backend::{AtomicOp, cpu},
    engine::Call,
    error::Result,
    memory::{Memory, Route},
};

/// A part is flushed after this many writes, since libraries queue them without limit.
const MAX_UNFLUSHED: u64 = 4096;

/// One member's part, and how a call reaches it.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) call: Call<'a>,
    pub(crate) memory: &'a Arc<Memory>,
    pub(crate) member: usize,
    pub(crate) context: u64,
    /// `None` if the part is mapped and the CPU does the work.
    pub(crate) route: Option<Route>,
}

impl Target<'_> {
    /// Ends once the buffers of all `pieces` are free again.
    ///
    /// # Safety
    /// The pieces must be in bounds and aligned, and their buffers valid until this ends. The
    /// future must not be dropped before then.
    pub(crate) async unsafe fn run(self, pieces: impl Iterator<Item = Piece>) -> Result<()> {
        let Some(route) = self.route else {
            // SAFETY: the caller's promise.
            pieces.for_each(|piece| unsafe { self.on_cpu(&piece) });
            return Ok(());
        };
        let path = Path { memory: self.memory, member: self.member, route };
        let mut pieces =
            pieces.flat_map(move |piece| piece.split(self.limit(route, &piece))).peekable();
        while let Some(first) = pieces.peek().copied() {
            let mut count = 0;
            let batch = pieces.by_ref().take(MAX_UNFLUSHED as usize).map(|piece| {
                count += 1;
                (path, piece)
            });
            // SAFETY: the caller's promise, and the split has met the route's limits.
            let outcome = unsafe { pipeline(self.call, None, batch) }.await;
            let overfull = first.needs_flush() && self.record_writes(path, count);
            outcome?;
            if overfull {
                flush_parts(self.call, once((path.memory, self.member))).await?;
            }
        }
        Ok(())
    }

    /// [`run`](Self::run), blocking, for one piece.
    ///
    /// # Safety
    /// The piece must be in bounds and aligned, and its buffers valid.
    #[inline(always)]
    pub(crate) unsafe fn run_one(&self, piece: &Piece) -> Result<()> {
        match self.route {
            Some(route) if (1..=self.limit(route, piece)).contains(&piece.len) => {
                let path = Path { memory: self.memory, member: self.member, route };
                // SAFETY: the caller's promise, and the piece is within the route's limits.
                let visible = unsafe { single(self.call, path, piece)? };
                if !visible && piece.needs_flush() && self.record_writes(path, 1) {
                    return self.flush_overfull();
                }
                Ok(())
            }
            // SAFETY: the caller's promise.
            _ => unsafe { self.run_whole(piece) },
        }
    }

    #[cold]
    fn flush_overfull(&self) -> Result<()> {
        flush_part(self.call, self.memory, self.member)
    }

    #[inline(never)]
    unsafe fn run_whole(&self, piece: &Piece) -> Result<()> {
        // SAFETY: the promise given to `run_one`; `block_on` polls to the end.
        self.call.engine.block_on(unsafe { self.run(once(*piece)) })
    }

    /// Says whether it is time to flush.
    #[inline(always)]
    fn record_writes(&self, path: Path<'_>, writes: u64) -> bool {
        let unflushed = path.traffic().add(writes);
        self.call.engine.memories.mark_dirty(self.memory, self.member, self.context);
        unflushed >= MAX_UNFLUSHED
    }

    /// The most bytes of `piece` that one post can carry.
    #[inline(always)]
    fn limit(&self, route: Route, piece: &Piece) -> usize {
        let limits = &self.call.engine.limits;
        match (piece.action, route) {
            (Action::Atomic(atomic), _) if atomic.op == AtomicOp::CompareSwap => {
                atomic.scalar.size()
            }
            (_, Route::Messages) => limits.payload,
            (Action::Atomic(atomic), _) => limits.atomic_count.saturating_mul(atomic.scalar.size()),
            _ => limits.transfer,
        }
    }

    /// # Safety
    /// As for [`run_one`](Self::run_one), on a part that is mapped.
    unsafe fn on_cpu(self, piece: &Piece) {
        // SAFETY: the caller's promise.
        unsafe {
            let at = self.memory.parts[self.member].mapped.add(piece.offset);
            match &piece.action {
                Action::Put(data) => cpu::copy(at, *data, piece.len),
                Action::Get(data) => cpu::copy(*data, at, piece.len),
                Action::Atomic(atomic) => cpu::execute_atomic(at, atomic),
                Action::Flush => {}
            }
        }
    }
}
