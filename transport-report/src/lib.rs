//! Reports and traces of where a job spent its time.
//!
//! The core records each rank's calls. At the end the ranks merge their `summary` and `trace` up a
//! `tree`, and rank 0 adds `advice` and gives the `report` as `text`, `html` or JSON.

mod advice;
mod files;
mod html;
mod report;
mod settings;
mod summary;
#[cfg(feature = "symbols")]
pub mod symbols;
mod text;
mod trace;
mod traffic;
mod tree;

use std::io::Write;

pub use settings::{SETTINGS, check_settings, is_recording};
use transport_core::{
    Error, Result, Team,
    backend::warn,
    record::{self, Recording},
    runtime,
};

use crate::{
    report::{Job, Report},
    settings::{Config, Format},
    summary::Summary,
    trace::{Clocks, Trace},
    tree::Tree,
};

struct Reporter {
    config: Config,
    job: Job,
    /// How the clocks of this rank's children stood at the start.
    clocks: Clocks,
}

/// Starts recording, if the settings ask for it. Collective. It fails on all ranks if rank 0 cannot
/// write a file.
pub fn start(world: &Team) -> Result<()> {
    let config = Config::read(world.settings())?;
    if !config.is_on() {
        return Ok(());
    }
    let writable = if world.rank() == 0 { files::check(&config) } else { Ok(()) };
    runtime::agree(world, "start", "of a report", writable, &mut [])?;
    let (clocks, most_events) = match config.trace {
        Some(_) => (Clocks::compare(Tree(world))?, trace::most_events(world.size())),
        None => Default::default(),
    };
    // Ranks that leave this together have the same time to account for.
    world.sync()?;
    let reporter = Reporter { config, job: Job::of(world)?, clocks };
    record::start(world, most_events, Box::new(reporter));
    Ok(())
}

impl Reporter {
    /// Gives the report of all ranks, or else of one `alone`.
    fn give(&self, summary: Summary, alone: Option<usize>) -> Result<()> {
        let report = Report::new(&self.job, summary, alone);
        match &self.config.report {
            None => Ok(()),
            // In one write, so that it does not mix with other ranks' lines.
            Some(Format::Text) => {
                Ok(std::io::stderr().write_all(text::render(&report).as_bytes())?)
            }
            Some(Format::Html(path)) => {
                files::write(path, alone, |file| file.write_all(html::render(&report).as_bytes()))
            }
            Some(Format::Json(path)) => {
                files::write(path, alone, |file| Ok(serde_json::to_writer(file, &report)?))
            }
        }
    }

    fn write_trace(&self, trace: &Trace, alone: Option<usize>) -> Result<()> {
        let Some(path) = &self.config.trace else { return Ok(()) };
        files::write(path, alone, |file| trace.write(file, &self.job))?;
        if trace.dropped() > 0 {
            warn(format_args!("the trace had no room for {} calls", trace.dropped()));
        }
        Ok(())
    }
}

impl record::Reporter for Reporter {
    fn finish(self: Box<Self>, world: &Team, recording: Recording) -> Result<()> {
        let (tree, mut summary) = (Tree(world), Summary::new(&self.job, &recording));
        tree.reduce(&mut summary, |summary, _, other| summary.merge(other))?;
        let mut trace = Trace::default();
        if self.config.trace.is_some() {
            let now = Clocks::compare(tree)?;
            trace = Trace::new(world.rank(), &recording);
            tree.reduce(&mut trace, |trace, child, other| {
                trace.merge(other, self.clocks.conversion(&now, child));
            })?;
        }
        if world.rank() != 0 {
            return Ok(());
        }
        self.give(summary, None).and(self.write_trace(&trace, None))
    }

    fn abandon(self: Box<Self>, recording: Recording) {
        let (rank, summary) = (self.job.rank, Summary::new(&self.job, &recording));
        let traced = self.write_trace(&Trace::new(rank, &recording), Some(rank));
        if let Err(error) = self.give(summary, Some(rank)).and(traced) {
            warn(format_args!("rank {rank}: {error}"));
        }
    }
}

fn malformed(error: postcard::Error) -> Error {
    Error::Protocol(format!("a rank's part of the report is malformed: {error}"))
}
