//! What the backends that drive adapters share: finding and choosing devices, pinning, and tables.

mod adapters;
mod endpoints;
mod pinning;
mod selection;

pub use adapters::{Adapter, adapters, is_any_in_use, subnet};
pub use endpoints::{PerEndpoint, RankMap};
pub use pinning::{PinBudget, Registrations, Unregistered, is_writable};
pub use selection::{Candidate, negotiate, probe_timeout};

/// The devices that a backend may use between nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Devices {
    /// The best that works.
    #[default]
    Any,
    /// No sockets, because another backend's adapters are still to be tried.
    Adapters,
    /// No adapters, because they have been tried.
    Sockets,
}
