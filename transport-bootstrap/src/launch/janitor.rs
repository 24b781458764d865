//! A process that clears up after the launcher, even one that was sent SIGKILL.
//!
//! It reads notes from a pipe, and sets to work when the pipe ends.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use signal_hook::consts::SIGKILL;

use crate::sys;

pub(super) const ARGUMENT: &str = "--launcher-janitor";

/// Where the libraries keep shared memory that has a name.
pub(super) const SHARED_MEMORY: &str = "/dev/shm";

/// The launcher's handle. Dropping it waits for the clearing up.
pub(super) struct Janitor(Child);

/// What the janitor needs to know about a process.
#[derive(Debug, Clone, Copy)]
pub(super) enum Note {
    /// It leads a group that must not outlive the job.
    Started,
    /// It has been waited for, so its number may pass to a stranger.
    Ended,
    /// It is a rank, and may leave files if it is killed.
    Joined,
    /// It has finalized, so it leaves none.
    Finalized,
}

impl Janitor {
    /// `directory` is the job's own, to be removed with all that is in it.
    pub(super) fn start(directory: Option<&Path>) -> io::Result<Self> {
        let own = super::own_command()?;
        let mut command = Command::new(&own[0]);
        command.args(&own[1..]);
        // A group of its own keeps it clear of signals meant for the job.
        command.arg(ARGUMENT).args(directory).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().map(Self)
    }

    pub(super) fn note(&mut self, note: Note, pid: u32) {
        if let Some(pipe) = &mut self.0.stdin {
            // A job is worth finishing even if somebody has killed its janitor.
            let _ = pipe.write_all(format!("{note:?} {pid}\n").as_bytes());
        }
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // This closes the pipe first. The janitor reports its own errors.
        let _ = self.0.wait();
    }
}

pub(super) fn main(directory: Option<OsString>) -> io::Result<()> {
    let (mut groups, mut ranks) = (HashSet::new(), HashSet::new());
    for line in io::stdin().lines() {
        let line = line?;
        let Some((note, Ok(pid))) = line.split_once(' ').map(|(a, b)| (a, b.parse::<u32>())) else {
            continue;
        };
        match note {
            "Started" => groups.insert(pid),
            "Ended" => groups.remove(&pid),
            "Joined" => ranks.insert(pid),
            _ => ranks.remove(&pid),
        };
    }
    groups.iter().for_each(|&pid| sys::signal(pid, SIGKILL));
    // A process that is still dying could make a file after the sweep.
    let deadline = Instant::now() + Duration::from_millis(500);
    while groups.iter().any(|&pid| sys::exists(pid)) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    let removed = directory.map_or(Ok(()), fs::remove_dir_all);
    if !ranks.is_empty() && Path::new(SHARED_MEMORY).is_dir() {
        sweep(&ranks)?;
    }
    removed
}

/// Removes the files of libfabric's `shm` provider, which it names `PID:UID:ENDPOINT`.
fn sweep(ranks: &HashSet<u32>) -> io::Result<()> {
    for entry in fs::read_dir(SHARED_MEMORY)? {
        let entry = entry?;
        let name = entry.file_name();
        let numbers: Result<Vec<u32>, _> =
            name.to_string_lossy().split(':').map(str::parse).collect();
        if matches!(numbers.as_deref(), Ok([pid, _, _]) if ranks.contains(pid))
            && entry.metadata().is_ok_and(|file| file.uid() == sys::user())
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
