//! The pushing side: buffers that one thread fills without a lock.

mod answers;
mod buffers;
mod fetcher;
mod pusher;
mod records;
mod slices;

pub(crate) use answers::Answers;
pub(crate) use buffers::{Role, SendBuffers};
pub use fetcher::{Fetcher, Reader};
pub(crate) use pusher::DirectOp;
pub use pusher::Pusher;
pub(crate) use records::{AHEAD, Bounds, Records};
pub(crate) use slices::{Part, cut};
