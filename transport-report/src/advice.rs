//! What to change. Each rule needs figures that leave no doubt.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    report::Job,
    summary::{Key, Summary, Totals, add_all},
    text::{bytes, seconds},
};

/// A habit costs nothing worth a word until a rank has repeated it this often.
const REPEATS: u64 = 200;

/// The share of a site's calls that must show it.
const HABIT: f64 = 0.9;

/// A busy rank gets this many times what the others get on average, this share of all traffic, and
/// this many bytes.
const BUSY: (f64, f64, u64) = (4.0, 0.25, 8000);

/// Others wait for a late rank for this share of the run, and this many seconds.
const LATE: (f64, f64) = (0.2, 0.1);

#[derive(Debug, Serialize)]
pub(crate) struct Advice {
    /// For scripts.
    pub(crate) kind: &'static str,
    pub(crate) site: Option<String>,
    pub(crate) text: String,
}

pub(crate) fn give(job: &Job, summary: &Summary) -> Vec<Advice> {
    let sites = summary.sites.iter();
    let habits = sites.flat_map(|(key, totals)| [small_writes(key, totals), flushes(key, totals)]);
    habits.chain([busy_rank(job, summary), late_rank(summary), tcp(job)]).flatten().collect()
}

fn is_habit(count: u64, totals: &Totals) -> bool {
    count >= REPEATS * totals.time.ranks as u64 && count as f64 >= HABIT * operations(totals)
}

/// A site's calls, less its operations on mapped memory, which no batch would take.
fn operations(totals: &Totals) -> f64 {
    totals.calls.saturating_sub(totals.routes[0]) as f64
}

fn small_writes((site, call): &Key, totals: &Totals) -> Option<Advice> {
    let count = totals.mergeable;
    is_habit(count, totals).then(|| Advice {
        kind: "batch",
        site: site.clone(),
        text: format!(
            "{count} small direct operations ({call}) crossed the network one by one. A batching \
             context would merge them, and so would an aggregation phase."
        ),
    })
}

fn flushes((site, _): &Key, totals: &Totals) -> Option<Advice> {
    let at = totals.flushed.as_ref().map(|site| format!(" at {site}")).unwrap_or_default();
    is_habit(totals.lone_flushes, totals).then(|| Advice {
        kind: "flush",
        site: site.clone(),
        text: format!(
            "A flush follows every put{at}, {} times. Flush once after the loop, or use a put \
             with a signal if the target waits for each.",
            totals.lone_flushes
        ),
    })
}

fn busy_rank(job: &Job, summary: &Summary) -> Option<Advice> {
    let mut received = BTreeMap::new();
    summary.sites.values().for_each(|totals| add_all(&mut received, totals.targets.clone()));
    let (rank, most) = received.into_iter().max_by_key(|&(_, bytes)| bytes)?;
    let all = summary.sites.values().map(|totals| totals.remote_bytes).sum::<u64>() as f64;
    let (share, others) = (most as f64 / all, (all - most as f64) / (job.ranks - 1) as f64);
    let to_it = |totals: &Totals| totals.targets.get(&rank).copied().unwrap_or(0);
    let ((site, _), totals) = summary.sites.iter().max_by_key(|(_, totals)| to_it(totals))?;
    // With one origin, its target is merely the other end of a stream.
    let is_crowded = job.ranks > 2 && totals.time.ranks > 1;
    let is_busy = most as f64 >= BUSY.0 * others && share >= BUSY.1 && most >= BUSY.2;
    (is_crowded && is_busy).then(|| Advice {
        kind: "hot-rank",
        site: site.clone(),
        text: format!(
            "Rank {rank} receives {:.0}% of the traffic ({}). Spread its data over the ranks, as \
             by a cyclic or hashed layout, or combine updates before they are sent.",
            100.0 * share,
            bytes(most)
        ),
    })
}

/// The rank that the others wait for is the one that waits least.
fn late_rank(summary: &Summary) -> Option<Advice> {
    let waits = summary.waiting;
    let (least, rank) = waits.least;
    let others = (waits.sum - least) / waits.ranks.checked_sub(1).filter(|&it| it > 0)? as f64;
    let lost = others - least;
    let excess = |totals: &Totals| totals.time.mean() - totals.time.least.0;
    let sites = summary.sites.iter().filter(|(_, it)| it.is_collective && it.time.least.1 == rank);
    let ((site, call), _) = sites.max_by(|(_, a), (_, b)| excess(a).total_cmp(&excess(b)))?;
    let is_late = lost >= LATE.0 * summary.run.most.0 && lost >= LATE.1 && others >= 2.0 * least;
    is_late.then(|| Advice {
        kind: "late-rank",
        site: site.clone(),
        text: format!(
            "Rank {rank} arrives late at collectives, most of all at this {call}: the others wait \
             {} longer than it does. Balance the work that comes before.",
            seconds(lost)
        ),
    })
}

fn tcp(job: &Job) -> Option<Advice> {
    job.has_fallen_back.then(|| Advice {
        kind: "tcp",
        site: None,
        text: format!(
            "The job fell back to TCP ({}). If its nodes have RDMA adapters, \
             TRANSPORT_NO_TCP=1 makes the start say why none is used.",
            job.backend
        ),
    })
}
