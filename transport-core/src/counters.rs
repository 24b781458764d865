//! Counts of what a rank has done.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What this rank has done since its world started, on all teams and threads.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters { $($(#[$doc])* pub $name: u64,)* }

        #[derive(Default)]
        pub(crate) struct Tally { $(pub(crate) $name: AtomicU64,)* }

        impl Tally {
            pub(crate) fn read(&self) -> Counters {
                Counters { $($name: self.$name.load(Relaxed),)* }
            }
        }
    };
}

counters! {
    /// Put calls of any shape.
    puts,
    /// Get calls of any shape.
    gets,
    /// Cells that direct atomics were applied to.
    atomics,
    /// Bytes that puts wrote.
    bytes_put,
    /// Bytes that gets read.
    bytes_got,
    /// Flushes and fences, including those inside barriers.
    flushes,
    /// Collective calls, including those that make regions and teams.
    collectives,
    /// Messages handed to the backend, for any purpose.
    messages,
    /// The bytes of those messages, with their headers.
    message_bytes,
    /// Aggregation buffers sent.
    buffer_flushes,
}
