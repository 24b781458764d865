//! A put and the atomic that announces it.
//!
//! | both go by | entries |
//! |---|---|
//! | messages | the two in one request |
//! | the library | put, fence, signal, fence; a fence that the backend declines is a flush |
//! | different routes | put, flush, signal |
//!
//! A blocking call promises that later writes follow the signal. Those on its route to its rank do.
//! Any other operation of the context first awaits a flush of the signal, so only a program that
//! goes on elsewhere pays for one.

use std::sync::{
    Arc,
    atomic::{Ordering::Release, fence},
};

use super::{Action, Completion, Mark, Op, Queues, Report, Route, queues::key};
use crate::{
    backend::Scope,
    engine::Engine,
    memory::{Origin, RegionState},
};

/// A signal that later operations must follow, and that is not known to have arrived.
#[derive(Clone, Copy)]
pub(super) struct Signalled {
    pub(super) key: usize,
    flush: Option<Mark>,
}

impl Queues {
    /// What an operation in the queue `key` must await because of an earlier signal.
    #[inline]
    pub(super) fn signal_before(&mut self, key: usize) -> Option<Mark> {
        let signalled = self.signalled.filter(|signalled| signalled.key != key)?;
        let flush =
            signalled.flush.or_else(|| Some(self.start_flush(self.position(signalled.key)?, None)));
        let flush = flush.filter(|&flush| !self.has_passed(flush));
        self.signalled = flush.map(|_| Signalled { flush, ..signalled });
        flush
    }

    /// Queues `data` and then `signal`. Earlier writes to the data's part arrive before the signal
    /// too.
    ///
    /// # Safety
    /// As for [`push`](Self::push), for each with its region.
    pub(crate) unsafe fn push_signal(
        &mut self,
        engine: &Engine,
        (region, mut data): (&Arc<RegionState>, Op),
        (signals, mut signal): (&Arc<RegionState>, Op),
        completion: Completion,
    ) -> Mark {
        let peer = data.peer(region);
        let is_dirty = |queues: &Self, route| {
            queues.get(key(peer, route)).is_some_and(|queue| queue.written.is_dirty(region.id))
        };
        // The owner of opened memory may refuse the data, and then there must be no signal.
        let together = peer == signal.peer(signals) && region.origin != Origin::Opened;
        let by_owner = signal.route == Route::Messages || signal.may_go_by_message(engine, signals);
        if together && by_owner && !is_dirty(self, Route::Library) {
            let short = data.route == Route::Library && data.len <= engine.limits.payload;
            let may_change =
                signal.route == Route::Messages || data.may_go_by_message(engine, region);
            if data.route == Route::Messages
                || short && may_change && !data.is_ordered(engine, region)
            {
                (data.route, signal.route) = (Route::Messages, Route::Messages);
            }
        }
        engine.observe(&data, region, false);
        engine.observe(&signal, signals, false);
        let others = [Route::Library, Route::Messages]
            .map(|route| (route != data.route && is_dirty(self, route)).then_some(route));
        let together = together && data.route == signal.route && others == [None; 2];

        let next = || completion.reporting_to(Report::Next);
        let flush = |route: Option<Route>| {
            Some(self.start_flush(self.position(key(peer, route?))?, Some(region.id)))
        };
        let (earlier, mut put) = (others.map(flush), None);
        // SAFETY: the caller's promise.
        unsafe {
            if data.route == Route::Mapped {
                data.execute(region.mapped(data.member as usize));
                fence(Release);
            } else {
                if data.len > 0 {
                    self.push(engine, region, data, next());
                }
                if !together || data.route == Route::Library {
                    let position = self.get_or_create(engine, key(peer, data.route));
                    let (part, completion) =
                        ((region, data.member), completion.reporting_to(Report::Mark));
                    put = Some(self.push_order(position, part, !together, completion));
                }
            }

            let key = key(signal.peer(signals), signal.route);
            let position = self.get_or_create(engine, key);
            for mark in put.into_iter().chain(earlier.into_iter().flatten()) {
                self.push_await(position, signals, mark, next());
            }
            if signal.route == Route::Mapped {
                return self.push_at(position, signals, signal, completion);
            }
            self.push(engine, signals, signal, next());
            let flushes = signal.route == Route::Library && !together
                || match completion.report {
                    Report::Mark => !may_order_lazily(engine, signals, &signal),
                    Report::Request => true,
                    Report::Flush | Report::Next => false,
                };
            if !flushes && completion.report == Report::Mark {
                self.signalled = Some(Signalled { key, flush: None });
            }
            self.push_order(position, (signals, signal.member), flushes, completion)
        }
    }

    /// Queues a flush, or else a fence, which orders only the posts that are done.
    fn push_order(
        &mut self,
        position: usize,
        part: (&Arc<RegionState>, u32),
        flush: bool,
        completion: Completion,
    ) -> Mark {
        let queue = &self.queues[position];
        if !flush && queue.route() == Route::Library {
            let earlier = self.mark(queue.key);
            self.push_await(position, part.0, earlier, completion.reporting_to(Report::Next));
        }
        self.push_control(
            position,
            part,
            if flush { Action::Flush } else { Action::Fence },
            completion,
        )
    }
}

/// Whether later operations can be held back until `signal` has arrived. A store to a neighbour's
/// mapped memory cannot, and a passive operation must not wait for a request's owner.
fn may_order_lazily(engine: &Engine, signals: &RegionState, signal: &Op) -> bool {
    let hinders =
        signal.route == Route::Messages && engine.capabilities(Scope::default()).passive_progress;
    let is_remote = signal.peer(signals) != engine.startup.rank && signals.origin != Origin::Opened;
    is_remote && !hinders && !engine.maps_neighbours
}
