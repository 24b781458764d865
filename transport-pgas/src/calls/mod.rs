//! Remote calls.
//!
//! All objects of a team share one `runtime`, on one stream of aggregated messages. A message is a
//! `payload` and an `envelope`. Any wait passes what has arrived to `dispatch`, which runs handlers
//! and gives replies to the calls that are `pending`.

mod call;
mod dispatch;
mod envelope;
mod finish;
mod handler;
mod object;
mod payload;
mod pending;
mod runtime;
mod state;

pub use call::Call;
pub(crate) use finish::{IdleWork, finish, free_dropped};
pub use handler::Handler;
pub use object::Object;
pub(crate) use object::Traffic;
pub use payload::{Argument, Payload, Plain, PlainVec};
