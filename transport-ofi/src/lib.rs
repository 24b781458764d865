//! The libfabric backend of transport.
//!
//! Each rank opens one reliable datagram endpoint with one completion queue. Messages, puts, gets
//! and atomics are libfabric's own; collectives are left to the safe layer, because few providers
//! have them.
//!
//! - Every write asks for `FI_DELIVERY_COMPLETE`, so a flush sends nothing and only waits. A put
//!   and its flush cost one round trip.
//! - Small operations travel through buffers of ours, which are registered once where the provider
//!   wants that. So a put is done at once, and a caller can give up on a get.
//! - Providers advertise what they cannot do. So each is tried at start-up, on this rank and with
//!   a neighbour, and only what gave the right answer on every rank is used.
//! - One lock serialises the library, which is asked for no locking of its own. A context may have
//!   a further endpoint, with another lock.

mod atomic;
mod buffers;
mod capabilities;
mod connect;
mod dedicated;
mod endpoint;
mod info;
mod library;
mod load;
mod messages;
mod modes;
mod options;
mod peers;
mod probe;
mod queues;
mod registry;
mod rma;
mod select;
mod signals;
mod slots;
mod status;
mod window;

pub use options::{SETTINGS, check_settings};
use transport_core::{
    Result,
    backend::{Startup, Transport},
    rdma::Devices,
};

/// Starts libfabric on `provider`, such as `tcp` or `verbs`, or else on the best one that works
/// on `devices`.
///
/// Collective: it fails on all ranks or on none.
pub fn start(
    startup: &Startup,
    provider: Option<&str>,
    devices: Devices,
) -> Result<Box<dyn Transport>> {
    let _span = tracing::debug_span!("libfabric", rank = startup.rank).entered();
    Ok(Box::new(connect::connect(startup, provider, devices)?))
}
