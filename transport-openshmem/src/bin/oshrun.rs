//! Starts the PEs of an OpenSHMEM program on this machine.

use std::{ffi::OsString, process::ExitCode};

use clap::{Parser, builder::RangedU64ValueParser};
use transport::{Builder, Result, Settings};
use transport_bootstrap::launch::{Job, MAX_RANKS, helper};

/// Starts a program's PEs on this machine, and exits as the first failing one did.
///
/// On several machines, use mpiexec or srun.
#[derive(Parser)]
#[command(name = "oshrun", version)]
struct Options {
    /// How many PEs; -np is the same
    #[arg(short = 'n', long = "np", value_name = "N", value_parser = count())]
    pes: usize,
    /// auto, shm, mpi, ucx, ofi, ofi:PROVIDER or shm+X [default: $TRANSPORT_BACKEND, or auto]
    #[arg(long, value_name = "B")]
    backend: Option<String>,
    /// Makes the PEs behave as if they were on K nodes
    #[arg(long, value_name = "K", value_parser = count())]
    nodes: Option<usize>,
    /// Whether to divide the allowed cores among the PEs, if there are enough
    #[arg(long, value_parser = ["cores", "none"], default_value = "cores")]
    bind: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=MAX_RANKS as u64).into()
}

fn run(Options { pes, backend, nodes, bind, mut program }: Options) -> Result<ExitCode> {
    let backend = backend.or_else(|| Some(Settings::from_env().text("TRANSPORT_BACKEND")?.into()));
    backend.iter().try_for_each(|name| Builder::new().backend(name).check())?;
    let mut job = Job::new(pes, program.remove(0), program);
    #[cfg(feature = "mpi")]
    if matches!(backend.as_deref(), Some("mpi" | "shm+mpi")) {
        use transport_bootstrap::launch::Mpiexec;
        let kind = match transport_mpi::flavor() {
            transport_mpi::Flavor::OpenMpi => Mpiexec::OpenMpi,
            transport_mpi::Flavor::Mpich => Mpiexec::Hydra,
            _ => Mpiexec::Other,
        };
        job.mpiexec = Some(kind(transport_mpi::launcher().into()));
    }
    job.bind = bind == "cores";
    job.environment.extend(backend.map(|name| ("TRANSPORT_BACKEND".into(), name)));
    job.environment.extend(nodes.map(|nodes| ("TRANSPORT_NODES".into(), nodes.to_string())));
    Ok(job.run()?.filter(|it| !it.is_abort_with_zero()).map_or(ExitCode::SUCCESS, |failure| {
        eprintln!("oshrun: {failure}");
        failure.status().into()
    }))
}

fn main() -> ExitCode {
    helper(std::env::args_os().skip(1)).map(ExitCode::from).unwrap_or_else(|| {
        // Only the first count is ours: the program may have one too.
        let mut arguments = Vec::from_iter(std::env::args_os());
        let first =
            arguments.iter_mut().find(|word| ["-n", "-np", "--np"].iter().any(|it| word == it));
        first.into_iter().for_each(|word| *word = "-n".into());
        run(Options::parse_from(arguments)).unwrap_or_else(|error| {
            eprintln!("oshrun: {error}");
            ExitCode::FAILURE
        })
    })
}
