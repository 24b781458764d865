//! What follows a message's payload. At the end, it leaves a long payload aligned.

use transport_core::{Error, Result};

/// How many handlers a team can have at a time.
pub(super) const MAX_HANDLERS: usize = 1 << 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Envelope {
    Send {
        handler: u16,
    },
    /// `slot` names the call at its source.
    Call {
        handler: u16,
        slot: u32,
    },
    Reply {
        slot: u32,
    },
    /// The payload is the reason, as text.
    Failure {
        slot: u32,
    },
}

impl Envelope {
    /// Passes its bytes to `send`: any slot, and then two bits of kind above the handler.
    #[inline(always)]
    pub(super) fn encode<R>(self, send: impl FnOnce(&[u8]) -> R) -> R {
        let (word, slot) = match self {
            Self::Send { handler } => return send(&handler.to_ne_bytes()),
            Self::Call { handler, slot } => (1 << 14 | handler, slot),
            Self::Reply { slot } => (2 << 14, slot),
            Self::Failure { slot } => (3 << 14, slot),
        };
        let ([a, b, c, d], [e, f]) = (slot.to_ne_bytes(), word.to_ne_bytes());
        send(&[a, b, c, d, e, f])
    }

    /// The envelope and the payload of `message`.
    #[inline(always)]
    pub(super) fn open(message: &[u8]) -> Result<(Self, &[u8])> {
        let (rest, &word) = message.split_last_chunk().ok_or_else(too_short)?;
        let word = u16::from_ne_bytes(word);
        if word >> 14 == 0 {
            return Ok((Self::Send { handler: word }, rest));
        }
        let (payload, &slot) = rest.split_last_chunk().ok_or_else(too_short)?;
        let slot = u32::from_ne_bytes(slot);
        let envelope = match word >> 14 {
            1 => Self::Call { handler: word ^ 1 << 14, slot },
            2 => Self::Reply { slot },
            _ => Self::Failure { slot },
        };
        Ok((envelope, payload))
    }

    /// Where a send or a call from `source` is to be answered.
    #[inline(always)]
    pub(super) fn origin(self, source: usize) -> Option<Origin> {
        match self {
            Self::Send { handler } => Some(Origin { source, handler, slot: None }),
            Self::Call { handler, slot } => Some(Origin { source, handler, slot: Some(slot) }),
            Self::Reply { .. } | Self::Failure { .. } => None,
        }
    }
}

/// Who has sent to or called which handler.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Origin {
    pub(super) source: usize,
    pub(super) handler: u16,
    /// `None` for a send.
    pub(super) slot: Option<u32>,
}

#[cold]
fn too_short() -> Error {
    Error::Protocol("a remote call has arrived without its envelope".into())
}
