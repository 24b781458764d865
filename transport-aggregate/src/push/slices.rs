//! Sending slices. Short ones join a run, and one that is longer than a buffer goes in pieces.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use transport_core::Result;

use super::SendBuffers;
use crate::protocol::{Format, Label, Plan, Tag};

/// A whole slice, or a piece of one.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    format: Format,
    /// What the pieces of one slice have in common.
    number: Option<[u8; 8]>,
    bytes: [&'a [u8]; 2],
}

/// The parts of the slice that is `body` and then a few bytes of `trailer`.
pub(crate) fn cut<'a>(
    [body, trailer]: [&'a [u8]; 2],
    plan: &Plan,
    numbers: &AtomicU64,
) -> impl Iterator<Item = Part<'a>> + use<'a> {
    let (len, longest) = (body.len() + trailer.len(), plan.bytes - Label::SIZE - Label::TOKEN);
    let number = (len > longest).then(|| numbers.fetch_add(1, Relaxed).to_ne_bytes());
    let is_short = len <= u16::MAX.into() && Tag::SIZE + Format::LENGTH + len <= longest;
    let (last, piece) = match number {
        Some(number) => (Format::LastPiece, longest - number.len() - trailer.len()),
        None => (if is_short { Format::Slices } else { Format::Items }, longest),
    };
    let (first, rest) = body.split_at(body.len().saturating_sub(1) / piece * piece);
    let pieces = first.chunks(piece).map(|piece| (Format::Piece, [piece, &[]]));
    pieces.chain([(last, [rest, trailer])]).map(move |(format, bytes)| Part {
        format,
        number,
        bytes,
    })
}

impl<X> SendBuffers<'_, X> {
    /// Adds a slice to an open run, if it fits.
    #[inline(always)]
    pub(crate) fn join_slice(&mut self, rank: usize, [body, trailer]: [&[u8]; 2]) -> bool {
        let Ok(len) = u16::try_from(body.len() + trailer.len()).map(u16::to_le_bytes) else {
            return false;
        };
        if self.is_one_hop {
            let buffer = self.all.get_mut(rank);
            buffer.is_some_and(|buffer| buffer.bytes.try_push_slice([&[], &len, body, trailer]))
        } else {
            let (buffer, tag) = (self.towards(rank), Tag::new(rank).to_bytes());
            buffer.is_some_and(|buffer| buffer.bytes.try_push_slice([&tag, &len, body, trailer]))
        }
    }

    /// Adds a part by whatever means. False if that would take waiting, unless it is to `force`.
    pub(crate) fn write_part(&mut self, rank: usize, part: Part<'_>, force: bool) -> Result<bool> {
        let Part { format, number, bytes: [body, trailer] } = part;
        let (number, len) = (number.as_slice().as_flattened(), body.len() + trailer.len());
        let head = if format == Format::Slices { Tag::SIZE + Format::LENGTH } else { number.len() };
        let Some(digit) = self.reserve(rank, head + len, force)? else { return Ok(false) };
        if format == Format::Slices {
            self.open_run(digit, format, &[], (Format::LENGTH + len, usize::MAX));
            return Ok(self.join_slice(rank, [body, trailer]));
        }
        self.add(digit, rank, format, [number, body, trailer]);
        Ok(true)
    }
}
