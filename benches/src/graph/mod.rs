//! The graph workloads.
//!
//! Rank 0 reads or generates the graph, works out the serial answer, and deals out the edges. While
//! anything is timed, it holds its share like any other rank. Vertex `v` belongs to rank
//! `v % ranks`.

mod bfs;
mod build;
mod job;
mod kcore;
mod read;
mod reference;
mod rmat;
mod sssp;
#[cfg(test)]
mod tests;
mod whole;

use transport::{Result, Sum, World};

use self::{build::Timing, job::Job, read::Weights};
use crate::{Options, Report};

pub(crate) fn graph_build(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let options = &Options { source: None, ..options.clone() };
    let job = Job::new(world, options, Weights::Any, |graph, _| reference::degrees(graph))?;
    let (count, reserve, assign) = (&job.built.count, &job.built.reserve, &job.built.assign);
    let whole = Timing { time: count.time + reserve.time + assign.time, ..count.clone() };
    let degrees: Vec<_> = job.rows().degrees().map(|degree| degree as f64).collect();
    let (row, summary) = job.conclude(&degrees, job.size(), &whole)?;
    let row = row.with("t_count", count.nanoseconds()).with("t_reserve", reserve.nanoseconds());
    let row = row.with("t_assign", assign.nanoseconds());
    let row = row.with("assignment_strategy", assign.choice.strategy.name());
    report(row.with("top_degree", summary.largest as u64))
}

pub(crate) fn bfs(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let job = Job::new(world, options, Weights::Any, reference::levels)?;
    let (levels, timing) = bfs::levels(world, job.rows(), job.source, job.aggregation)?;
    let (row, summary) = job.conclude(&levels, searched(world, &job, &levels)?, &timing)?;
    let row = row.with("source", job.source_name).with("reached", summary.count as u64);
    report(row.with("depth", summary.largest as u64).with("sum_of_levels", summary.sum as u64))
}

pub(crate) fn kcore(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let options = &Options { source: None, ..options.clone() };
    let job = Job::new(world, options, Weights::Any, |graph, _| reference::cores(graph))?;
    let (cores, timing) = kcore::cores(world, job.rows(), job.aggregation)?;
    let (row, summary) = job.conclude(&cores, job.size(), &timing)?;
    report(row.with("top_core", summary.largest as u64).with("sum_of_cores", summary.sum as u64))
}

pub(crate) fn sssp(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let job = Job::new(world, options, Weights::Lengths, reference::distances)?;
    let (distances, timing) = sssp::distances(world, job.rows(), job.source, job.aggregation)?;
    let (row, summary) = job.conclude(&distances, searched(world, &job, &distances)?, &timing)?;
    let row = row.with("source", job.source_name).with("reached", summary.count as u64);
    report(row.with("sum_of_distances", summary.sum))
}

/// The vertices that a search has reached, and their edges in each direction.
fn searched(world: &World, job: &Job<'_>, values: &[f64]) -> Result<u64> {
    let reached = job.rows().degrees().zip(values).filter(|(_, value)| value.is_finite());
    world.allreduce_one(reached.map(|(degree, _)| 1 + degree as u64).sum(), Sum)
}
