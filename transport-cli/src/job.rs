//! Starting a job's ranks, or being one of them.

use std::{
    ffi::OsString,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use clap::{Args, ValueEnum, builder::RangedU64ValueParser};
use transport::{Builder, Error, Result, Settings, World};
use transport_bootstrap::{
    Launcher,
    launch::{Job, MAX_RANKS, Mpiexec, own_command},
    report::should_print,
};

use crate::output::complain;

#[derive(Args)]
pub(crate) struct JobOptions {
    /// How many ranks to start on this machine
    #[arg(short = 'n', long, value_name = "N", value_parser = ranks())]
    ranks: Option<usize>,
    /// auto, shm, mpi, ucx, ofi, ofi:PROVIDER, sim:MODEL or shm+X [default: $TRANSPORT_BACKEND, or auto]
    #[arg(long, value_name = "B")]
    backend: Option<String>,
    /// Makes the ranks behave as if they were on K nodes
    #[arg(long, value_name = "K", value_parser = ranks())]
    nodes: Option<usize>,
    /// Whether to divide the allowed cores among the ranks, if there are enough
    #[arg(long, value_enum, default_value = "cores")]
    bind: Bind,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Bind {
    Cores,
    None,
}

fn ranks() -> RangedU64ValueParser<usize> {
    (1..=MAX_RANKS as u64).into()
}

/// What the command exits with.
#[derive(Clone, Copy)]
pub(crate) struct Status(u8);

impl Status {
    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const FAILURE: Self = Self(1);
    const USAGE: Self = Self(2);

    pub(crate) fn explain(error: Error) -> Self {
        complain(&error);
        Self::of(&error)
    }

    fn of(error: &Error) -> Self {
        if matches!(error, Error::Setting { .. }) { Self::USAGE } else { Self::FAILURE }
    }

    fn usage(message: impl std::fmt::Display) -> Result<Self> {
        complain(message);
        Ok(Self::USAGE)
    }
}

impl From<Status> for u8 {
    fn from(status: Status) -> Self {
        status.0
    }
}

impl JobOptions {
    fn backend(&self) -> String {
        let from_env = || Some(Settings::from_env().text("TRANSPORT_BACKEND")?.to_owned());
        self.backend.clone().or_else(from_env).unwrap_or_default().trim().to_owned()
    }

    fn is_simulated(&self) -> bool {
        self.backend().starts_with("sim:")
    }

    /// The options as settings.
    fn variables(&self) -> Vec<(String, String)> {
        let text = |number: Option<usize>| number.map(|number| number.to_string());
        let variables = [
            ("TRANSPORT_BACKEND", self.backend.clone()),
            ("TRANSPORT_NODES", text(self.nodes)),
            ("TRANSPORT_SIM_RANKS", text(self.ranks.filter(|_| self.is_simulated()))),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }

    /// Runs `command` as every rank of the job, or as this one if a launcher has started it. The
    /// ranks get the same `arguments`.
    pub(crate) fn run(
        &self,
        arguments: &[OsString],
        command: impl Fn(&World) -> Result<Status> + Sync,
    ) -> Result<Status> {
        let set = |builder: Builder, (name, value): &(String, String)| builder.set(name, value);
        let builder = self
            .variables()
            .iter()
            .fold(Builder::new().declare(transport_conformance::SETTINGS), set);
        let launcher = Launcher::detect();
        let is_rank = launcher.is_own() || launcher.size() != Some(1);
        match (self.ranks, launcher.size()) {
            (Some(asked), Some(started)) if is_rank && asked != started => {
                Status::usage(format!("-n is {asked}, but the launcher started {started} ranks"))
            }
            (Some(_), _) if !is_rank && !self.is_simulated() => {
                builder.check()?;
                self.launch(&[&own_command()?, arguments].concat())
            }
            _ => {
                let has_started = AtomicBool::new(false);
                let ended = builder.run(|world| {
                    has_started.store(true, Relaxed);
                    self.run_rank(world, &command)
                });
                match ended {
                    Err(error) if !has_started.into_inner() && !should_print(&error, 0) => {
                        Ok(Status::of(&error))
                    }
                    ended => ended,
                }
            }
        }
    }

    fn run_rank(
        &self,
        world: &World,
        command: impl Fn(&World) -> Result<Status>,
    ) -> Result<Status> {
        match command(world) {
            Ok(_) if world.rank() != 0 => Ok(Status::SUCCESS),
            // Most such errors are every rank's, and one copy of the message is enough.
            Err(error) if world.rank() != 0 && !error.is_fatal() && !self.is_simulated() => {
                thread::sleep(Duration::from_secs(1));
                Err(error)
            }
            ended => ended,
        }
    }

    /// Starts the ranks of `program`, a path and its arguments.
    pub(crate) fn launch(&self, program: &[OsString]) -> Result<Status> {
        let ranks = self.ranks.unwrap_or(1);
        if let Some(nodes) = self.nodes.filter(|&nodes| nodes > ranks) {
            return Status::usage(format!("--nodes is {nodes}, but there are only {ranks} ranks"));
        }
        // A program's own backend is chosen through TRANSPORT_BACKEND, which passes unjudged.
        if let Some(Err(error @ Error::Setting { .. })) =
            self.backend.as_ref().map(|name| Builder::new().backend(name).check())
        {
            return Err(error);
        }
        let processes = if self.is_simulated() { 1 } else { ranks };
        let mut job = Job::new(processes, program[0].clone(), program[1..].to_vec());
        (job.environment, job.bind) = (self.variables(), self.bind == Bind::Cores);
        if matches!(&*self.backend(), "mpi" | "shm+mpi") {
            job.mpiexec = Some(mpiexec()?);
        }
        Ok(job.run()?.map_or(Status::SUCCESS, |failure| {
            complain(&failure);
            Status(failure.status())
        }))
    }
}

#[cfg(feature = "mpi")]
fn mpiexec() -> Result<Mpiexec> {
    let path = transport_mpi::launcher().to_owned();
    Ok(match transport_mpi::flavor() {
        transport_mpi::Flavor::OpenMpi => Mpiexec::OpenMpi(path),
        transport_mpi::Flavor::Mpich => Mpiexec::Hydra(path),
        _ => Mpiexec::Other(path),
    })
}

#[cfg(not(feature = "mpi"))]
fn mpiexec() -> Result<Mpiexec> {
    Err(Error::Unavailable(
        "this command was built without MPI: enable the feature `mpi`, or use mpirun itself".into(),
    ))
}
