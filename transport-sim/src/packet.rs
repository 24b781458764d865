//! What travels between ranks.

use transport_core::backend::{AtomicOp, Scalar};

/// Names a segment, an operation or a ticket. Later ones are larger, and none is used twice.
pub(crate) type Id = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Put,
    Get,
    Atomic { scalar: Scalar, op: AtomicOp, fetches: bool },
}

impl Action {
    /// Whether a flush completes it, as it has no result to wait for.
    pub(crate) fn is_write(self) -> bool {
        matches!(self, Self::Put | Self::Atomic { fetches: false, .. })
    }
}

/// An operation on `len` bytes of a segment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Access {
    pub(crate) action: Action,
    pub(crate) segment: Id,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

pub(crate) struct Packet {
    pub(crate) id: Id,
    pub(crate) origin: usize,
    pub(crate) target: usize,
    /// None for a message.
    pub(crate) access: Option<Access>,
    /// The message, data or operands on the way there, and the result on the way back.
    pub(crate) bytes: Vec<u8>,
}

impl Packet {
    /// How many cells it updates or reads atomically.
    pub(crate) fn cells(&self) -> usize {
        match self.access {
            Some(Access { action: Action::Atomic { scalar, .. }, len, .. }) => len / scalar.size(),
            _ => 0,
        }
    }
}
