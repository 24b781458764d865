//! What a router does after a while, so that a program which waits elsewhere ends at any size.
//!
//! It sends what pushers have left in their buffers, and takes in more than its budget for a
//! closure that is not being run. It is told the time.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use transport_core::Result;

use super::{Network, Router, SharedBuffer};

/// The clock is too slow to read on every poll.
const POLLS_PER_TICK: u32 = 32;

/// A pusher's buffers leave once it has pushed nothing from one check to the next.
const CHECK_EVERY: Duration = Duration::from_micros(100);

/// While it pushes to other buffers, a buffer leaves after this many checks without a change.
const MOST_CHECKS: u32 = 100;

#[derive(Default)]
pub(super) struct Timers {
    polls: u32,
    pushers: Vec<Watched>,
    last_check: Duration,
    /// Since when messages have been waiting for a call of the program's.
    stalled_since: Option<Duration>,
}

struct Watched {
    buffers: Weak<[Arc<SharedBuffer>]>,
    is_closure: bool,
    /// How full each buffer was, and for how many checks.
    seen: Vec<(usize, u32)>,
}

impl Router {
    /// Sees to it that nothing stays in `buffers` for long.
    pub(crate) fn watch(&mut self, buffers: &Arc<[Arc<SharedBuffer>]>, is_closure: bool) {
        let (pushers, seen) = (&mut self.timers.pushers, vec![(0, 0); buffers.len()]);
        pushers.retain(|pusher| pusher.buffers.strong_count() > 0);
        pushers.push(Watched { buffers: Arc::downgrade(buffers), is_closure, seen });
    }

    /// Notes that the program has taken something from the sink.
    pub(crate) fn note_receive(&mut self) {
        self.timers.stalled_since = None;
        self.keepalive.note_activity();
    }

    /// Counts a poll, and says whether it is time to [`tick`](Self::tick).
    pub(crate) fn is_tick_due(&mut self) -> bool {
        self.timers.polls = self.timers.polls.wrapping_add(1);
        self.timers.polls.is_multiple_of(POLLS_PER_TICK)
    }

    /// `hold_limit` is how long senders are held up for a program that does not attend.
    pub(crate) fn tick(
        &mut self,
        now: Duration,
        hold_limit: Duration,
        network: &mut dyn Network,
    ) -> Result<()> {
        if now >= self.timers.last_check + CHECK_EVERY {
            self.timers.last_check = now;
            self.send_idle_buffers();
        }
        let is_stopped = match &self.sink {
            Some(sink) => sink.needs_caller() && !sink.has_room(),
            None => self.incoming.iter().any(|rx| rx.holds(self.round as u32)),
        };
        self.timers.stalled_since = is_stopped.then(|| self.timers.stalled_since.unwrap_or(now));
        if self.timers.stalled_since.is_some_and(|since| now >= since + hold_limit) {
            match &mut self.sink {
                Some(sink) => sink.make_room(self.out.plan.memory()),
                None => self.credit_held(network)?,
            }
        }
        self.keep_alive(|| now, network)
    }

    /// Submits all that any pusher holds, if the round takes pushes.
    pub(crate) fn send_all_buffers(&mut self) {
        if !self.takes_pushes() {
            return;
        }
        self.submit_early();
        let pushers = std::mem::take(&mut self.timers.pushers);
        for buffers in pushers.iter().filter_map(|pusher| pusher.buffers.upgrade()) {
            for (digit, buffer) in buffers.iter().enumerate().filter(|(_, it)| it.filled() > 0) {
                if let Some(unsent) = buffer.take_unsent(&mut self.out.pool) {
                    self.submit(digit, unsent);
                }
            }
        }
        self.timers.pushers = pushers;
    }

    fn send_idle_buffers(&mut self) {
        let mut pushers = std::mem::take(&mut self.timers.pushers);
        for Watched { buffers, is_closure, seen } in &mut pushers {
            let Some(buffers) = buffers.upgrade() else { continue };
            for (buffer, (before, checks)) in buffers.iter().zip(&mut *seen) {
                let filled = buffer.filled();
                *checks = if filled == *before { checks.saturating_add(1) } else { 0 };
                *before = filled;
            }
            let is_idle = seen.iter().all(|&(_, checks)| checks > 0);
            for (digit, &(filled, checks)) in seen.iter().enumerate() {
                if filled > 0
                    && (is_idle || checks >= MOST_CHECKS)
                    && self.round_error().is_none()
                    && (*is_closure || !self.is_ending())
                    && self.out.stages[self.entry()].has_room()
                    && let Some(unsent) = buffers[digit].take_unsent(&mut self.out.pool)
                {
                    self.submit(digit, unsent);
                }
            }
        }
        self.timers.pushers = pushers;
    }
}
