//! Handing an operation to a backend's window, and getting its buffers back.

use super::{Action, Op, Route};
use crate::{
    backend::{AtomicOp, Capabilities, Place, Posted, Scope, Ticket, Window, lock},
    engine::Engine,
    error::Result,
    memory::{Origin, RegionState},
};

/// A context's own endpoint, if it has one.
pub(super) type Endpoint = Option<usize>;

impl Op {
    /// Its window, if it takes the library's route.
    #[inline(always)]
    pub(super) fn window<'a>(
        &self,
        memory: &'a RegionState,
        endpoint: Endpoint,
    ) -> Option<&'a dyn Window> {
        let window = memory.segment().window.as_deref().filter(|_| self.route == Route::Library)?;
        Some(endpoint.and_then(|endpoint| window.on_endpoint(endpoint)).unwrap_or(window))
    }

    /// What the backend promises for its part.
    fn capabilities<'a>(&self, engine: &'a Engine, memory: &RegionState) -> &'a Capabilities {
        let same_node = engine.startup.is_local(self.peer(memory));
        engine.capabilities(Scope::new(same_node, memory.origin != Origin::Allocated))
    }

    /// Whether its owner could execute it in place of the library, and break no promise.
    pub(crate) fn may_go_by_message(&self, engine: &Engine, memory: &RegionState) -> bool {
        let passive = self.capabilities(engine, memory).passive_progress;
        self.route == Route::Library
            && self.coherent
            && !passive
            && !self.is_ordered(engine, memory)
    }

    /// Whether it must keep its place among the library's puts.
    pub(super) fn is_ordered(&self, engine: &Engine, memory: &RegionState) -> bool {
        self.action == Action::Put && self.capabilities(engine, memory).ordered_puts
    }

    /// The most bytes that one post to the library can carry.
    #[inline(always)]
    pub(crate) fn limit(&self, engine: &Engine) -> usize {
        match self.action {
            Action::Atomic(scalar, AtomicOp::CompareSwap) => scalar.size(),
            Action::Atomic(scalar, _) => engine.limits.atomic_count.saturating_mul(scalar.size()),
            _ => engine.limits.transfer,
        }
    }

    /// Posts a put, get, atomic or flush. The caller must [`watch`](Engine::watch) the result.
    ///
    /// # Safety
    /// It must have no plan, be within its [`limit`](Self::limit), and be valid for `memory` until it
    /// is done or abandoned. `window` must be its own.
    #[inline(always)]
    pub(super) unsafe fn post(&self, memory: &RegionState, window: &dyn Window) -> Result<Posted> {
        let member = self.member as usize;
        let Some(skew) = memory.segment().skew(member)? else { return Ok(Posted::TryAgain) };
        let place =
            Place { member, offset: usize::from(skew) + memory.extent.offset + self.offset };
        // SAFETY: the caller's promise.
        unsafe {
            match self.action {
                Action::Put => window.put(place, self.input, self.len),
                Action::Get => window.get(place, self.output, self.len),
                Action::Atomic(scalar, op) => window.atomic(place, &self.atomic(scalar, op)),
                _ => window.flush(member),
            }
        }
    }
}

/// Whether the operation is done. `window` is `None` for one that went as a message.
///
/// # Safety
/// `ticket` must come from there, and not be spent.
#[inline]
pub(super) unsafe fn test(
    engine: &Engine,
    window: Option<&dyn Window>,
    ticket: Ticket,
) -> Result<bool> {
    match window {
        // SAFETY: the caller's promise.
        Some(window) => engine.fail_if_fatal(unsafe { window.test(ticket) }),
        None => lock(&engine.replies).take(ticket),
    }
}

/// Says whether the operation's buffers are free again.
///
/// # Safety
/// As for [`test`].
pub(super) unsafe fn abandon(engine: &Engine, window: Option<&dyn Window>, ticket: Ticket) -> bool {
    match window {
        // SAFETY: the caller's promise.
        Some(window) => unsafe { window.abandon(ticket) },
        None => {
            lock(&engine.replies).abandon(ticket);
            true
        }
    }
}
