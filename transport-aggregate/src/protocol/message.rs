//! What travels: a message is a [`Header`] and a body, and a body of data is a run of segments.

use bytemuck::{CheckedBitPattern, NoUninit};
use transport_core::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub(crate) enum MessageKind {
    /// Segments, which use up one credit.
    Data,
    /// Nothing but the header's credits.
    Credit,
    /// Counts on their way to a root, or from one root to the other.
    Report,
    /// The total, which has not ended the round.
    Again,
    /// The total, which has.
    Ended,
    /// Why the sender has given up, as text.
    Abandon,
    /// The sender has closed its end after the rounds that have ended.
    Left,
    /// A member, and as text the error with which its closure has failed the round.
    Failed,
    /// Items of the round have moved somewhere.
    Alive,
}

#[derive(Debug, Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) kind: MessageKind,
    pub(crate) stage: u8,
    /// Returned for the opposite direction of the same stage.
    pub(crate) credits: u16,
    pub(crate) round: u32,
}

impl Header {
    pub(crate) const SIZE: usize = size_of::<Self>();

    pub(crate) fn control(kind: MessageKind) -> Self {
        Self { kind, stage: 0, credits: 0, round: 0 }
    }
}

/// A message that has arrived.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) from: usize,
    pub(crate) header: Header,
    pub(crate) body: &'a [u8],
}

impl<'a> Message<'a> {
    pub(crate) fn parse(from: usize, bytes: &'a [u8]) -> Option<Self> {
        let (header, body) = bytes.split_at_checked(Header::SIZE)?;
        Some(Self { from, header: bytemuck::checked::try_pod_read_unaligned(header).ok()?, body })
    }
}

/// What a segment's payload holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub(crate) enum Format {
    /// Whole items of an exchange.
    Items,
    /// Short slices, each after its length as a little-endian `u16`.
    Slices,
    /// A slice's number, and a piece of it that more will follow.
    Piece,
    /// The same for its last piece.
    LastPiece,
    /// One operand, and the 32-bit indices that it applies to.
    Uniform,
    /// Pairs of a 32-bit index and an operand.
    Pairs,
    /// Pairs of a 64-bit index and an operand.
    Wide,
    /// The values that a fetching segment asked for.
    Answer,
    /// The 64-bit indices of cells that the source has changed directly.
    Notice,
}

impl Format {
    /// The bytes of each length in [`Slices`](Self::Slices).
    pub(crate) const LENGTH: usize = 2;

    /// Whether its tags stay to the last hop, to tell a closure the source.
    pub(crate) fn keeps_tags(self) -> bool {
        matches!(self, Self::Items | Self::Slices)
    }
}

/// Where a segment comes from and goes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) source: usize,
    pub(crate) target: usize,
    pub(crate) format: Format,
    /// Whether the payload starts with a token, which an answer repeats.
    pub(crate) has_token: bool,
    /// Whether each record starts with a [`Tag`](super::Tag). The segment then goes one hop only.
    pub(crate) is_tagged: bool,
}

impl Label {
    pub(crate) const SIZE: usize = 12;
    pub(crate) const TOKEN: usize = 8;
    pub(crate) const MAX_PAYLOAD: usize = (1 << 23) - 1;

    #[inline]
    pub(crate) fn encode(self, payload: usize) -> [u8; Self::SIZE] {
        let flags = u32::from(self.is_tagged) << 1 | u32::from(self.has_token);
        let rest = (self.format as u32) << 25 | flags << 23 | payload as u32;
        bytemuck::cast([self.source as u32, self.target as u32, rest])
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Segment<'a> {
    pub(crate) label: Label,
    pub(crate) payload: &'a [u8],
}

impl<'a> Segment<'a> {
    /// Takes the first segment off `body`.
    #[inline]
    pub(crate) fn take(body: &mut &'a [u8]) -> Result<Self> {
        let parse = || {
            let (label, rest) = body.split_first_chunk::<{ Label::SIZE }>()?;
            let [source, target, packed]: [u32; 3] = bytemuck::cast(*label);
            let label = Label {
                source: source as usize,
                target: target as usize,
                format: bytemuck::checked::try_cast((packed >> 25) as u8).ok()?,
                has_token: packed >> 23 & 1 != 0,
                is_tagged: packed >> 24 & 1 != 0,
            };
            let (payload, rest) = rest.split_at_checked(packed as usize & Label::MAX_PAYLOAD)?;
            Some((Self { label, payload }, rest))
        };
        let (segment, rest) = parse().ok_or_else(|| malformed("a segment"))?;
        *body = rest;
        Ok(segment)
    }

    /// The token, if there is one, and the rest of the payload.
    #[inline]
    pub(crate) fn split_token(self) -> Result<(Option<u64>, &'a [u8])> {
        if !self.label.has_token {
            return Ok((None, self.payload));
        }
        let (token, rest) = self.payload.split_first_chunk().ok_or_else(|| malformed("a token"))?;
        Ok((Some(u64::from_ne_bytes(*token)), rest))
    }
}

#[cold]
pub(crate) fn malformed(what: impl std::fmt::Display) -> Error {
    Error::Protocol(format!("aggregation received {what} that its protocol forbids"))
}
