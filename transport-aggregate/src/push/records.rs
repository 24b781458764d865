//! An index with an operand, in as few bytes as will do: how it is written, and how it is read.

use std::sync::Arc;

use bytemuck::{bytes_of, pod_read_unaligned};
use transport_core::{Element, Error, Region, Result};

use super::buffers::{Role, SendBuffer, SendBuffers};
use crate::{
    aggregator::Aggregator,
    protocol::{Format, Label, Tag, malformed},
};

/// How many records before its turn a cell is prefetched.
pub(crate) const AHEAD: usize = 192;

/// The longest part whose indices travel in 4 bytes. Tests cannot afford a longer one.
const NARROW: usize = if cfg!(test) { 1000 } else { u32::MAX as usize };

/// The length of each rank's part.
pub(crate) struct Bounds {
    shortest: usize,
    longest: usize,
    /// Empty if they are all alike.
    each: Vec<usize>,
}

impl Bounds {
    pub(crate) fn equal(len: usize) -> Self {
        Self { shortest: len, longest: len, each: Vec::new() }
    }

    pub(crate) fn of<T: Element>(region: &Region<T>) -> Self {
        if let Some(len) = transport_core::phase::common_len(region) {
            return Self::equal(len);
        }
        let lens = (0..region.team().size()).map(|rank| region.len_at(rank).unwrap_or(0));
        let widen = |(least, most), len: usize| (len.min(least), len.max(most));
        let (shortest, longest) = lens.clone().fold((usize::MAX, 0), widen);
        Self { shortest, longest, each: if shortest < longest { lens.collect() } else { vec![] } }
    }

    #[inline(always)]
    fn len_at(&self, rank: usize) -> usize {
        *self.each.get(rank).unwrap_or(&self.shortest)
    }
}

/// The indices that may join a buffer's run. At most one of the two bounds is not zero.
pub(super) struct RunLimits<V> {
    uniform_below: usize,
    pairs_below: usize,
    operand: V,
}

impl<V: Element> SendBuffer<RunLimits<V>> {
    #[inline(always)]
    fn join(&mut self, tag: &[u8], index: usize, operand: V) -> Option<&mut Self> {
        let (limits, narrow) = (&self.limits, (index as u32).to_ne_bytes());
        let joined = if index < limits.uniform_below {
            same_bits(operand, limits.operand) && self.bytes.try_push([tag, &narrow, &[]])
        } else {
            size_of::<V>() > 0
                && index < limits.pairs_below
                && self.bytes.try_push([tag, &narrow, bytes_of(&operand)])
        };
        joined.then_some(self)
    }
}

pub(super) struct Writer<'a, V> {
    pub(super) buffers: SendBuffers<'a, RunLimits<V>>,
    bounds: &'a Bounds,
    /// That of `bounds`, one load nearer.
    shortest: usize,
    /// The most records in a buffer, so that its answers fit in one too.
    pub(super) most: usize,
}

impl<'a, V: Element> Writer<'a, V> {
    pub(super) fn new(aggregator: &Arc<Aggregator>, role: Role<'a>, bounds: &'a Bounds) -> Self {
        let limits = || RunLimits { uniform_below: 0, pairs_below: 0, operand: V::zeroed() };
        let (plan, buffers) = (&aggregator.plan, SendBuffers::new(aggregator, role, limits));
        let most = if matches!(role, Role::Fetcher(..)) { plan.max_requests() } else { plan.items };
        Self { buffers, bounds, shortest: bounds.shortest, most }
    }

    /// Adds a record to an open run, if it is in bounds and fits.
    #[inline(always)]
    pub(super) fn join(
        &mut self,
        rank: usize,
        index: usize,
        operand: V,
    ) -> Option<&mut SendBuffer<RunLimits<V>>> {
        if self.buffers.is_one_hop {
            self.buffers.all.get_mut(rank)?.join(&[], index, operand)
        } else if index < self.shortest || index < self.bounds.len_at(rank) {
            self.buffers.towards(rank)?.join(&Tag::new(rank).to_bytes(), index, operand)
        } else {
            None
        }
    }

    /// Adds a record by whatever means. `None` if that would take waiting.
    pub(super) fn write(
        &mut self,
        rank: usize,
        index: usize,
        operand: V,
    ) -> Result<Option<&mut SendBuffer<RunLimits<V>>>> {
        self.buffers.check_rank(rank)?;
        let len = self.bounds.len_at(rank);
        if index >= len {
            return Err(Error::OutOfBounds { rank, index, count: 1, len });
        }
        // All of a region's records are wide or none is, so that they join the same runs.
        let is_wide = self.bounds.longest > NARROW;
        let digit = self.buffers.aggregator.plan.grid.digit(0, rank);
        let (tag, wide) = (Tag::new(rank).to_bytes(), (index as u64).to_ne_bytes());
        let (tag, bytes) =
            (if self.buffers.is_one_hop { &[] } else { &tag[..] }, bytes_of(&operand));
        if is_wide && self.buffers.all[digit].bytes.try_push([tag, &wide, bytes]) {
            return Ok(Some(&mut self.buffers.all[digit]));
        }

        // A fetcher's buffer is full once its answers would fill another.
        let is_full = self.buffers.all[digit].positions.len() >= self.most;
        let payload = if is_wide { tag.len() } else { 0 } + 8 + bytes.len();
        let payload = if is_full { Label::MAX_PAYLOAD } else { payload };
        if self.buffers.reserve(rank, payload, false)?.is_none() {
            return Ok(None);
        }

        if !self.buffers.has_runs() {
            let narrow = (index as u32).to_ne_bytes();
            let (format, index) =
                if is_wide { (Format::Wide, &wide[..]) } else { (Format::Pairs, &narrow[..]) };
            self.buffers.add(digit, rank, format, [index, bytes, &[]]);
            return Ok(Some(&mut self.buffers.all[digit]));
        }
        if is_wide {
            let buffer =
                self.buffers.open_run(digit, Format::Wide, &[], (8 + bytes.len(), self.most));
            return Ok(buffer.bytes.try_push([tag, &wide, bytes]).then_some(buffer));
        }

        // A tagged run serves many ranks, so `join` checks each one's own length.
        let len = if self.buffers.is_one_hop { len } else { self.bounds.longest };
        // Each buffer starts in the hope that all of its operands will be the same.
        if self.buffers.all[digit].is_empty() || size_of::<V>() == 0 {
            self.buffers.open_run(digit, Format::Uniform, bytes, (4, self.most)).limits =
                RunLimits { uniform_below: len, pairs_below: 0, operand };
        } else {
            self.buffers.open_run(digit, Format::Pairs, &[], (4 + bytes.len(), self.most)).limits =
                RunLimits { uniform_below: 0, pairs_below: len, operand };
        }
        Ok(self.join(rank, index, operand))
    }
}

/// Compares a small value as a word, which unlike a slice stays in a register.
#[inline(always)]
fn same_bits<V: Element>(left: V, right: V) -> bool {
    let word = |value: V| {
        let mut bytes = [0; 8];
        bytes[..size_of::<V>()].copy_from_slice(bytes_of(&value));
        u64::from_ne_bytes(bytes)
    };
    if size_of::<V>() <= 8 {
        word(left) == word(right)
    } else {
        bytes_of(&left) == bytes_of(&right)
    }
}

/// The records of one segment.
#[derive(Clone, Copy)]
pub(crate) struct Records<'a, V> {
    format: Format,
    /// That of all records, if they are uniform.
    operand: V,
    bytes: &'a [u8],
    len: usize,
}

impl<'a, V: Element> Records<'a, V> {
    pub(crate) fn parse(format: Format, payload: &'a [u8]) -> Result<Self> {
        let size = size_of::<V>();
        let parsed = match format {
            Format::Uniform => payload
                .split_at_checked(size)
                .map(|(operand, indices)| (pod_read_unaligned(operand), indices, 4)),
            Format::Pairs => Some((V::zeroed(), payload, 4 + size)),
            Format::Wide => Some((V::zeroed(), payload, 8 + size)),
            _ => None,
        };
        let whole = parsed.filter(|(_, bytes, stride)| bytes.len().is_multiple_of(*stride));
        let (operand, bytes, stride) = whole.ok_or_else(|| malformed("records"))?;
        Ok(Self { format, operand, bytes, len: bytes.len() / stride })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The operand of all records, if they share it.
    pub(crate) fn uniform_operand(&self) -> Option<V> {
        (self.format == Format::Uniform).then_some(self.operand)
    }

    /// Visits the records in order, having told `prefetch` of each index a while before. `visit`
    /// returns `None` for an index that is out of bounds.
    #[inline(always)]
    pub(crate) fn visit<C: ?Sized>(
        self,
        cells: &mut C,
        prefetch: impl Fn(&C, usize),
        mut visit: impl FnMut(&mut C, usize, V) -> Option<()>,
    ) -> Result<()> {
        let narrow = |record: &[u8]| pod_read_unaligned::<u32>(&record[..4]) as usize;
        let wide = |record: &[u8]| {
            usize::try_from(pod_read_unaligned::<u64>(&record[..8])).unwrap_or(usize::MAX)
        };
        let visited = match self.format {
            Format::Uniform => walk(
                self.bytes,
                4,
                cells,
                |cells, next| prefetch(cells, narrow(next)),
                |cells, record| visit(cells, narrow(record), self.operand),
            ),
            Format::Pairs => walk(
                self.bytes,
                4 + size_of::<V>(),
                cells,
                |cells, next| prefetch(cells, narrow(next)),
                |cells, record| visit(cells, narrow(record), pod_read_unaligned(&record[4..])),
            ),
            _ => walk(
                self.bytes,
                8 + size_of::<V>(),
                cells,
                |cells, next| prefetch(cells, wide(next)),
                |cells, record| visit(cells, wide(record), pod_read_unaligned(&record[8..])),
            ),
        };
        visited.ok_or_else(|| malformed("an index"))
    }
}

#[inline(always)]
fn walk<C: ?Sized>(
    bytes: &[u8],
    stride: usize,
    cells: &mut C,
    prefetch: impl Fn(&C, &[u8]),
    mut visit: impl FnMut(&mut C, &[u8]) -> Option<()>,
) -> Option<()> {
    let lead = bytes.len().min(AHEAD * stride);
    bytes[..lead].chunks_exact(stride).for_each(|record| prefetch(cells, record));
    let (early, late) = bytes.split_at(bytes.len() - lead);
    for (record, next) in early.chunks_exact(stride).zip(bytes[lead..].chunks_exact(stride)) {
        prefetch(cells, next);
        visit(cells, record)?;
    }
    for record in late.chunks_exact(stride) {
        visit(cells, record)?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(format: Format, payload: &[u8]) -> Result<Vec<(usize, u16)>> {
        let (records, mut all) = (Records::parse(format, payload)?, Vec::new());
        records.visit(
            &mut all,
            |_, _| (),
            |all, index, operand| {
                all.push((index, operand));
                Some(())
            },
        )?;
        assert_eq!(all.len(), records.len());
        Ok(all)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_format_is_read_in_order_and_refused_if_cut_short(
            records in prop::collection::vec(any::<(u32, u16)>(), 1..3 * AHEAD),
        ) {
            for (format, shift) in [(Format::Uniform, 0), (Format::Pairs, 0), (Format::Wide, usize::BITS - 32)] {
                let is_uniform = format == Format::Uniform;
                let mut payload = if is_uniform { 9_u16.to_ne_bytes().to_vec() } else { vec![] };
                let mut expected = Vec::new();
                for &(index, operand) in &records {
                    let wide = (index as usize) << shift;
                    match format {
                        Format::Wide => payload.extend((wide as u64).to_ne_bytes()),
                        _ => payload.extend(index.to_ne_bytes()),
                    }
                    payload.extend(operand.to_ne_bytes().into_iter().filter(|_| !is_uniform));
                    expected.push((wide, if is_uniform { 9 } else { operand }));
                }
                prop_assert_eq!(read(format, &payload).unwrap(), expected);
                prop_assert!(read(format, &payload[1..]).is_err());
            }
        }
    }
}
