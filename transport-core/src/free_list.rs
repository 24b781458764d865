//! Which offsets of a file, a segment or a heap are unused.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

/// The free ranges of some memory, for an allocator that keeps nothing in that memory. The same
/// calls give the same ranges on every rank.
#[derive(Debug, Default)]
pub struct FreeList {
    /// The end of each by its start. No two touch.
    ends: BTreeMap<usize, usize>,
    /// The same as lengths and starts.
    by_length: BTreeSet<(usize, usize)>,
}

impl FreeList {
    /// All of `len` bytes are free.
    pub fn new(len: usize) -> Self {
        let mut list = Self::default();
        list.insert(0..len);
        list
    }

    /// Takes `len` bytes at a multiple of `align`, from the shortest range that has them.
    pub fn take(&mut self, len: usize, align: usize) -> Option<Range<usize>> {
        let taken = self.by_length.range((len, 0)..).find_map(|&(free, start)| {
            let aligned = start.checked_next_multiple_of(align)?;
            (aligned - start <= free - len).then(|| aligned..aligned + len)
        })?;
        self.take_at(taken.clone()).then_some(taken)
    }

    /// Takes exactly `range`, if it is free.
    pub fn take_at(&mut self, range: Range<usize>) -> bool {
        let around = self.ends.range(..=range.start).next_back().map(|(&start, &end)| start..end);
        let Some(around) = around.filter(|it| it.end >= range.end) else { return range.is_empty() };
        if !range.is_empty() {
            self.remove(around.start);
            self.insert(around.start..range.start);
            self.insert(range.end..around.end);
        }
        true
    }

    /// Frees a range that was taken.
    pub fn give(&mut self, range: Range<usize>) {
        let end = self.remove(range.end).unwrap_or(range.end);
        let before = self.ends.range(..range.start).next_back().filter(|it| *it.1 == range.start);
        let start = before.map_or(range.start, |(&start, _)| start);
        self.remove(start);
        self.insert(start..end);
    }

    /// The length of the longest free range.
    pub fn longest(&self) -> usize {
        self.by_length.last().map_or(0, |&(len, _)| len)
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.ends.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
        }
    }

    /// Returns its end.
    fn remove(&mut self, start: usize) -> Option<usize> {
        let end = self.ends.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_aligned_reused_and_joined() {
        let mut list = FreeList::new(100);
        let taken = [(3, 1), (8, 8), (5, 1), (1, 1)].map(|(len, to)| list.take(len, to).unwrap());
        assert_eq!(taken, [0..3, 8..16, 3..8, 16..17]);
        assert_eq!(list.take(usize::MAX, 1), None);
        [1, 0, 2].into_iter().for_each(|index| list.give(taken[index].clone()));
        assert_eq!(list.take(16, 1), Some(0..16));
        assert_eq!([16..18, 18..20, 99..101].map(|it| list.take_at(it)), [false, true, false]);
        [0..16, 18..20, 16..17].into_iter().for_each(|range| list.give(range));
        assert_eq!((list.longest(), list.ends), (100, FreeList::new(100).ends));
    }
}
