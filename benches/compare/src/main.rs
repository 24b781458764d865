//! Runs transport and the C peers in interleaved rounds, and writes tables and plots.

mod bars;
mod job;
mod network;
mod plan;
mod plot;
mod programs;
mod report;
mod row;
mod samples;

use std::{fs, num::NonZeroUsize, path::PathBuf, process::ExitCode};

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{plan::Plan, programs::Programs, report::Report, samples::Samples};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Measures transport beside C programs, on two cores and on loopback only.
///
/// The status is 1 if a program failed or moved wrong data. A missed target is only reported.
#[derive(Parser)]
#[command(name = "compare")]
struct Args {
    /// Keep only the rows and plots whose names contain one of these
    filters: Vec<String>,
    /// How often each row is measured
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// Where the tables and plots go
    #[arg(long, default_value = "target/compare")]
    output: PathBuf,
    #[command(flatten)]
    builds: Builds,
    /// Print the names of the rows and plots, and measure nothing
    #[arg(long)]
    list: bool,
}

#[derive(clap::Args)]
struct Builds {
    /// The `transport` command, with every backend, built on Open MPI
    #[arg(long, default_value = "target/release/transport")]
    transport: PathBuf,
    /// The `transport` command built on MPICH
    #[arg(long, default_value = "target/mpich/release/transport")]
    transport_mpich: PathBuf,
    /// Where our OpenSHMEM is installed
    #[arg(long, default_value = "target/release/openshmem")]
    openshmem: PathBuf,
    /// A virtual environment with our Python package and mpi4py
    #[arg(long, default_value = "target/release/python")]
    python: PathBuf,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let plan = Plan::full().filtered(&args.filters);
    if plan.names().next().is_none() {
        eprintln!("compare: no row or plot matches {:?}; --list shows their names", args.filters);
        return ExitCode::from(2);
    }
    if args.list {
        plan.names().for_each(|name| println!("{name}"));
        return ExitCode::SUCCESS;
    }
    compare(&args, &plan).map_or_else(
        |error| {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn compare(args: &Args, plan: &Plan) -> Result<()> {
    keep_to_two_cores()?;
    let peers = args.output.join("peers");
    fs::create_dir_all(&peers).map_err(|error| format!("{}: {error}", peers.display()))?;
    let programs = Programs::build(plan.jobs(), &args.builds, &peers)?;
    let samples = measure(plan, &programs, args.rounds.get())?;

    let report = Report::new(plan, &samples, args.rounds.get());
    let markdown = report.markdown();
    fs::write(args.output.join("results.md"), &markdown)?;
    fs::write(args.output.join("results.json"), serde_json::to_string_pretty(&report)? + "\n")?;
    if let ratios @ [_, ..] = &report.headlines()[..] {
        bars::draw(ratios, &args.output.join("headlines.svg"))?;
    }
    for chart in &plan.plots {
        plot::draw(chart, &samples, &args.output.join(format!("{}.svg", chart.name)))?;
    }
    println!("{markdown}\nThe tables and plots are in {}.", args.output.display());
    match samples.failures().len() {
        0 => Ok(()),
        failed => Err(format!("{failed} program(s) failed, as listed above").into()),
    }
}

fn measure(plan: &Plan, programs: &Programs, rounds: usize) -> Result<Samples> {
    let style = ProgressStyle::with_template("{elapsed_precise} {bar:30} {wide_msg}")?;
    let steps = rounds * plan.rows.len() + plan.plots.len();
    let bar = ProgressBar::new(steps as u64).with_style(style);
    let mut samples = Samples::default();
    for round in 0..rounds {
        for row in &plan.rows {
            bar.set_message(format!("round {}: {}", round + 1, row.name));
            let mut jobs = samples.worth_running(row);
            // Whoever runs second finds the machine in another state, so they take turns.
            if round % 2 == 1 {
                jobs.reverse();
            }
            jobs.into_iter().for_each(|job| samples.take(job, round, programs));
            bar.inc(1);
        }
    }
    // Plots show shapes, not verdicts, so a point that no row has measured is run once.
    for plot in &plan.plots {
        bar.set_message(plot.name.clone());
        plot.jobs().for_each(|job| samples.take(job, 0, programs));
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok(samples)
}

/// Every program inherits these cores, and gives each of two ranks one of them.
fn keep_to_two_cores() -> Result<()> {
    let (allowed, mut two) = (sched_getaffinity(None)?, CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2).for_each(|cpu| two.set(cpu));
    if two.count() < 2 {
        return Err("the comparison needs two cores, and only one is allowed".into());
    }
    Ok(sched_setaffinity(None, &two)?)
}
