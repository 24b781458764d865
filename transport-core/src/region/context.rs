//! Contexts, and the calls that complete and order their operations.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{
            Ordering::{Release, SeqCst},
            fence,
        },
    },
};

use super::{Element, Region, access::Access};
use crate::{
    engine::Call,
    error::Result,
    record::Kind,
    request::Request,
    team::Team,
    transfer::{ContextState, flush_all},
};

/// A stream of operations that is completed on its own, so that one thread need not wait for
/// another's traffic. Operations join it through [`Region::in_context`].
///
/// Clones are the same context. Dropping it leaves its operations to [`Team::flush`].
#[derive(Clone)]
pub struct Context {
    pub(super) state: Arc<ContextState>,
    pub(super) team: Team,
}

/// What [`Team::context_with`] is to make.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct ContextOptions {
    batching: bool,
    dedicated_endpoint: bool,
}

impl ContextOptions {
    /// Those of [`Team::context`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Holds small blocking writes back, so that many share a message: puts of up to 256 adjacent
    /// bytes, and atomics that do not fetch.
    ///
    /// A batch leaves when it is full, at any wait, flush or fence, and after a millisecond if a
    /// progress thread runs. Its owner applies it, so that rank must drive progress. Mapped memory,
    /// atomics that are not [coherent](crate::Atomics::cost) with the CPU, and puts on a backend
    /// that orders them, go direct.
    pub fn batching(self, batching: bool) -> Self {
        Self { batching, ..self }
    }

    /// Asks the backend for an endpoint that no other context posts to. That spares threads the
    /// library's lock, and costs a connection to each rank that is used.
    pub fn dedicated_endpoint(self, dedicated_endpoint: bool) -> Self {
        Self { dedicated_endpoint, ..self }
    }
}

impl Context {
    /// Waits until every earlier operation in this context is visible at its target, which also
    /// orders them before all later ones.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        let _call = self.team.engine().enter("flush", Kind::Flush);
        let engine = self.team.engine();
        self.state.block_on(engine, self.state.flush(engine.call("flush")))
    }

    /// [`flush`](Self::flush), without blocking.
    #[track_caller]
    pub fn flush_async(&self) -> Request<()> {
        let _call = self.team.engine().enter("flush_async", Kind::Flush);
        let own = self.clone();
        Request::start(self.team.engine(), async move {
            own.state.flush(own.team.engine().call("flush")).await
        })
    }

    /// Whether it has the [endpoint](ContextOptions::dedicated_endpoint) that it asked for.
    pub fn has_endpoint(&self) -> bool {
        self.state.has_endpoint()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("team", &self.team).finish_non_exhaustive()
    }
}

impl Team {
    /// A new context, for the regions of any team of this world.
    pub fn context(&self) -> Context {
        let engine = self.engine();
        Context { state: engine.contexts.create(engine, false), team: self.clone() }
    }

    /// [`context`](Self::context), with options.
    pub fn context_with(&self, options: ContextOptions) -> Result<Context> {
        let engine = self.engine();
        engine.alive()?;
        let state = match options.dedicated_endpoint {
            true => engine.contexts.create_dedicated(engine, options.batching)?,
            false => engine.contexts.create(engine, options.batching),
        };
        Ok(Context { state, team: self.clone() })
    }

    /// Waits until every earlier operation of this rank, in any region and context, is visible at
    /// its target.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        let _call = self.engine().enter("flush", Kind::Flush);
        self.engine().block_on(flush_all(self.engine().call("flush")))
    }

    /// [`flush`](Self::flush), without blocking.
    #[track_caller]
    pub fn flush_async(&self) -> Request<()> {
        let _call = self.engine().enter("flush_async", Kind::Flush);
        let engine = self.engine().clone();
        Request::start(self.engine(), async move { flush_all(engine.call("flush")).await })
    }
}

impl<T: Element> Region<T> {
    /// A handle to the same memory whose operations belong to `context`. One from another world
    /// has no effect.
    pub fn in_context(&self, context: &Context) -> Self {
        let mut region = self.clone();
        if Arc::ptr_eq(self.access.engine(), context.team.engine()) {
            region.access.context = context.state.clone();
        }
        region
    }

    /// Waits until this context's earlier puts and atomics on this region are visible at `rank`.
    #[inline(always)]
    #[track_caller]
    pub fn flush(&self, rank: usize) -> Result<()> {
        if !self.is_all_inline(rank) {
            return self.access.flush(rank);
        }
        fence(SeqCst);
        Ok(())
    }

    /// [`flush`](Self::flush), without blocking.
    #[track_caller]
    pub fn flush_async(&self, rank: usize) -> Request<()> {
        let _call = self.access.engine().enter("flush_async", Kind::Flush);
        let access = self.access.clone();
        Request::start(self.access.engine(), async move {
            let call = access.begin_flush(rank)?;
            call.engine.count(|tally| &tally.flushes, 1);
            access.context.flushing_part(call, &access.handle.memory, rank).await
        })
    }

    /// Makes this context's earlier puts and atomics on this region at `rank` take effect before
    /// any later write, to whatever region. Costs a flush unless the memory is mapped.
    #[inline(always)]
    #[track_caller]
    pub fn fence(&self, rank: usize) -> Result<()> {
        if !self.is_all_inline(rank) {
            return self.access.flush(rank);
        }
        fence(Release);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn is_all_inline(&self, rank: usize) -> bool {
        self.inline.has_all(rank)
    }
}

impl Access {
    #[inline(never)]
    #[track_caller]
    fn flush(&self, rank: usize) -> Result<()> {
        if self.engine().is_observed {
            return self.flush_observed(rank);
        }
        self.context.flush_part(self.begin_flush(rank)?, &self.handle.memory, rank)
    }

    #[cold]
    #[track_caller]
    fn flush_observed(&self, rank: usize) -> Result<()> {
        let (engine, call) = (self.engine(), self.begin_flush(rank)?);
        engine.count(|tally| &tally.flushes, 1);
        let mut entered = engine.locate("flush");
        engine.record_call(&mut entered, Kind::Flush, !self.context.is_clean());
        self.context.flush_part(call, &self.handle.memory, rank)
    }

    #[inline(always)]
    fn begin_flush(&self, rank: usize) -> Result<Call<'_>> {
        self.require_open()?;
        self.bytes_at(rank).map(|_| self.engine().call("flush"))
    }
}
