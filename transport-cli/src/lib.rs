//! The `transport` command, as a function, so that the Python package can have it too.

mod bench;
mod conform;
mod info;
mod job;
mod output;
mod tune;

use std::{ffi::OsString, path::PathBuf};

use clap::{Parser, Subcommand, builder::PossibleValuesParser};

use crate::job::{JobOptions, Status};

/// One-sided communication over shared memory, MPI, libfabric and UCX.
///
/// With -n, a command starts its own ranks on this machine. Under mpirun or srun it is one rank of
/// that job. The status is 0 for success, 1 for failure and 2 for wrong usage.
#[derive(Parser)]
#[command(name = "transport", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Prints the library's events up to this level: error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL")]
    log: Option<tracing::Level>,
}

#[derive(Subcommand)]
enum Command {
    /// Starts a program's ranks on this machine, and exits as the first failing one did
    #[command(mut_arg("ranks", |ranks| ranks.required(true)))]
    Run {
        #[command(flatten)]
        job: JobOptions,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        program: Vec<OsString>,
    },
    /// Prints what the backend can do, and what that costs
    Info {
        #[command(flatten)]
        job: JobOptions,
        /// Prints one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Runs the conformance suite on a backend
    Conform {
        #[command(flatten)]
        job: JobOptions,
        /// Prints one JSON object a line
        #[arg(long)]
        json: bool,
        /// Runs only the cases whose names contain this
        #[arg(default_value = "", hide_default_value = true)]
        filter: String,
    },
    /// Runs a benchmark, and checks the data that it moved
    Bench {
        /// Which one
        #[arg(value_parser = PossibleValuesParser::new(transport_benches::names()))]
        name: String,
        #[command(flatten)]
        job: JobOptions,
        /// Prints one JSON object a line
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        options: Box<transport_benches::Options>,
    },
    /// Finds the fastest strategy and buffer size for aggregation, and saves them as a profile
    Tune {
        #[command(flatten)]
        job: JobOptions,
        /// Where to save the profile, which TRANSPORT_PROFILE can then name
        #[arg(long, value_name = "FILE", default_value = "transport-profile.toml")]
        output: PathBuf,
    },
}

/// Runs the command on the `arguments` that follow its name, and returns its status.
pub fn main(arguments: &[OsString]) -> u8 {
    if let Some(status) = transport_bootstrap::launch::helper(arguments.iter().cloned()) {
        return status;
    }
    let cli = Cli::parse_from([&"transport".into()].into_iter().chain(arguments));
    if let Some(level) = cli.log {
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
    let ended = match &cli.command {
        Command::Run { job, program } => job.launch(program),
        Command::Info { job, json } => job.run(arguments, |world| info::print(world, *json)),
        Command::Conform { job, json, filter } => {
            job.run(arguments, |world| conform::run(world, filter, *json))
        }
        Command::Bench { name, job, json, options } => {
            job.run(arguments, |world| bench::run(world, name, options, *json))
        }
        Command::Tune { job, output } => job.run(arguments, |world| tune::run(world, output)),
    };
    ended.unwrap_or_else(Status::explain).into()
}
