//! Receiving slices.

use std::collections::HashMap;

use transport_core::Result;

use crate::{
    aggregator::Aggregator,
    protocol::{Format, Router, Segment, Tag, malformed},
    receiver::ClockSampler,
};

/// The pieces so far of long slices, by their source and number.
#[derive(Default)]
pub(crate) struct Pieces(HashMap<(usize, [u8; 8]), Vec<u8>>);

impl Pieces {
    /// Adds a piece, and returns the slice that it completes.
    pub(crate) fn add(
        &mut self,
        Segment { label, payload }: Segment<'_>,
    ) -> Result<Option<Vec<u8>>> {
        let (Format::Piece | Format::LastPiece, Some((number, piece))) =
            (label.format, payload.split_first_chunk())
        else {
            return Err(malformed("a segment"));
        };
        let key = (label.source, *number);
        self.0.entry(key).or_default().extend_from_slice(piece);
        Ok(if label.format == Format::LastPiece { self.0.remove(&key) } else { None })
    }
}

/// A cursor over slices that have arrived together.
pub struct Slices<'a> {
    records: &'a [u8],
    /// The bytes before each slice. With none, there is only one.
    head: usize,
    /// The source, or the relay if there are tags.
    from: usize,
    aggregator: &'a Aggregator,
}

impl<'a> Slices<'a> {
    /// Those of a segment of [`Format::Slices`].
    pub(crate) fn run(aggregator: &'a Aggregator, Segment { label, payload }: Segment<'a>) -> Self {
        let head = usize::from(label.is_tagged) * Tag::SIZE + Format::LENGTH;
        Self { records: payload, head, from: label.source, aggregator }
    }

    pub(crate) fn one(aggregator: &'a Aggregator, source: usize, bytes: &'a [u8]) -> Self {
        Self { records: bytes, head: 0, from: source, aggregator }
    }

    /// Passes each slice and its source to `take` for as long as that says true. The cursor stays
    /// at the one for which it says false, fails or panics.
    #[inline(always)]
    pub fn visit(&mut self, mut take: impl FnMut(usize, &'a [u8]) -> Result<bool>) -> Result<()> {
        let (mut rest, head) = (self.records, self.head);
        let word = |bytes: &[u8]| bytes.first_chunk().map(|word| u64::from_le_bytes(*word));
        let (mask, mut clock) = ((1 << (8 * head)) - 1, ClockSampler::default());
        while !rest.is_empty() {
            let ((source, stride), first) = (self.parse(rest)?, word(rest).unwrap_or(0));
            // While the heads are alike, finding the next slice does not wait for a load.
            loop {
                let Some((record, after)) = rest.split_at_checked(stride) else {
                    return Err(malformed("part of a slice"));
                };
                if !take(source, &record[head..])? {
                    return Ok(());
                }
                (rest, self.records) = (after, after);
                // A buffer holds many, and other ranks must not take their time for a stall.
                if clock.is_slow(self.aggregator.team()) {
                    self.aggregator.drive(Router::note_receive)?;
                }
                if word(rest).is_none_or(|next| (next ^ first) & mask != 0) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The slice at the cursor and its source. The cursor passes it if it is to `advance`.
    pub fn front(&mut self, mut advance: bool) -> Result<Option<(usize, &'a [u8])>> {
        let mut front = None;
        self.visit(|source, bytes| {
            front.get_or_insert((source, bytes));
            Ok(std::mem::take(&mut advance))
        })?;
        Ok(front)
    }

    /// The source and the length of the record that `records` starts with.
    #[inline(always)]
    fn parse(&self, records: &[u8]) -> Result<(usize, usize)> {
        let stride = |len| self.head + usize::from(u16::from_le_bytes(len));
        match records.get(..self.head) {
            Some([]) => Ok((self.from, records.len())),
            Some(&[low, high]) => Ok((self.from, stride([low, high]))),
            Some(&[.., low, high]) => {
                let (grid, me) = (&self.aggregator.plan.grid, self.aggregator.team().rank());
                let source = grid.source(Tag::read(records), self.from, me);
                Ok((source.ok_or_else(|| malformed("a tag"))?, stride([low, high])))
            }
            _ => Err(malformed("part of a slice")),
        }
    }
}

/// `bytes` as items, which are copied to `aligned` only if they have to be. `None` if there is
/// part of an item.
#[inline(always)]
pub fn as_items<'a, T: bytemuck::Pod>(bytes: &'a [u8], aligned: &'a mut Vec<T>) -> Option<&'a [T]> {
    bytemuck::try_cast_slice(bytes).ok().or_else(|| {
        let count = bytes.len().checked_div(size_of::<T>())?;
        aligned.resize(count, T::zeroed());
        let copy = bytemuck::cast_slice_mut(aligned);
        (copy.len() == bytes.len()).then(|| copy.copy_from_slice(bytes)).map(|()| &aligned[..])
    })
}
