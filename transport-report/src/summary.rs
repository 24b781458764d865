//! The figures of some ranks, in a form that merges and does not grow with their number.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use transport_core::record::{Recording, Row};

use crate::report::Job;

/// How many of a site's targets are kept as summaries merge. A busy one is near the top in each.
const MOST_TARGETS: usize = 64;

/// Seconds over some ranks.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Spread {
    /// Each with the first rank that has it.
    pub(crate) least: (f64, usize),
    pub(crate) most: (f64, usize),
    pub(crate) sum: f64,
    pub(crate) ranks: usize,
}

impl Spread {
    fn of(seconds: f64, rank: usize) -> Self {
        Self { least: (seconds, rank), most: (seconds, rank), sum: seconds, ranks: 1 }
    }

    /// `other` has later ranks.
    fn merge(&mut self, other: Self) {
        if self.ranks == 0 || other.ranks > 0 && other.least.0 < self.least.0 {
            self.least = other.least;
        }
        if self.ranks == 0 || other.most.0 > self.most.0 {
            self.most = other.most;
        }
        (self.sum, self.ranks) = (self.sum + other.sum, self.ranks + other.ranks);
    }

    pub(crate) fn mean(self) -> f64 {
        self.sum / self.ranks.max(1) as f64
    }
}

/// The fields are those of the core's `Figures`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) calls: u64,
    pub(crate) bytes: u64,
    pub(crate) routes: [u64; 4],
    pub(crate) time: Spread,
    pub(crate) is_collective: bool,
    pub(crate) mergeable: u64,
    pub(crate) lone_flushes: u64,
    pub(crate) flushed: Option<String>,
    pub(crate) buffers: u64,
    pub(crate) fill: f64,
    pub(crate) credit_wait: f64,
    /// The bytes of operations on other ranks, and on the busiest of those.
    pub(crate) remote_bytes: u64,
    pub(crate) targets: BTreeMap<usize, u64>,
}

impl Totals {
    fn of(Row { figures, flushed, .. }: &Row, rank: usize) -> Self {
        Self {
            calls: figures.calls,
            bytes: figures.bytes,
            routes: figures.routes,
            time: Spread::of(figures.time.as_secs_f64(), rank),
            is_collective: figures.is_collective,
            mergeable: figures.mergeable,
            lone_flushes: figures.lone_flushes,
            flushed: flushed.clone(),
            buffers: figures.buffers,
            fill: figures.fill,
            credit_wait: figures.credit_wait.as_secs_f64(),
            remote_bytes: figures.targets.values().sum(),
            targets: figures.targets.clone(),
        }
    }

    fn merge(&mut self, other: Self) {
        self.calls += other.calls;
        self.bytes += other.bytes;
        self.routes.iter_mut().zip(other.routes).for_each(|(mine, theirs)| *mine += theirs);
        self.time.merge(other.time);
        self.is_collective |= other.is_collective;
        self.mergeable += other.mergeable;
        self.lone_flushes += other.lone_flushes;
        self.flushed = self.flushed.take().or(other.flushed);
        self.buffers += other.buffers;
        self.fill += other.fill;
        self.credit_wait += other.credit_wait;
        self.remote_bytes += other.remote_bytes;
        add_all(&mut self.targets, other.targets);
        if self.targets.len() > MOST_TARGETS {
            let mut targets = Vec::from_iter(std::mem::take(&mut self.targets));
            targets.sort_by_key(|&(_, bytes)| Reverse(bytes));
            self.targets.extend(targets.into_iter().take(MOST_TARGETS));
        }
    }
}

/// A site and the function that it calls.
pub(crate) type Key = (Option<String>, String);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) sites: BTreeMap<Key, Totals>,
    /// Bytes by the groups of their origin and their target.
    pub(crate) traffic: BTreeMap<(u8, u8), u64>,
    /// The time from start to end, and the part of it in collectives or without credit.
    pub(crate) run: Spread,
    pub(crate) waiting: Spread,
}

impl Summary {
    pub(crate) fn new(job: &Job, recording: &Recording) -> Self {
        let (mut summary, rank) = (Self::default(), job.rank);
        for row in &recording.rows {
            let totals = summary.sites.entry((row.site.clone(), row.call.into())).or_default();
            totals.merge(Totals::of(row, rank));
            // Threads and calls on one line are still one rank.
            totals.time = Spread::of(totals.time.sum, rank);
            let cell = |(&target, &bytes)| ((job.groups.of(rank), job.groups.of(target)), bytes);
            add_all(&mut summary.traffic, row.figures.targets.iter().map(cell));
        }
        let waited = |totals: &Totals| {
            totals.credit_wait + if totals.is_collective { totals.time.sum } else { 0.0 }
        };
        summary.waiting = Spread::of(summary.sites.values().map(waited).sum(), rank);
        summary.run = Spread::of(recording.ended.saturating_sub(job.started).as_secs_f64(), rank);
        summary
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (key, totals) in other.sites {
            self.sites.entry(key).or_default().merge(totals);
        }
        add_all(&mut self.traffic, other.traffic);
        self.run.merge(other.run);
        self.waiting.merge(other.waiting);
    }
}

pub(crate) fn add_all<K: Ord>(
    sums: &mut BTreeMap<K, u64>,
    more: impl IntoIterator<Item = (K, u64)>,
) {
    more.into_iter().for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
}
