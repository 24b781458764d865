//! The path that an operation takes when it is not an inlined load or store: checks, then a route.

use std::sync::{Arc, atomic::Ordering::Release};

use super::shape::{Bounds, Shape};
use crate::{
    engine::Transfer,
    error::{Error, Result},
    memory::{Memory, Origin, Part, Route},
    request::Request,
    team::Team,
    transfer::{Action, Piece, Target},
};

/// The context of a region that has not been given another.
pub(super) const DEFAULT_CONTEXT: u64 = 1;

/// Keeps a region from being reclaimed. Shared by its handles and its operations in flight.
pub(crate) struct Handle {
    // Declared first so that its window is dropped before the backend.
    pub(crate) memory: Arc<Memory>,
    pub(crate) team: Team,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.memory.dropped.store(true, Release);
        if self.memory.origin == Origin::Shared {
            self.memory.local.withdraw();
            self.team.engine().memories.remove(&self.memory);
        }
    }
}

#[derive(Clone)]
pub(super) struct Access {
    pub(super) handle: Arc<Handle>,
    pub(super) context: u64,
}

/// What to do with a buffer of `count` elements of `size` bytes.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub(super) action: Action,
    pub(super) size: usize,
    pub(super) count: usize,
    /// Whether to use the CPU on a part that is mapped, and the library on one that it reaches.
    pub(super) cpu: bool,
    pub(super) library: bool,
}

impl Operation {
    #[inline(always)]
    pub(super) fn put<T>(data: &[T]) -> Self {
        Self::transfer::<T>(Action::Put(data.as_ptr().cast()), data.len())
    }

    #[inline(always)]
    pub(super) fn get<T>(data: &mut [T]) -> Self {
        Self::transfer::<T>(Action::Get(data.as_mut_ptr().cast()), data.len())
    }

    #[inline(always)]
    fn transfer<T>(action: Action, count: usize) -> Self {
        Self { action, size: size_of::<T>(), count, cpu: true, library: true }
    }
}

impl Access {
    pub(super) fn new(team: Team, memory: Arc<Memory>) -> Self {
        Self { handle: Arc::new(Handle { memory, team }), context: DEFAULT_CONTEXT }
    }

    #[inline(always)]
    pub(super) fn part(&self, rank: usize) -> Result<&Part> {
        let parts = &self.handle.memory.parts;
        parts.get(rank).ok_or_else(|| Error::RankOutOfRange { rank, size: parts.len() })
    }

    #[inline(always)]
    pub(super) fn require_open(&self) -> Result<()> {
        self.handle.team.engine().alive()?;
        if self.handle.memory.is_open() { Ok(()) } else { Err(self.handle.memory.why_closed()) }
    }

    #[inline(always)]
    pub(super) fn bounds(&self, rank: usize, size: usize) -> Result<Bounds> {
        self.require_open()?;
        let bytes = self.part(rank)?.bytes;
        // A division would be the dearest step on this path.
        let len =
            if size.is_power_of_two() { bytes >> size.trailing_zeros() } else { bytes / size };
        Ok(Bounds { rank, len })
    }

    /// Counts `elements` as done, and chooses their way to `member`, which is in range.
    #[inline(always)]
    fn target(&self, member: usize, operation: &Operation, elements: usize) -> Target<'_> {
        let Handle { memory, team } = &*self.handle;
        let (engine, part) = (team.engine(), &memory.parts[member]);
        let bytes = elements.saturating_mul(operation.size);
        let name = match operation.action {
            Action::Put(_) => {
                engine.count(|tally| &tally.puts, 1);
                engine.count(|tally| &tally.bytes_put, bytes);
                "put"
            }
            Action::Get(_) => {
                engine.count(|tally| &tally.gets, 1);
                engine.count(|tally| &tally.bytes_got, bytes);
                "get"
            }
            Action::Atomic(_) | Action::Flush => {
                engine.count(|tally| &tally.atomics, elements);
                "an atomic operation"
            }
        };
        let route =
            if operation.library && part.library { Route::Library } else { Route::Messages };
        let route = (!operation.cpu || part.mapped.is_null()).then_some(route);
        Target { call: engine.call(name), memory, member, context: self.context, route }
    }

    /// Blocks on `operation` over adjacent elements.
    ///
    /// # Safety
    /// The operation's buffers must be valid, and its elements suit the region's alignment.
    #[inline(always)]
    pub(super) unsafe fn adjacent(
        &self,
        rank: usize,
        index: usize,
        operation: &Operation,
    ) -> Result<()> {
        let &Operation { action, size, count, .. } = operation;
        self.bounds(rank, size)?.check(index, count)?;
        let piece = Piece { action, offset: index * size, len: count * size };
        // SAFETY: the piece is in bounds; the rest is the caller's promise.
        unsafe { self.target(rank, operation, count).run_one(&piece) }
    }

    /// [`adjacent`](Self::adjacent) for a put or a get of `count` elements of `size` bytes. Plain
    /// arguments stay in registers, which an [`Operation`] would not.
    ///
    /// # Safety
    /// As for `adjacent`.
    #[inline(never)]
    pub(super) unsafe fn transfer<const PUT: bool>(
        &self,
        (rank, index): (usize, usize),
        data: *mut u8,
        (size, count): (usize, usize),
    ) -> Result<()> {
        let action = if PUT { Action::Put(data) } else { Action::Get(data) };
        // SAFETY: the caller's promise.
        unsafe {
            self.adjacent(rank, index, &Operation { action, size, count, cpu: true, library: true })
        }
    }

    /// # Safety
    /// As for [`adjacent`](Self::adjacent), until this ends. It must not be dropped before then.
    pub(super) async unsafe fn shaped(
        &self,
        rank: usize,
        shape: Shape<'_>,
        operation: Operation,
    ) -> Result<()> {
        let Operation { action, size, count, .. } = operation;
        let plan = shape.plan(count, self.bounds(rank, size)?)?;
        let pieces = (0..plan.blocks).map(|number| {
            let ((local, remote), len) = (plan.start(number), plan.block * size);
            Piece { action: action.narrowed(local * size, len), offset: remote * size, len }
        });
        // SAFETY: the plan is in bounds on both sides; the rest is the caller's promise.
        unsafe { self.target(rank, &operation, plan.blocks * plan.block).run(pieces) }.await
    }

    /// # Safety
    /// As for [`adjacent`](Self::adjacent).
    pub(super) unsafe fn blocking(
        &self,
        rank: usize,
        shape: Shape<'_>,
        operation: Operation,
    ) -> Result<()> {
        // SAFETY: the caller's promise; `block_on` polls to the end.
        self.handle.team.engine().block_on(unsafe { self.shaped(rank, shape, operation) })
    }

    /// Starts an operation on `buffer`, which the request owns meanwhile and then gives back.
    ///
    /// # Safety
    /// The operation that `describe` returns must point only into the buffer that it was given,
    /// and its elements suit the region's alignment.
    pub(super) unsafe fn start<B: Send + 'static>(
        &self,
        rank: usize,
        shape: Shape<'static>,
        mut buffer: B,
        describe: impl FnOnce(&mut B) -> Result<Operation> + Send + 'static,
    ) -> Request<B> {
        Request::checked(|| {
            self.part(rank)?;
            let transfer = Transfer { context: self.context, peer: self.handle.memory.ranks[rank] };
            let access = self.clone();
            Ok(Request::start(self.handle.team.engine(), Some(transfer), async move {
                let operation = describe(&mut buffer)?;
                // SAFETY: the buffer stays in place in this task, which is never dropped early.
                unsafe { access.shaped(rank, shape, operation) }.await.map(|()| buffer)
            }))
        })
    }
}
