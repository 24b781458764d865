//! The pushing side: buffers that one thread fills without a lock.

mod answers;
mod fetcher;
mod lanes;
mod pusher;
mod records;

pub(crate) use answers::Answers;
pub use fetcher::{Fetcher, Reader};
pub(crate) use lanes::{Lanes, Role};
pub use pusher::Pusher;
pub(crate) use pusher::Shortcut;
pub(crate) use records::{Bounds, Records};
