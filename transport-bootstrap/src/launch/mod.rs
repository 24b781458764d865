//! Starts a job on this machine, and sees it to its end.
//!
//! The launcher serves PMI-1 to each rank over a socket pair, which no other user can reach. A
//! rank that has lost its end can connect again. Each rank leads a process group, so that what it
//! has started ends with it. Two kinds of helper process are further copies of the calling program,
//! whose `main` must begin with [`helper`]:
//!
//! - the *janitor* outlives the launcher by a moment, and clears up however that ended;
//! - a *watcher* stands between `mpiexec` and each rank, and reports how the rank ended.

mod cores;
mod janitor;
mod mpiexec;
mod rank;
mod signals;
mod supervisor;
mod verdict;
mod watcher;

use std::{ffi::OsString, io, process::Command, sync::OnceLock};

pub use mpiexec::Mpiexec;
use transport_core::{Error, Result, limits::explain_io};
pub use verdict::Failure;

/// The most processes in a job on one machine.
pub const MAX_RANKS: usize = 4096;

/// A job to start.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Job {
    /// How many ranks it has.
    pub ranks: usize,
    /// The program that each runs.
    pub program: OsString,
    /// The program's arguments.
    pub arguments: Vec<OsString>,
    /// Variables to add to the ranks' environment.
    pub environment: Vec<(String, String)>,
    /// Whether to divide the allowed cores among the ranks, if there are enough. On by default.
    pub bind: bool,
    /// The MPI launcher to go through.
    pub mpiexec: Option<Mpiexec>,
}

impl Job {
    /// A job of `ranks` copies of `program`.
    pub fn new(ranks: usize, program: OsString, arguments: Vec<OsString>) -> Self {
        Self { ranks, program, arguments, environment: Vec::new(), bind: true, mpiexec: None }
    }

    /// Runs the job, and returns its first failure if it had one. The ranks share this process's
    /// output, and rank 0 its input. This process handles signals on the job's behalf from now on.
    pub fn run(&self) -> Result<Option<Failure>> {
        if !(1..=MAX_RANKS).contains(&self.ranks) {
            return Err(Error::Invalid(format!(
                "cannot start {} ranks: a job on one machine has 1 to {MAX_RANKS}",
                self.ranks
            )));
        }
        supervisor::run(self)
            .map_err(|error| Error::library("running the job", explain_io(error, 0)))
    }

    /// A command with the job's environment, and no trace of a launcher that started this one.
    fn command(&self, program: &std::ffi::OsStr) -> Command {
        let mut command = Command::new(program);
        for name in crate::detect::variables() {
            command.env_remove(name);
        }
        command.envs(self.environment.iter().cloned());
        command
    }
}

static OWN_COMMAND: OnceLock<Vec<OsString>> = OnceLock::new();

/// Says how to start another copy of this program, if that takes more than its executable.
pub fn set_own_command(command: Vec<OsString>) {
    OWN_COMMAND.get_or_init(|| command);
}

/// The words that start another copy of this program. There is at least one.
pub fn own_command() -> io::Result<Vec<OsString>> {
    let given = OWN_COMMAND.get().filter(|command| !command.is_empty()).cloned();
    given.map_or_else(|| Ok(vec![std::env::current_exe()?.into()]), Ok)
}

/// If the program's `arguments` make it one of the launcher's helpers, does that work and returns
/// its status.
pub fn helper(mut arguments: impl Iterator<Item = OsString>) -> Option<u8> {
    let done = match arguments.next()?.to_str()? {
        janitor::ARGUMENT => janitor::main(arguments.next()),
        watcher::ARGUMENT => watcher::main(arguments.next()?.as_ref()),
        _ => return None,
    };
    let hung_up = |error: &io::Error| {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
    };
    Some(done.map_or_else(
        |error| {
            if !hung_up(&error) {
                let error = explain_io(error, 0);
                transport_core::backend::warn(format_args!("a launcher's helper failed: {error}"));
            }
            1
        },
        |()| 0,
    ))
}
