//! The path that an operation takes when it is not an inlined load or store: checks, then a route.

use std::{ptr, sync::Arc};

use super::pending::Pending;
use crate::{
    engine::Engine,
    error::{Error, Result},
    memory::{Origin, RegionState},
    request::Request,
    team::Team,
    transfer::{Action, Bounds, Completion, ContextState, Mark, Op, Plan, Route, Shape},
};

/// An operation goes to its owner as one request if the library would need this many posts, each
/// of fewer than this many bytes.
const MANY_POSTS: usize = 4;
const SMALL_POST: usize = 1024;

/// Keeps a region from being reclaimed. Shared by its handles and its operations in flight.
pub(crate) struct Handle {
    // Declared first so that its window is dropped before the backend.
    pub(crate) memory: Arc<RegionState>,
    pub(crate) team: Team,
}

impl Drop for Handle {
    fn drop(&mut self) {
        let memories = &self.team.engine().memories;
        match self.memory.origin {
            Origin::Allocated | Origin::Attached => memories.note_dropped(self.memory.id),
            Origin::Shared => {
                self.memory.local.withdraw();
                memories.remove(&self.memory);
            }
            Origin::Opened => {}
        }
    }
}

#[derive(Clone)]
pub(super) struct Access {
    // Declared first, as it may hold windows.
    pub(super) context: Arc<ContextState>,
    pub(super) handle: Arc<Handle>,
}

impl Access {
    pub(super) fn new(team: Team, memory: Arc<RegionState>) -> Self {
        let context = team.engine().contexts.default.clone();
        Self { context, handle: Arc::new(Handle { memory, team }) }
    }

    #[inline(always)]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        self.handle.team.engine()
    }

    #[inline(always)]
    pub(super) fn bytes_at(&self, rank: usize) -> Result<usize> {
        let memory = &self.handle.memory;
        memory
            .bytes_at(rank)
            .ok_or_else(|| Error::RankOutOfRange { rank, size: memory.ranks.len() })
    }

    #[inline(always)]
    pub(super) fn require_open(&self) -> Result<()> {
        self.handle.team.engine().alive()?;
        if self.handle.memory.is_open() { Ok(()) } else { Err(self.handle.memory.why_closed()) }
    }

    #[inline(always)]
    pub(super) fn bounds(&self, rank: usize, size: usize) -> Result<Bounds> {
        self.require_open()?;
        Ok(Bounds { rank, len: elements(self.bytes_at(rank)?, size) })
    }

    /// Checks `op` against the elements of `size` bytes from `index` on, and gives it its offset and route.
    #[inline(always)]
    pub(super) fn resolve(
        &self,
        op: &mut Op,
        (rank, index): (usize, usize),
        size: usize,
    ) -> Result<()> {
        self.bounds(rank, size)?.check(index, elements(op.len, size))?;
        op.offset = index * size;
        self.route(op, rank, op.len);
        Ok(())
    }

    /// [`resolve`](Self::resolve) for any shape. The caller points `op` to the plan, if there is one.
    pub(super) fn resolve_shaped<'a>(
        &self,
        op: &mut Op,
        (rank, shape): (usize, Shape<'a>),
        size: usize,
    ) -> Result<Option<Plan<'a>>> {
        if let Shape::Run(index) = shape {
            return self.resolve(op, (rank, index), size).map(|()| None);
        }
        let plan = shape.plan(size, op.len / size, self.bounds(rank, size)?)?;
        op.len = plan.bytes();
        self.route(op, rank, plan.block_bytes());
        Ok(Some(plan))
    }

    /// Chooses the way to `member` for `op`, whose blocks have `block` bytes.
    #[inline(always)]
    fn route(&self, op: &mut Op, member: usize, block: usize) {
        let (engine, memory) = (self.engine(), &*self.handle.memory);
        op.member = member as u32;
        let post = if matches!(op.action, Action::Atomic(..)) {
            block.min(op.limit(engine))
        } else {
            block
        };
        let scattered = op.len > post && post < SMALL_POST && op.len >= MANY_POSTS * post;
        if op.coherent && !memory.mapped(member).is_null() {
            op.route = Route::Mapped;
        } else if !memory.segment().has_library(member)
            || scattered && op.may_go_by_message(engine, memory)
        {
            op.route = Route::Messages;
        }
    }

    /// Whether `op` has joined a batch. This is all that most writes in a batching context take, so
    /// it leaves every error, and counting, to the full path.
    ///
    /// # Safety
    /// The input of `op` must be readable.
    #[inline(always)]
    pub(super) unsafe fn try_batch(
        &self,
        mut op: Op,
        (rank, index): (usize, usize),
        size: usize,
    ) -> bool {
        let memory = &*self.handle.memory;
        let fits = |bytes| {
            Bounds { rank, len: elements(bytes, size) }.holds(index, elements(op.len, size))
        };
        let is_distant =
            || memory.bytes_at(rank).is_some_and(fits) && memory.mapped(rank).is_null();
        if !self.context.batches(&op) || !is_distant() {
            return false;
        }
        (op.member, op.offset) = (rank as u32, index * size);
        // SAFETY: the caller's promise.
        memory.is_open()
            && !self.engine().is_observed
            && unsafe { self.context.try_join(memory, &op) }
    }

    /// Blocks on `op` over adjacent elements of `size` bytes.
    ///
    /// # Safety
    /// The buffers of `op` must be valid, and its elements suit the region's alignment.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn run(&self, mut op: Op, at: (usize, usize), size: usize) -> Result<()> {
        self.resolve(&mut op, at, size)?;
        // SAFETY: it is in bounds; the rest is the caller's promise.
        unsafe {
            match self.engine().is_observed {
                true => self.run_observed(op),
                false => self.context.run(self.engine(), &self.handle.memory, &op),
            }
        }
    }

    /// # Safety
    /// `op` must be valid for the region.
    #[inline(never)]
    #[track_caller]
    unsafe fn run_observed(&self, op: Op) -> Result<()> {
        let _call = self.observe(&op, true);
        // SAFETY: the caller's promise.
        unsafe { self.context.run(self.engine(), &self.handle.memory, &op) }
    }

    /// [`run`](Self::run) for a put or a get of `len` bytes. Plain arguments stay in registers, which
    /// an [`Op`] would not.
    ///
    /// # Safety
    /// As for `run`.
    #[inline(never)]
    #[track_caller]
    pub(super) unsafe fn transfer<const PUT: bool>(
        &self,
        at: (usize, usize),
        data: *mut u8,
        (size, len): (usize, usize),
    ) -> Result<()> {
        let op = match PUT {
            true => Op { input: data, len, ..Op::new(Action::Put, Route::Library, 0) },
            false => Op { output: data, len, ..Op::new(Action::Get, Route::Library, 0) },
        };
        // SAFETY: the caller's promise.
        unsafe { if PUT && self.try_batch(op, at, size) { Ok(()) } else { self.run(op, at, size) } }
    }

    /// [`run`](Self::run) for any shape.
    ///
    /// # Safety
    /// As for `run`.
    #[track_caller]
    pub(super) unsafe fn run_shaped(
        &self,
        mut op: Op,
        at: (usize, Shape<'_>),
        size: usize,
    ) -> Result<()> {
        let plan = self.resolve_shaped(&mut op, at, size)?;
        op.plan = plan.as_ref().map_or(ptr::null(), |plan| ptr::from_ref(plan).cast());
        // SAFETY: the plan is in bounds and outlives the call; the rest is the caller's promise.
        unsafe { self.run_observed(op) }
    }

    /// Starts an operation on `buffer`, which the request owns meanwhile and then gives back.
    ///
    /// # Safety
    /// The operation that `describe` returns must point only into the buffer that it was given,
    /// and its elements of `size` bytes suit the region's alignment.
    #[track_caller]
    pub(super) unsafe fn start<B: Send + 'static>(
        &self,
        at: (usize, Shape<'static>),
        size: usize,
        buffer: B,
        describe: impl FnOnce(&mut B) -> Result<Op>,
    ) -> Request<B> {
        let pending = Pending::new(self, buffer);
        let resolved = pending.describe(describe).and_then(|mut op| {
            if let Some(plan) = self.resolve_shaped(&mut op, at, size)? {
                op.plan = pending.keep(plan);
            }
            Ok(op)
        });
        let op = match resolved {
            Ok(op) => op,
            Err(error) => return Request::ready(Err(error)),
        };
        let _call = self.observe(&op, false);
        // SAFETY: it is in bounds, and its completion keeps its buffers and its plan in place.
        let mark = unsafe { self.submit(op, pending.completion()) };
        pending.into_request(mark)
    }

    /// Starts an operation that has been resolved. Returns no mark if it is done, and `completion` unused.
    ///
    /// # Safety
    /// `op` must be valid for the region until its mark is passed or its context is cancelled.
    pub(super) unsafe fn submit(&self, op: Op, completion: Completion) -> Option<Mark> {
        let (engine, memory) = (self.engine(), &self.handle.memory);
        // SAFETY: the caller's promise.
        unsafe {
            if op.route == Route::Mapped {
                op.execute(memory.mapped(op.member as usize));
            }
            (op.route != Route::Mapped && op.len > 0).then(|| {
                self.context.start(engine, |queues| queues.push(engine, memory, op, completion))
            })
        }
    }
}

/// A division would be the dearest step on the path.
#[inline(always)]
fn elements(bytes: usize, size: usize) -> usize {
    if size.is_power_of_two() { bytes >> size.trailing_zeros() } else { bytes / size }
}
