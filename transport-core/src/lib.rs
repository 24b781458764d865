//! The backend contract and the safe API of transport.

pub mod backend;
mod error;
mod op;
mod outcome;
mod settings;
mod sys;

pub use error::{Error, Result};
pub use op::{AtomicOp, Ops, Scalar};
pub use settings::Settings;
