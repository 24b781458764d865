//! The shared-memory backend of transport, and its composition with a network.
//!
//! - Each rank has one nameless file, which the others get at the start. A part of a region is a
//!   segment of it that every member maps. The safe layer then loads and stores by itself, so this
//!   crate has no put, get or atomic.
//! - Each rank has one receive ring for all senders, so memory does not grow with the square of the ranks
//!   and an idle poll reads one cache line.
//! - Collectives go through memory of their own, and small payloads share the flag's cache line.
//! - A rank that sleeps sets a flag, and a peer that finds it set sends to the rank's socket.
//! - Ranks watch each other, so a death is noticed without a launcher.

mod backend;
mod compose;
mod file;
mod group;
mod node;
mod peers;
mod queue;
mod rx_ring;
mod segment;
#[cfg(all(test, loom))]
#[path = "../../transport-core/src/engine/sleepers.rs"]
#[allow(dead_code)]
mod sleepers;
mod start;
mod sync_segment;
mod sys;
mod tree;
mod wake;
mod watch;
mod window;

use transport_core::{
    Error, Result,
    backend::{Startup, Transport},
};

/// Starts shared memory among ranks that are all on one node. Collective.
pub fn start(startup: &Startup) -> Result<Box<dyn Transport>> {
    if let Some(rank) = startup.nodes.iter().position(|&node| node != startup.nodes[0]) {
        return Err(Error::Unavailable(format!(
            "the backend shm needs one node, but ranks 0 and {rank} are on different ones: use \
             shm+ofi, shm+ucx or shm+mpi"
        )));
    }
    Ok(Box::new(backend::Shm::start(startup)?))
}

/// Uses shared memory within each node and `network` between nodes. Collective.
pub fn compose(startup: &Startup, network: Box<dyn Transport>) -> Result<Box<dyn Transport>> {
    Ok(Box::new(compose::Composed::new(backend::Shm::start(startup)?, network, startup)))
}
