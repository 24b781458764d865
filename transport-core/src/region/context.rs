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
    pub fn flush(&self) -> Result<()> {
        let engine = self.team.engine();
        self.state.block_on(engine, self.state.flush(engine.call("flush")))
    }

    /// [`flush`](Self::flush), without blocking.
    pub fn flush_async(&self) -> Request<()> {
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
    pub fn flush(&self) -> Result<()> {
        self.engine().block_on(flush_all(self.engine().call("flush")))
    }

    /// [`flush`](Self::flush), without blocking.
    pub fn flush_async(&self) -> Request<()> {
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
    pub fn flush(&self, rank: usize) -> Result<()> {
        if !self.is_all_inline(rank) {
            return self.access.flush(rank);
        }
        fence(SeqCst);
        Ok(())
    }

    /// [`flush`](Self::flush), without blocking.
    pub fn flush_async(&self, rank: usize) -> Request<()> {
        let access = self.access.clone();
        Request::start(self.access.engine(), async move {
            let call = access.begin_flush(rank)?;
            access.context.flushing_part(call, &access.handle.memory, rank).await
        })
    }

    /// Makes this context's earlier puts and atomics on this region at `rank` take effect before
    /// any later write, to whatever region. Costs a flush unless the memory is mapped.
    #[inline(always)]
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
    fn flush(&self, rank: usize) -> Result<()> {
        self.context.flush_part(self.begin_flush(rank)?, &self.handle.memory, rank)
    }

    #[inline(always)]
    fn begin_flush(&self, rank: usize) -> Result<Call<'_>> {
        self.require_open()?;
        self.engine().count(|tally| &tally.flushes, 1);
        self.bytes_at(rank).map(|_| self.engine().call("flush"))
    }
}
