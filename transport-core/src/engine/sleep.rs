//! When an idle thread sleeps, and for how long.
//!
//! It spins, arms the backend, polls everything a last time, and sleeps. The sleep is long only if
//! the backend has descriptors and nothing in that last poll has asked for a timer.

use std::{
    os::fd::RawFd,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU32, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::{Duration, Instant},
};

use super::{Engine, config::SleepAfter, poller::SystemPoller};
use crate::{
    backend::{Scope, Wakeup},
    memory::{Origin, RegionState},
};

pub(super) type Sleepers = super::sleepers::Sleepers<SystemPoller, Wakeup>;

/// How long a wait spins by default, for each round that a collective takes.
const SPIN: Duration = Duration::from_millis(1);

/// The timer is an eighth of the time waited so far, shared among the rounds, within these bounds.
const SHORTEST_TIMER: Duration = Duration::from_micros(50);
pub(super) const LONGEST_TIMER: Duration = Duration::from_millis(1);

/// How often a spin may double while each sleep is cut short at once.
const MOST_DOUBLINGS: u32 = 5;

/// With a progress thread, a wait stays awake for its peers' operations only this long.
const LONG_IDLE: Duration = Duration::from_millis(100);

pub(super) struct SleepState {
    pub(super) sleepers: Arc<Sleepers>,
    /// A late rank wakes the others in a chain this long, so larger jobs must sleep later and less.
    rounds: u32,
    /// The backend last said that its descriptors show all that happens.
    has_descriptors: AtomicBool,
    /// Set by every [`Engine::notify`], and cleared by the host's event loop.
    notified: AtomicBool,
    /// How many threads are in their last poll.
    last_polls: AtomicU32,
    /// Rises when something asks for a timer during one.
    timers: AtomicU64,
    /// Set by a call that spins, and cleared by whoever would otherwise drive progress.
    attended: AtomicBool,
}

impl SleepState {
    pub(super) fn new(ranks: usize) -> Self {
        let (has_descriptors, notified, last_polls, timers, attended) = Default::default();
        let rounds = ranks.next_power_of_two().ilog2().max(1);
        let sleepers = Arc::new(Sleepers::new(SystemPoller::new()));
        Self { sleepers, rounds, has_descriptors, notified, last_polls, timers, attended }
    }

    #[inline]
    pub(super) fn is_last_poll(&self) -> bool {
        self.last_polls.load(Relaxed) > 0
    }

    #[inline]
    pub(super) fn attend(&self) {
        self.attended.store(true, Relaxed);
    }

    pub(super) fn take_notified(&self) -> bool {
        self.notified.swap(false, Acquire)
    }

    pub(super) fn take_attended(&self) -> bool {
        self.attended.load(Relaxed) && self.attended.swap(false, Relaxed)
    }
}

impl Drop for SleepState {
    fn drop(&mut self) {
        self.sleepers.notify();
    }
}

/// The time since a thread last saw anything happen.
#[derive(Clone, Copy, Default)]
pub(super) struct IdleStreak {
    since: Option<Instant>,
    doublings: u32,
    /// It spins at least this long, for its peers' sake.
    serving: Duration,
    may_use_timer: bool,
}

/// How a kind of thread idles.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub(super) spin: Duration,
    /// It stays awake if a timer would hold up each of a peer's operations.
    pub(super) serves: bool,
}

/// Held from arming until all that the thread waits for has been polled.
pub(super) struct LastPoll<'a> {
    engine: &'a Engine,
    epoch: u64,
    wakeup: Wakeup,
    timers: u64,
    now: Instant,
    idle: Duration,
}

/// A sleep that any thread may take.
#[derive(Clone, Copy)]
pub(super) struct Sleep {
    epoch: u64,
    start: Instant,
    length: Duration,
    idle: Duration,
}

impl Engine {
    /// Says that another thread has new work, or may have what it waits for. Call it afterwards.
    #[inline]
    pub(crate) fn notify(&self) {
        self.sleep.notified.store(true, Release);
        self.sleep.sleepers.notify();
    }

    /// Keeps the next sleep short. Whatever waits for something that neither the backend's
    /// descriptors nor [`notify`](Self::notify) announce calls this each time that it is polled.
    #[inline]
    pub(crate) fn need_timer(&self) {
        if self.sleep.is_last_poll() {
            self.sleep.timers.fetch_add(1, Relaxed);
        }
    }

    /// Calls off the next sleep, unless the backend's descriptors would end it. This is for work
    /// that the backend does a little of in each poll, without saying so.
    pub(super) fn need_polling(&self) {
        if self.sleep.is_last_poll() && !self.sleep.has_descriptors.load(Relaxed) {
            self.notify();
        }
    }

    /// How the program's own waits idle, unless they never sleep.
    pub(super) fn wait_policy(&self) -> Option<Policy> {
        let policy = match self.config.sleep_after {
            SleepAfter::Default => Policy { spin: SPIN * self.sleep.rounds, serves: true },
            SleepAfter::Given(spin) => Policy { spin, serves: false },
            SleepAfter::Never => return None,
        };
        (!self.capabilities[0].modelled).then_some(policy)
    }

    /// Begins the last poll, if `streak` has spun for long enough and the backend has no work.
    pub(super) fn prepare_sleep(
        &self,
        streak: &mut IdleStreak,
        Policy { spin, serves }: Policy,
    ) -> Option<LastPoll<'_>> {
        let now = Instant::now();
        let idle = now.saturating_duration_since(*streak.since.get_or_insert(now));
        if idle < spin.saturating_mul(1 << streak.doublings).max(streak.serving) {
            return None;
        }
        let (epoch, wakeup) = self.sleep.sleepers.prepare(now, |list| self.arm_backend(list))?;
        if wakeup == Wakeup::Unknown && serves && !streak.may_use_timer {
            let is_relieved = self.has_thread() && idle >= LONG_IDLE;
            if !is_relieved && self.memories.any(|memory| self.needs_progress(memory)) {
                streak.serving = idle + LONGEST_TIMER;
                return None;
            }
            streak.may_use_timer = true;
        }
        self.sleep.has_descriptors.store(wakeup == Wakeup::Descriptor, Relaxed);
        self.sleep.last_polls.fetch_add(1, Relaxed);
        let timers = self.sleep.timers.load(Relaxed);
        Some(LastPoll { engine: self, epoch, wakeup, timers, now, idle })
    }

    fn arm_backend(&self, descriptors: &mut Vec<RawFd>) -> Option<Wakeup> {
        self.alive().ok()?;
        let wakeup = self.backend.arm(descriptors).unwrap_or_else(|error| {
            // The next progress reports whatever is fatal.
            tracing::debug!(%error, "sleeping on a timer");
            descriptors.clear();
            Wakeup::Unknown
        });
        let can_poll =
            || descriptors.iter().all(|&it| it >= 0) && self.sleep.sleepers.poller.open();
        match wakeup {
            Wakeup::Now => None,
            _ if descriptors.is_empty() || can_poll() => Some(wakeup),
            _ => {
                descriptors.clear();
                Some(Wakeup::Unknown)
            }
        }
    }

    /// Whether the library executes peers' operations on `memory` only while this rank drives it.
    fn needs_progress(&self, memory: &RegionState) -> bool {
        let scope = Scope::new(false, memory.origin == Origin::Attached);
        !self.capabilities(scope).passive_progress && memory.segment().count_library(1) > 0
    }
}

impl LastPoll<'_> {
    /// Ends a last poll in which nothing happened.
    pub(super) fn finish(self, longest_timer: Duration) -> Sleep {
        let Self { engine, epoch, wakeup, timers, now, idle } = self;
        let limit = engine.config.sleep_limit;
        let length = if wakeup == Wakeup::Descriptor && engine.sleep.timers.load(Relaxed) == timers
        {
            idle.clamp(limit / 32, limit)
        } else {
            (idle / 8 / engine.sleep.rounds).clamp(SHORTEST_TIMER, longest_timer).min(limit)
        };
        Sleep { epoch, start: now, length, idle }
    }
}

impl Drop for LastPoll<'_> {
    fn drop(&mut self) {
        self.engine.sleep.last_polls.fetch_sub(1, Relaxed);
    }
}

impl Sleep {
    /// Sleeps, and gives the streak that follows `streak`.
    pub(super) fn take(self, sleepers: &Sleepers, streak: IdleStreak) -> IdleStreak {
        if !sleepers.sleep(self.epoch, self.start + self.length) {
            return streak;
        }
        // Waking at once shows steady traffic that the library serves without saying so.
        let is_steady = self.start.elapsed() < self.idle / 8;
        let doublings = if is_steady { MOST_DOUBLINGS.min(streak.doublings + 1) } else { 0 };
        IdleStreak { doublings, ..IdleStreak::default() }
    }
}
