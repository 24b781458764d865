//! The report as the user gets it. Its fields are those of the JSON file.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use transport_core::{Result, Team, record::Route};

use crate::{
    advice::{self, Advice},
    summary::{Key, Summary, Totals},
    traffic::{Groups, Unit},
};

/// What a rank knows of its job without the world, which may be gone by the time it reports.
pub(crate) struct Job {
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    pub(crate) backend: String,
    pub(crate) modelled: bool,
    /// Whether ranks talk over TCP, although the user has not asked for that.
    pub(crate) has_fallen_back: bool,
    pub(crate) groups: Groups,
    pub(crate) started: Duration,
}

impl Job {
    pub(crate) fn of(world: &Team) -> Result<Self> {
        let nodes = (0..world.size()).map(|rank| world.node(rank)).collect::<Result<Vec<_>>>()?;
        let used = world.capabilities();
        let is_socket = |name: &str| ["tcp", "net", "sockets"].contains(&name);
        let mut providers = used.provider.split(|it: char| !it.is_alphanumeric());
        let asked = world.settings().text("TRANSPORT_BACKEND").unwrap_or_default();
        Ok(Self {
            rank: world.rank(),
            ranks: world.size(),
            backend: used.backend.clone(),
            modelled: used.modelled,
            has_fallen_back: world.size() > 1
                && !used.mapped
                && providers.any(is_socket)
                && !asked.contains(':'),
            groups: Groups::new(&nodes),
            started: world.now(),
        })
    }
}

#[derive(Serialize)]
pub(crate) struct Report {
    pub(crate) backend: String,
    pub(crate) ranks: usize,
    /// Set if this is the part of one rank, which has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) only_rank: Option<usize>,
    pub(crate) modelled: bool,
    pub(crate) seconds: f64,
    /// Those that took longest come first.
    pub(crate) sites: Vec<Site>,
    pub(crate) advice: Vec<Advice>,
    pub(crate) traffic: Traffic,
}

#[derive(Serialize)]
pub(crate) struct Site {
    pub(crate) site: Option<String>,
    pub(crate) call: String,
    pub(crate) ranks: usize,
    pub(crate) calls: u64,
    pub(crate) bytes: u64,
    pub(crate) collective: bool,
    pub(crate) routes: BTreeMap<&'static str, u64>,
    pub(crate) wait: Wait,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) buffers: Option<Buffers>,
}

/// In seconds, over the ranks that made the call.
#[derive(Serialize)]
pub(crate) struct Wait {
    pub(crate) least: f64,
    pub(crate) mean: f64,
    pub(crate) most: f64,
    pub(crate) slowest_rank: usize,
}

#[derive(Serialize)]
pub(crate) struct Buffers {
    pub(crate) count: u64,
    /// From 0 to 1.
    pub(crate) fill: f64,
    /// A rank's mean, in seconds.
    pub(crate) credit_wait: f64,
}

#[derive(Serialize)]
pub(crate) struct Traffic {
    pub(crate) unit: Unit,
    /// How many units a row or column stands for.
    pub(crate) width: usize,
    /// By origin, and then by target.
    pub(crate) bytes: Vec<Vec<u64>>,
}

impl Site {
    fn new(((site, call), totals): (Key, Totals)) -> Self {
        let Totals { calls, bytes, routes, time, buffers, fill, credit_wait, .. } = totals;
        let (most, slowest_rank) = time.most;
        Self {
            site,
            call,
            ranks: time.ranks,
            calls,
            bytes,
            collective: totals.is_collective,
            routes: Route::NAMES.into_iter().zip(routes).filter(|&(_, count)| count > 0).collect(),
            wait: Wait { least: time.least.0, mean: time.mean(), most, slowest_rank },
            buffers: (buffers > 0).then(|| Buffers {
                count: buffers,
                fill: (fill / buffers as f64).min(1.0),
                credit_wait: credit_wait / time.ranks as f64,
            }),
        }
    }
}

impl Report {
    pub(crate) fn new(job: &Job, summary: Summary, only_rank: Option<usize>) -> Self {
        let (advice, groups) = (advice::give(job, &summary), &job.groups);
        let mut sites = Vec::from_iter(summary.sites.into_iter().map(Site::new));
        sites.sort_by(|a, b| b.wait.most.total_cmp(&a.wait.most).then(b.calls.cmp(&a.calls)));
        let row = |origin| {
            let cell = |target| summary.traffic.get(&(origin as u8, target as u8)).copied();
            (0..groups.count()).map(|target| cell(target).unwrap_or(0)).collect()
        };
        let bytes = (0..groups.count()).map(row).collect();
        Self {
            backend: job.backend.clone(),
            ranks: job.ranks,
            only_rank,
            modelled: job.modelled,
            seconds: summary.run.most.0,
            sites,
            advice,
            traffic: Traffic { unit: groups.unit, width: groups.width, bytes },
        }
    }
}
