//! Each rank's clock, and whose turn it is. No thread is touched here.
//!
//! The rank that runs may get ahead of the network's time. It then sees late what happened
//! meanwhile, and what it posts takes effect by its own clock, so no effect precedes its cause.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::model::Time;

/// A time's bits, which sort as it does; a seeded number that breaks ties; the rank.
type Key = (u64, u32, usize);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    /// It has more to do, once the others have caught up.
    Ready(Key),
    /// It waits for news. It still polls now and then, since it may be watching the clock.
    Napping(Key),
    Ended,
}

#[derive(Clone)]
struct Rank {
    state: State,
    clock: Time,
    /// It has done or been told something since it last idled.
    stirred: bool,
    naps: i32,
    turns: u64,
}

pub(crate) struct Scheduler {
    /// The network's time: everything earlier has happened.
    pub(crate) now: Time,
    /// The latest time at which any rank did something.
    pub(crate) last_deed: Time,
    ranks: Vec<Rank>,
    queue: BTreeSet<Key>,
    /// How far a rank may run ahead before it gives way.
    lead: Time,
    longest_nap: Time,
    rng: Rng,
}

impl Scheduler {
    pub(crate) fn new(ranks: usize, lead: Time, seed: u64) -> Self {
        let rank = Rank { state: State::Running, clock: 0.0, stirred: true, naps: 0, turns: 0 };
        let mut scheduler = Self {
            now: 0.0,
            last_deed: 0.0,
            ranks: vec![rank; ranks],
            queue: BTreeSet::new(),
            lead,
            // Each nap ends in a switch of threads, which a large job must ration.
            longest_nap: (ranks as f64 * 50e3).max(1e6),
            rng: Rng::with_seed(!seed),
        };
        (0..ranks).for_each(|rank| scheduler.enqueue(rank, 0.0, State::Ready));
        scheduler
    }

    pub(crate) fn clock(&self, rank: usize) -> Time {
        self.ranks[rank].clock.max(self.now)
    }

    /// Moves a clock on, for something that is no sign of life.
    pub(crate) fn pass(&mut self, rank: usize, time: Time) -> Time {
        self.ranks[rank].clock = self.clock(rank) + time;
        self.ranks[rank].clock
    }

    /// Moves a clock on, for work.
    pub(crate) fn spend(&mut self, rank: usize, time: Time) -> Time {
        self.wake(rank);
        let clock = self.pass(rank, time);
        self.last_deed = self.last_deed.max(clock);
        clock
    }

    /// Makes `rank` poll again before it naps.
    pub(crate) fn wake(&mut self, rank: usize) {
        self.ranks[rank].stirred = true;
        if let State::Napping(key) = self.ranks[rank].state {
            self.queue.remove(&key);
            self.enqueue(rank, self.clock(rank), State::Ready);
        }
    }

    pub(crate) fn is_ahead(&self, rank: usize) -> bool {
        self.clock(rank) > self.now + self.lead
    }

    pub(crate) fn is_running(&self, rank: usize) -> bool {
        self.ranks[rank].state == State::Running
    }

    pub(crate) fn is_napping(&self, rank: usize) -> bool {
        matches!(self.ranks[rank].state, State::Napping(_))
    }

    pub(crate) fn has_ended(&self, rank: usize) -> bool {
        self.ranks[rank].state == State::Ended
    }

    pub(crate) fn turns(&self, rank: usize) -> u64 {
        self.ranks[rank].turns
    }

    /// The running `rank` has found nothing to do. Says whether its turn is over.
    pub(crate) fn pause(&mut self, rank: usize) -> bool {
        let (clock, ahead, this) = (self.clock(rank), self.is_ahead(rank), &mut self.ranks[rank]);
        // A busy rank that polls in passing must not be charged for a nap.
        if std::mem::take(&mut this.stirred) {
            this.naps = 0;
            if ahead {
                self.enqueue(rank, clock, State::Ready);
            }
            return ahead;
        }
        let nap = (self.lead * 2f64.powi(this.naps + 2)).min(self.longest_nap);
        this.naps = (this.naps + 1).min(64);
        self.enqueue(rank, clock + nap, State::Napping);
        true
    }

    /// The running `rank` is over.
    pub(crate) fn end(&mut self, rank: usize) {
        self.ranks[rank].state = State::Ended;
        self.ranks[rank].turns += 1;
    }

    /// When the next turn begins, unless every rank has ended.
    pub(crate) fn next_time(&self) -> Option<Time> {
        self.queue.first().map(|&(bits, ..)| Time::from_bits(bits))
    }

    /// Begins the next turn.
    pub(crate) fn resume(&mut self) -> Option<usize> {
        let (bits, _, rank) = self.queue.pop_first()?;
        self.now = self.now.max(Time::from_bits(bits));
        self.ranks[rank].state = State::Running;
        self.ranks[rank].turns += 1;
        Some(rank)
    }

    fn enqueue(&mut self, rank: usize, time: Time, state: fn(Key) -> State) {
        let key = (time.to_bits(), self.rng.u32(..), rank);
        self.queue.insert(key);
        self.ranks[rank].state = state(key);
    }
}
