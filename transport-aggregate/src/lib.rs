//! Aggregation: write the plain loop of tiny remote updates, and get the strategy that suits the
//! network.
//!
//! - [`Aggregate`] opens a phase on a region: atomic updates and assignments ([`Phase`]), reads
//!   ([`Gather`]), or a closure of your own at the owner ([`Apply`]).
//! - [`Exchange`] carries items of any plain type between all ranks.
//! - [`Layout`] maps a global index to its owner.
//! - [`Options`], the [`SETTINGS`] and a [`Profile`] override the [`Choice`] that is made otherwise.
//!
//! ```
//! use transport_aggregate::Aggregate;
//! use transport_core::{Add, Atomics, Result};
//!
//! fn count(counts: &mut Atomics<u64>, keys: &[(usize, usize)]) -> Result<()> {
//!     let phase = counts.aggregate(Add)?;
//!     let mut updates = phase.pusher();
//!     for &(rank, index) in keys {
//!         updates.push(rank, index, 1)?;
//!     }
//!     drop(updates);
//!     phase.finish()
//! }
//! ```
//!
//! Inside, pushers fill buffers of their own without a lock (`push`). Full buffers go to a state
//! machine that routes them, bounds them by credits and detects the end of a round, and that reads
//! no socket or clock (`protocol`). An `aggregator` ties it to a channel of the team. What arrives
//! is applied by any wait (`owner`), or kept for the user's closure (`rx_buffer`, `receiver`).

mod aggregator;
mod choice;
mod exchange;
mod handler;
mod layout;
mod owner;
mod phase;
mod protocol;
mod push;
mod receiver;
mod rx_buffer;
mod slices;
mod stream;

pub use choice::{
    Choice, Kind, Mode, Options, Profile, SETTINGS, Strategy, Tuned, check_settings, choices,
};
pub use exchange::{Exchange, Outbox, Round};
pub use layout::Layout;
pub use phase::{Aggregate, Apply, Array, Gather, Opener, Phase};
pub use push::{Fetcher, Pusher, Reader};

/// For `transport-pgas` alone. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        owner::Lender,
        phase::Private,
        slices::{Slices, as_items},
        stream::{Server, Stream, Writer},
    };
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
