//! How one dimension is dealt out.

use std::ops::Range;

use transport_aggregate::Layout;
use transport_core::{Error, Result};

/// How the indices of one dimension of an [`Array`](super::Array) are dealt to its parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distribution {
    /// Each part has adjacent indices, and no part has two more than another.
    #[default]
    Block,
    /// Index `i` belongs to part `i % parts`.
    Cyclic,
    /// Blocks of this many indices are dealt out in turn.
    BlockCyclic(usize),
}

/// A part keeps its indices in ascending order. So those of a range are adjacent there.
#[derive(Debug, Clone, Copy)]
pub(super) struct Axis {
    pub(super) len: usize,
    pub(super) parts: usize,
    /// The length of the blocks that are dealt in turn, or `None` for one block each.
    cycle: Option<usize>,
    /// Of those blocks, or else of the indices.
    layout: Layout,
}

impl Axis {
    pub(super) fn new(len: usize, parts: usize, distribution: Distribution) -> Result<Self> {
        let cycle = match distribution {
            Distribution::Block => None,
            Distribution::Cyclic => Some(1),
            Distribution::BlockCyclic(0) => {
                return Err(Error::Invalid("a block-cyclic block needs at least 1 element".into()));
            }
            Distribution::BlockCyclic(block) => Some(block.min(len.max(1))),
        };
        let layout = match cycle {
            None => Layout::balanced(len, parts),
            Some(block) => Layout::cyclic(len.div_ceil(block), parts),
        }?;
        Ok(Self { len, parts, cycle, layout })
    }

    /// The part that has `index`, and its place there.
    #[inline(always)]
    pub(super) fn locate(&self, index: usize) -> (usize, usize) {
        match self.cycle {
            None | Some(1) => self.layout.locate(index),
            Some(block) => {
                let (part, turn) = self.layout.locate(index / block);
                (part, turn * block + index % block)
            }
        }
    }

    pub(super) fn layout_of_indices(&self) -> Option<Layout> {
        matches!(self.cycle, None | Some(1)).then_some(self.layout)
    }

    /// The inverse of [`locate`](Self::locate).
    #[inline]
    pub(super) fn global(&self, part: usize, place: usize) -> usize {
        match self.cycle {
            None | Some(1) => self.layout.global(part, place),
            Some(block) => self.layout.global(part, place / block) * block + place % block,
        }
    }

    #[inline]
    pub(super) fn len_at(&self, part: usize) -> usize {
        self.count_below(part, self.len)
    }

    /// The first index of `part`, if its indices are adjacent.
    pub(super) fn block_start(&self, part: usize) -> Option<usize> {
        self.cycle.is_none().then(|| self.layout.global(part, 0))
    }

    /// How many places from `place` on have adjacent indices, at most.
    #[inline]
    pub(super) fn adjacent(&self, place: usize) -> usize {
        self.cycle.map_or(usize::MAX, |block| block - place % block)
    }

    /// The parts that have any of `indices`, and where.
    pub(super) fn split(&self, indices: &Range<usize>) -> Vec<(usize, Range<usize>)> {
        let first = self.locate(indices.start).0;
        let parts = (0..self.parts).map(|step| (first + step) % self.parts);
        let places =
            |part| self.count_below(part, indices.start)..self.count_below(part, indices.end);
        parts.map(|part| (part, places(part))).take_while(|(_, it)| !it.is_empty()).collect()
    }

    #[inline]
    fn count_below(&self, part: usize, index: usize) -> usize {
        let Some(block) = self.cycle else {
            return index.saturating_sub(self.layout.global(part, 0)).min(self.layout.len_at(part));
        };
        let period = block.saturating_mul(self.parts);
        index / period * block
            + (index % period).saturating_sub(part.saturating_mul(block)).min(block)
    }
}

#[cfg(test)]
mod tests {
    use super::{Distribution::*, *};

    #[test]
    fn a_range_is_split_among_the_parts_that_own_its_indices() {
        for distribution in [Block, Cyclic, BlockCyclic(3), BlockCyclic(usize::MAX)] {
            for (len, parts) in (0..14).flat_map(|len| (1..6).map(move |parts| (len, parts))) {
                let axis = Axis::new(len, parts, distribution).unwrap();
                assert_eq!((0..parts).map(|part| axis.len_at(part)).sum::<usize>(), len);
                for indices in (0..=len).flat_map(|end| (0..=end).map(move |start| start..end)) {
                    let mut found = Vec::new();
                    for (part, places) in axis.split(&indices) {
                        for place in places {
                            found.push(axis.global(part, place));
                            assert_eq!(axis.locate(axis.global(part, place)), (part, place));
                        }
                    }
                    found.sort_unstable();
                    assert_eq!(found, Vec::from_iter(indices), "{axis:?}");
                }
            }
        }
    }
}
