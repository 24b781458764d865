//! The contract between the safe layer and a backend.
//!
//! A backend must provide messages ([`Transport`]). It may add memory that peers reach without
//! this rank's help ([`Window`]) and collectives of its own ([`Group`]). The safe layer does over
//! messages whatever a backend declines, so a backend offers only what its library does well and
//! does right.
//!
//! The safe layer has checked every rank, bound and alignment, keeps to the limits in
//! [`Capabilities`], and never posts an empty operation. No method waits for a peer unless its
//! documentation allows it. Any thread may call any method at any time, so a backend serialises
//! inside where its library needs that. Once a window is closed or the backend finalized, calls on
//! it must fail, not misbehave: another thread may have raced with the shutdown.
//!
//! Ranks are world ranks. A *member* is a position in a team.
//!
//! New methods will have defaults, and new variants are ones that a backend may decline.

mod capabilities;
pub(crate) mod cpu;
mod directory;
mod group;
mod startup;
mod transport;
mod window;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use capabilities::{AtomicCost, Capabilities, Scope, Site};
pub use cpu::{copy, execute_atomic};
pub use directory::Directory;
pub use group::{Collective, Combine, Group, Step, Support};
pub use startup::{Bootstrap, Merge, Startup};
pub use transport::{Members, Transport, Wakeup, Work};
pub use window::{Atomic, Auditor, Exposure, Place, Posted, Reach, Storage, Ticket, Window};

pub use crate::op::{AtomicOp, Builtin, ReduceOp, Scalar};

/// Tells the user something that must not be missed: through `tracing` if the host listens there,
/// else on standard error.
pub fn warn(message: impl std::fmt::Display) {
    if tracing::enabled!(tracing::Level::WARN) {
        tracing::warn!("{message}");
    } else {
        say(format_args!("warning: {message}"));
    }
}

/// Prints one line in one write, so that the lines of several ranks do not mix.
pub(crate) fn say(message: impl std::fmt::Display) {
    use std::io::Write;
    // With standard error closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(format!("transport: {message}\n").as_bytes());
}

/// Locks `mutex` even if a thread panicked while holding it, so that the rank can still report
/// the failure and shut down.
#[inline]
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
