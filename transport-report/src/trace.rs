//! Every call as an event, on rank 0's clock, in Chrome's trace format.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::json;
use transport_core::{Result, record::Recording};

use crate::{report::Job, tree::Tree};

/// The most events of a whole job, which rank 0 holds and a viewer must open, and of one rank.
const JOB_EVENTS: usize = 1 << 20;
const RANK_EVENTS: usize = 1 << 17;

/// Of this many round trips, the shortest tells how two clocks stand.
const PINGS: usize = 8;

pub(crate) fn most_events(ranks: usize) -> usize {
    (JOB_EVENTS / ranks).clamp(1, RANK_EVENTS)
}

/// For each child, what its clock and this rank's showed at one moment, in µs.
#[derive(Default)]
pub(crate) struct Clocks(Vec<(usize, [f64; 2])>);

impl Clocks {
    /// Collective.
    pub(crate) fn compare(tree: Tree<'_>) -> Result<Self> {
        let now = || tree.0.now().as_secs_f64() * 1e6;
        let compare = |child| {
            let mut best = (f64::INFINITY, [0.0; 2]);
            for _ in 0..PINGS {
                let sent = now();
                tree.send(child, &0_u8)?;
                let (theirs, length): (f64, _) = (tree.receive(child)?, now() - sent);
                if length < best.0 {
                    best = (length, [theirs, sent + length / 2.0]);
                }
            }
            Ok((child, best.1))
        };
        let clocks = tree.children().map(compare).collect::<Result<_>>()?;
        for parent in tree.parent().into_iter().cycle().take(PINGS) {
            tree.receive::<u8>(parent)?;
            tree.send(parent, &now())?;
        }
        Ok(Self(clocks))
    }

    /// From the time of `child` to this rank's. Clocks drift, so it also takes a `later` comparison.
    pub(crate) fn conversion(&self, later: &Self, child: usize) -> impl Fn(f64) -> f64 + use<> {
        let [[theirs, ours], [their_end, our_end]] = [self, later].map(|clocks| {
            clocks.0.iter().find(|(rank, _)| *rank == child).map_or([0.0; 2], |found| found.1)
        });
        let rate = Some((our_end - ours) / (their_end - theirs)).filter(|rate| rate.is_normal());
        move |time| ours + (time - theirs) * rate.unwrap_or(1.0)
    }
}

/// One thread's calls from one site.
#[derive(Serialize, Deserialize)]
struct Calls {
    rank: usize,
    thread: usize,
    site: Option<String>,
    name: String,
    /// Each one's start and end in µs.
    events: Vec<[f64; 2]>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Trace {
    calls: Vec<Calls>,
    /// Each rank, and how many of its calls it had no room for.
    ranks: Vec<(usize, u64)>,
}

#[derive(Serialize)]
struct Event<'a> {
    name: &'a str,
    ph: &'static str,
    ts: f64,
    dur: f64,
    pid: usize,
    tid: usize,
    args: &'a serde_json::Value,
}

impl Trace {
    pub(crate) fn new(rank: usize, Recording { rows, .. }: &Recording) -> Self {
        let calls = rows.iter().filter(|row| !row.events.is_empty()).map(|row| {
            let ends = row.events.iter().map(|&(start, length)| [start, start + length]);
            let events = ends.map(|ends| ends.map(|end| end.as_secs_f64() * 1e6)).collect();
            Calls {
                rank,
                thread: row.thread,
                site: row.site.clone(),
                name: row.call.into(),
                events,
            }
        });
        let dropped = rows.iter().map(|row| row.dropped).sum();
        Self { calls: calls.collect(), ranks: vec![(rank, dropped)] }
    }

    pub(crate) fn merge(&mut self, mut other: Self, convert: impl Fn(f64) -> f64) {
        let times = other.calls.iter_mut().flat_map(|calls| calls.events.as_flattened_mut());
        times.for_each(|time| *time = convert(*time));
        self.calls.extend(other.calls);
        self.ranks.extend(other.ranks);
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.ranks.iter().map(|(_, dropped)| dropped).sum()
    }

    pub(crate) fn write(&self, file: &mut impl Write, job: &Job) -> io::Result<()> {
        let Job { backend, modelled, .. } = job;
        let other = json!({"backend": backend, "modelled": modelled, "dropped": self.dropped()});
        write!(file, r#"{{"traceEvents":["#)?;
        for (position, &(rank, dropped)) in self.ranks.iter().enumerate() {
            let args = json!({"name": format!("rank {rank}"), "dropped": dropped});
            let name = json!({"name": "process_name", "ph": "M", "pid": rank, "args": args});
            write!(file, "{}\n{name}", if position == 0 { "" } else { "," })?;
        }
        // Whole nanoseconds, so that rounding cannot make neighbours overlap. No time is negative.
        let nanoseconds = |time: f64| (time.max(0.0) * 1e3).round();
        for Calls { rank, thread, site, name, events } in &self.calls {
            let (pid, tid, args) = (*rank, thread + 1, &json!({"site": site}));
            for [start, end] in events.iter().map(|ends| ends.map(nanoseconds)) {
                let (ts, dur) = (start / 1e3, (end - start) / 1e3);
                file.write_all(b",\n")?;
                serde_json::to_writer(
                    &mut *file,
                    &Event { name, ph: "X", ts, dur, pid, tid, args },
                )?;
            }
        }
        writeln!(file, "\n],\"displayTimeUnit\":\"ns\",\"otherData\":{other}}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conversion_follows_an_offset_and_a_drift() {
        let (start, end) = (Clocks(vec![(2, [10.0, 110.0])]), Clocks(vec![(2, [20.0, 130.0])]));
        assert_eq!([10.0, 15.0, 20.0].map(start.conversion(&end, 2)), [110.0, 120.0, 130.0]);
        assert_eq!(start.conversion(&start, 2)(11.0), 111.0);
    }
}
