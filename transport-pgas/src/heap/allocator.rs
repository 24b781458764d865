//! Which bytes of this rank's part of a heap are in use. Nothing of it is kept in the heap, where
//! a stale pointer could reach it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Blocks are multiples of this, so most alignments cost nothing.
const GRAIN: usize = 16;

/// Takes the smallest free block that fits, in logarithmic time.
#[derive(Default)]
pub(super) struct Allocator {
    /// The length of each free block by its start. No two touch.
    free: BTreeMap<usize, usize>,
    /// The same as lengths and starts.
    by_length: BTreeSet<(usize, usize)>,
    /// How many bytes were asked for, by the start.
    used: HashMap<usize, usize>,
}

impl Allocator {
    pub(super) fn new(bytes: usize) -> Self {
        let mut allocator = Self::default();
        allocator.add_free(0, bytes / GRAIN * GRAIN);
        allocator
    }

    pub(super) fn allocate(&mut self, bytes: usize, align: usize) -> Option<usize> {
        let len = block_length(bytes)?;
        let enough = len.checked_add(align.saturating_sub(GRAIN))?;
        let &(free_len, free_start) = self.by_length.range((enough, 0)..).next()?;
        self.remove_free(free_start, free_len);
        let start = free_start.next_multiple_of(align);
        self.add_free(free_start, start - free_start);
        self.add_free(start + len, free_start + free_len - start - len);
        self.used.insert(start, bytes);
        Some(start)
    }

    /// `None` unless exactly these bytes are allocated.
    pub(super) fn free(&mut self, mut start: usize, bytes: usize) -> Option<()> {
        self.used.get(&start).filter(|&&asked| asked == bytes)?;
        self.used.remove(&start);
        let mut end = start + block_length(bytes)?;
        if let Some(&len) = self.free.get(&end) {
            self.remove_free(end, len);
            end += len;
        }
        if let Some((&before, &len)) = self.free.range(..start).next_back()
            && before + len == start
        {
            self.remove_free(before, len);
            start = before;
        }
        self.add_free(start, end - start);
        Some(())
    }

    pub(super) fn longest_free(&self) -> usize {
        self.by_length.last().map_or(0, |&(len, _)| len)
    }

    fn add_free(&mut self, start: usize, len: usize) {
        if len > 0 {
            self.free.insert(start, len);
            self.by_length.insert((len, start));
        }
    }

    fn remove_free(&mut self, start: usize, len: usize) {
        self.free.remove(&start);
        self.by_length.remove(&(len, start));
    }
}

fn block_length(bytes: usize) -> Option<usize> {
    bytes.max(1).checked_next_multiple_of(GRAIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_never_overlap_and_join_again() {
        let (mut allocator, mut random) = (Allocator::new(1 << 16), fastrand::Rng::with_seed(1));
        let mut live: Vec<(usize, usize)> = Vec::new();
        for _ in 0..5000 {
            let (bytes, align) = (random.usize(..900), 1 << random.u8(..7));
            if let Some(start) = allocator.allocate(bytes, align) {
                assert!(start % align == 0 && start + bytes <= 1 << 16);
                assert!(live.iter().all(|&(at, len)| at + len <= start || start + bytes <= at));
                live.push((start, bytes));
                continue;
            }
            for _ in 0..20 {
                let (start, bytes) = live.swap_remove(random.usize(..live.len()));
                assert_eq!(allocator.free(start, bytes + 1), None);
                assert_eq!(allocator.free(start, bytes), Some(()));
                assert_eq!(allocator.free(start, bytes), None);
            }
        }
        live.into_iter().for_each(|(start, bytes)| allocator.free(start, bytes).unwrap());
        assert_eq!(allocator.longest_free(), 1 << 16);
    }
}
