//! Which offsets of a file or a segment are unused.

use std::{collections::BTreeMap, ops::Range};

/// The end of each free range, by its start. No two touch.
pub struct FreeList(BTreeMap<usize, usize>);

impl FreeList {
    /// All of `len` bytes are free.
    pub fn new(len: usize) -> Self {
        Self([(0, len)].into())
    }

    /// Takes the lowest range that fits, which keeps a file short.
    pub fn take(&mut self, len: usize, align: usize) -> Option<Range<usize>> {
        let (free, taken) = self.0.iter().find_map(|(&start, &end)| {
            let aligned = start.next_multiple_of(align);
            (aligned.checked_add(len)? <= end).then(|| (start..end, aligned..aligned + len))
        })?;
        self.0.remove(&free.start);
        let rests = [(free.start, taken.start), (taken.end, free.end)];
        self.0.extend(rests.into_iter().filter(|(start, end)| start < end));
        Some(taken)
    }

    /// Frees a range that was taken.
    pub fn give(&mut self, range: Range<usize>) {
        let end = self.0.remove(&range.end).unwrap_or(range.end);
        let before =
            self.0.range(..range.start).next_back().filter(|(_, end)| **end == range.start);
        self.0.insert(before.map_or(range.start, |(&start, _)| start), end);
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
        list.give(0..16);
        list.give(16..17);
        assert_eq!(list.0, FreeList::new(100).0);
    }
}
