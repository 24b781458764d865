//! The backend contract and the safe API of transport.
//!
//! Programs depend on the `transport` crate, which re-exports this one and starts a [`World`] on
//! the backend that the user chooses. There are two levels here:
//!
//! - [`backend`] is the contract: small, `unsafe` and non-blocking. A backend implements what its
//!   library does well and declines the rest.
//! - Everything else is the safe layer, written once. It checks ranks, bounds and alignment, splits
//!   long transfers, and does over messages whatever a backend has declined.
//!
//! [`extend`] is for libraries that add a protocol of their own, as aggregation does.

pub mod backend;
pub mod census;
mod cgroup;
mod collective;
mod combine;
mod counters;
mod engine;
pub mod environment;
mod error;
pub mod extend;
mod face;
mod free_list;
pub mod limits;
mod memory;
mod number;
mod op;
mod operator;
mod outcome;
pub mod pages;
pub mod rank_table;
pub mod rdma;
pub mod record;
mod region;
mod request;
pub mod runtime;
mod settings;
mod sys;
mod team;
mod transfer;
mod value;
mod wire;
mod world;

pub use bytemuck::{self, Pod, Zeroable};
pub use counters::Counters;
pub use engine::{SETTINGS, check_settings, sleeps};
pub use error::{Error, Result};
pub use face::OneSided;
pub use number::Number;
pub use op::{AtomicOp, Ops, ReduceOp, Scalar};
pub use operator::{
    Add, And, Bytewise, LogicalAnd, LogicalOr, LogicalXor, Max, Min, Or, Product, Reduction, Sum,
    Xor,
};
pub use region::{Atomics, Context, ContextOptions, Element, Exclusive, Key, Nbi, Region, phase};
pub use request::Request;
pub use settings::Settings;
pub use team::{Message, Team};
pub use transfer::Stride;
pub use value::Value;
pub use world::World;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
