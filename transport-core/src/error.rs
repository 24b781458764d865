//! The one error type of every crate in the family.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use crate::{
    backend::lock,
    op::{AtomicOp, Ops},
    record::At,
};

/// The call site of each timeout, by the address of its own copy of the call's name. Programs make
/// and match [`Error::Timeout`] by its fields, so it cannot have one more.
static TIMEOUT_SITES: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// After an error for which [`is_fatal`](Self::is_fatal) holds, every later call on that world
/// fails at once with the same error. After any other, the job can go on.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rank that the team does not have.
    #[error("rank {rank} is out of range: the team has {size} ranks")]
    RankOutOfRange {
        /// The rank that was asked for.
        rank: usize,
        /// How many ranks the team has.
        size: usize,
    },
    /// Elements beyond the end of a rank's part of a region.
    #[error("{count} element(s) at index {index} are out of bounds: rank {rank} holds {len}")]
    OutOfBounds {
        /// The rank whose memory was addressed.
        rank: usize,
        /// The first element.
        index: usize,
        /// How many elements.
        count: usize,
        /// How many elements that rank holds.
        len: usize,
    },
    /// An atomic operation that the domain was not made for.
    #[error("the atomic operation {op} is not among those declared: {declared}")]
    Undeclared {
        /// The operation that was asked for.
        op: AtomicOp,
        /// The operations that the domain was made for.
        declared: Ops,
    },
    /// Any other bad argument or misuse.
    #[error("{0}")]
    Invalid(String),
    /// A bad value in a setting.
    #[error("{name}={value:?} is not valid: expected {expected}")]
    Setting {
        /// The variable's name.
        name: String,
        /// What it held.
        value: String,
        /// The valid values.
        expected: String,
    },
    /// A backend, provider or launcher that this build or machine does not have.
    #[error("{0}")]
    Unavailable(String),
    /// A region or world that can no longer be used.
    #[error("{0}")]
    Closed(String),
    /// The ranks made different collective calls, and noticed before any data moved.
    #[error("{0}")]
    Mismatch(String),
    /// A rank cannot provide its part of a region.
    #[error("rank {rank} cannot provide a region of {bytes} bytes: {reason}")]
    TooLarge {
        /// The rank that cannot.
        rank: usize,
        /// What it asked for.
        bytes: u128,
        /// The limit that it met.
        reason: String,
    },
    /// Another rank refused its part of this call.
    #[error("on rank {rank}: {reason}")]
    Remote {
        /// The rank that refused.
        rank: usize,
        /// Its own error.
        reason: String,
    },
    /// A rank has died, failed, or can no longer be reached. Fatal.
    #[error("rank {rank} {reason}")]
    PeerFailed {
        /// Its rank in the world.
        rank: usize,
        /// What happened to it, as the rest of a sentence.
        reason: String,
    },
    /// A wait outlasted `TRANSPORT_TIMEOUT`. Fatal.
    #[error(
        "{call} timed out after {:.1} s waiting for {}{}",
        waited.as_secs_f64(),
        Awaited(*peer),
        At(lock(&TIMEOUT_SITES).get(&call.as_ptr().addr()).cloned())
    )]
    Timeout {
        /// The call that waited.
        call: &'static str,
        /// The world rank that it waited for, where that is known.
        peer: Option<usize>,
        /// How long it waited.
        waited: Duration,
    },
    /// A call into a network library or the operating system failed. Fatal, unless it came from
    /// making a region or a team.
    #[error("{call} failed: {reason}")]
    Library {
        /// The function that failed.
        call: &'static str,
        /// What it reported.
        reason: String,
    },
    /// A peer or launcher sent what the protocol forbids, or the ranks fell out of step. Fatal.
    #[error("{0}")]
    Protocol(String),
    /// The program's own error, from [`Error::other`].
    #[error(transparent)]
    Other(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps the program's own error or message, so that one `Result` can carry both kinds.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(Arc::from(error.into()))
    }

    /// An [`Error::Library`] for the function `call`.
    pub fn library(call: &'static str, reason: impl fmt::Display) -> Self {
        Self::Library { call, reason: reason.to_string() }
    }

    /// A world times out once, so little is leaked.
    pub(crate) fn timeout(
        mut call: &'static str,
        site: Option<String>,
        peer: Option<usize>,
        waited: Duration,
    ) -> Self {
        if let Some(site) = site.filter(|_| !call.is_empty()) {
            call = call.to_owned().leak();
            lock(&TIMEOUT_SITES).insert(call.as_ptr().addr(), site);
        }
        Self::Timeout { call, peer, waited }
    }

    /// Whether this error ends communication in the world that it came from.
    pub fn is_fatal(&self) -> bool {
        matches!(
            self,
            Self::PeerFailed { .. }
                | Self::Timeout { .. }
                | Self::Library { .. }
                | Self::Protocol(_)
        )
    }
}

/// The message, since this is what `main` prints for an error that it returns.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}

/// Names whom a call waits for.
pub(crate) struct Awaited(pub(crate) Option<usize>);

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(rank) => write!(f, "rank {rank}"),
            None => f.write_str("other ranks"),
        }
    }
}
