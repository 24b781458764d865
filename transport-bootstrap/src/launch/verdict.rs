//! Why a job failed.

use std::{fmt, os::unix::process::ExitStatusExt, process::ExitStatus};

use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV};

/// The first thing that went wrong in a job, such as "rank 1 was killed by SIGKILL".
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub(super) kind: Kind,
    pub(super) rank: Option<usize>,
    status: i32,
    text: String,
}

/// Of failures that are noticed together, the kind listed first is the likeliest cause.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Interrupted,
    /// By a signal from outside.
    Killed,
    /// By a signal for a bad instruction or address.
    Faulted,
    /// By a signal that a process raises when it gives up, perhaps on a dead peer.
    Raised,
    Exited,
    /// Its process has gone, and the script around that has yet to say how.
    Vanished,
    /// It has asked us to end the job, and so was still alive.
    Aborted,
    /// It had only another rank's failure to report.
    Followed,
    Mpiexec,
    Lost,
}

impl Kind {
    pub(super) fn is_signal(self) -> bool {
        (Self::Killed..=Self::Raised).contains(&self)
    }

    /// Whether a survivor may end like this.
    pub(super) fn may_follow_a_death(self) -> bool {
        (Self::Faulted..=Self::Followed).contains(&self)
    }
}

impl Failure {
    pub(super) fn new(kind: Kind, status: i32, text: String) -> Self {
        Self { kind, rank: None, status, text }
    }

    /// How `who` failed, if it did.
    pub(super) fn of(who: impl fmt::Display, status: ExitStatus) -> Option<Self> {
        if let Some(signal) = status.signal() {
            let text = format!("{who} was killed by {}", signal_name(signal));
            let kind = match signal {
                SIGSEGV | SIGBUS | SIGILL | SIGFPE => Kind::Faulted,
                SIGABRT | SIGPIPE => Kind::Raised,
                _ => Kind::Killed,
            };
            return Some(Self::new(kind, 128 + signal, text));
        }
        let code = status.code().filter(|&code| code != 0)?;
        Some(Self::new(Kind::Exited, code, format!("{who} exited with status {code}")))
    }

    pub(super) fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub(super) fn of_rank(self, rank: usize) -> Self {
        Self { rank: Some(rank), ..self }
    }

    pub(super) fn interrupted(signal: i32) -> Self {
        let text = format!("the job was interrupted by {}", signal_name(signal));
        Self::new(Kind::Interrupted, 128 + signal, text)
    }

    /// The status to exit with: the rank's own, or 128 plus its signal. Never 0.
    pub fn status(&self) -> u8 {
        // A shell keeps the low byte, and a failure must not come out as 0.
        (self.status as u8).max(1)
    }

    /// Whether a rank has asked to end the job with status 0, which OpenSHMEM takes for success.
    pub fn is_abort_with_zero(&self) -> bool {
        (self.kind, self.status) == (Kind::Aborted, 0)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), str::to_owned)
}
