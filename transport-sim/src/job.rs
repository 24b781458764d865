//! Ranks as parked threads, of which one runs at a time.
//!
//! The turn belongs to a rank, not to a thread. Any thread of the running rank can end it by
//! idling, and all that idle are parked until the rank's next turn.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use transport_core::backend::{lock, warn};

use crate::{cluster::Cluster, config::Config};

type Locked<'a> = MutexGuard<'a, Cluster>;

/// Less real time than this is not worth a sleep.
const SHORTEST_SLEEP: f64 = 1e6;

pub(crate) struct Job {
    cluster: Mutex<Cluster>,
    turns: Vec<Condvar>,
    over: Condvar,
}

impl Job {
    pub(crate) fn new(config: &Config) -> Self {
        let turns = (0..config.ranks).map(|_| Condvar::new()).collect();
        Self { cluster: Mutex::new(Cluster::new(config)), turns, over: Condvar::new() }
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        lock(&self.cluster)
    }

    /// Waits for the first turn of `rank`, and says whether the job is still to be run.
    pub(crate) fn begin(&self, rank: usize) -> bool {
        self.park(self.lock(), rank, 0).scheduler.is_running(rank)
    }

    /// Lets the other ranks and the network run. Returns false once the rank has ended.
    pub(crate) fn idle(&self, rank: usize) -> bool {
        let mut cluster = self.lock();
        if cluster.scheduler.has_ended(rank) {
            return false;
        }
        let turn = cluster.scheduler.turns(rank);
        if cluster.scheduler.is_running(rank) {
            if !cluster.pause(rank) {
                return true;
            }
            cluster = self.pass_turn(cluster);
        }
        let mut cluster = self.park(cluster, rank, turn);
        if cluster.owed >= SHORTEST_SLEEP {
            let owed = std::mem::take(&mut cluster.owed);
            drop(cluster);
            std::thread::sleep(Duration::from_nanos(owed as u64));
        }
        true
    }

    /// Called by the thread that began `rank`.
    pub(crate) fn end(&self, rank: usize) {
        let mut cluster = self.lock();
        // Another of its threads may have given the turn away.
        while !cluster.scheduler.is_running(rank) {
            let turn = cluster.scheduler.turns(rank);
            cluster = self.park(cluster, rank, turn);
        }
        cluster.end(rank);
        self.turns[rank].notify_all();
        drop(self.pass_turn(cluster));
    }

    /// Ends every rank before any has run.
    pub(crate) fn cancel(&self) {
        let mut cluster = self.lock();
        for (rank, turn) in self.turns.iter().enumerate() {
            cluster.scheduler.end(rank);
            turn.notify_all();
        }
    }

    /// Starts the job and waits for its end. Names a rank that keeps one turn for `warn_after`.
    pub(crate) fn supervise(&self, warn_after: Option<Duration>) {
        let mut cluster = self.pass_turn(self.lock());
        let Some(limit) = warn_after else { return };
        let ranks = 0..self.turns.len();
        let turn = |cluster: &Cluster| {
            let rank = ranks.clone().find(|&rank| cluster.scheduler.is_running(rank))?;
            Some((rank, cluster.scheduler.turns(rank)))
        };
        while let Some(before @ (rank, _)) = turn(&cluster) {
            let waited = self.over.wait_timeout_while(cluster, limit, |now| turn(now).is_some());
            cluster = waited.unwrap_or_else(PoisonError::into_inner).0;
            if turn(&cluster) == Some(before) {
                drop(cluster);
                return warn(format_args!(
                    "simulated rank {rank} has run for {:.1} s of real time without waiting in a \
                     transport call, and no other rank can run until it does",
                    limit.as_secs_f64()
                ));
            }
        }
    }

    fn pass_turn<'a>(&'a self, mut cluster: Locked<'a>) -> Locked<'a> {
        let next = cluster.advance();
        // A thread that was woken under the lock would only block on it.
        drop(cluster);
        next.map_or(&self.over, |rank| &self.turns[rank]).notify_all();
        self.lock()
    }

    fn park<'a>(&'a self, cluster: Locked<'a>, rank: usize, turn: u64) -> Locked<'a> {
        let parked = self.turns[rank].wait_while(cluster, |now| now.scheduler.turns(rank) == turn);
        parked.unwrap_or_else(PoisonError::into_inner)
    }
}
