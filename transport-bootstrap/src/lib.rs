//! How the ranks of a job start and find each other.
//!
//! Each source of ranks is a [`Bootstrap`](transport_core::backend::Bootstrap):
//!
//! - [`Launcher`]: whatever started this process, over PMI-1 or PMIx, or a job of one rank;
//! - [`Threads`]: threads of this process;
//! - [`Hosted`]: the ranks of a host runtime that lends its allgather.
//!
//! The feature `launch` adds the other end: the launcher behind `transport run`.

mod connection;
mod detect;
mod exchange;
mod hosted;
#[cfg(feature = "launch")]
pub mod launch;
mod pmi;
#[cfg(feature = "pmix")]
mod pmix;
mod reconnect;
pub mod report;
mod store;
mod sys;
mod threads;
mod timed;
mod worlds;

pub use detect::Launcher;
pub use hosted::Hosted;
pub use store::KeyValueStore;
pub use threads::Threads;
pub use timed::TimedBootstrap;
pub use worlds::sole_world;

/// The variables that this crate reads.
pub const SETTINGS: &[&str] = &[detect::OWN_LAUNCHER];

/// The most that one rank may give to an allgather. It bounds what a bad length can allocate.
const MAX_PART: usize = 16 << 20;

/// Only a barrier waits for other ranks. Any other request is answered at once or never.
const ANSWER_WITHIN: std::time::Duration = std::time::Duration::from_secs(300);

/// How long a wait sleeps between calls to `progress`. An answer wakes it at once.
const TICK: std::time::Duration = std::time::Duration::from_millis(1);
