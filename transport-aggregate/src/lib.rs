//! Aggregation. Programs use it as `transport::aggregate`.
//!
//! Pushers fill buffers of their own without a lock (`push`). Full buffers go to a state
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

/// For `transport-pgas` alone. `transport` does not export this.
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
