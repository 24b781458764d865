//! Which bytes of this rank's part of a heap are in use. Nothing of it is kept in the heap, where
//! a stale pointer could reach it.

use std::collections::HashMap;

use transport_core::extend::FreeList;

/// Blocks are multiples of this, so most alignments cost nothing.
const GRAIN: usize = 16;

pub(super) struct Allocator {
    free: FreeList,
    /// How many bytes were asked for, by the start.
    used: HashMap<usize, usize>,
}

impl Allocator {
    pub(super) fn new(bytes: usize) -> Self {
        Self { free: FreeList::new(bytes / GRAIN * GRAIN), used: HashMap::new() }
    }

    pub(super) fn allocate(&mut self, bytes: usize, align: usize) -> Option<usize> {
        let start = self.free.take(block_length(bytes)?, align)?.start;
        self.used.insert(start, bytes);
        Some(start)
    }

    /// `None` unless exactly these bytes are allocated.
    pub(super) fn free(&mut self, start: usize, bytes: usize) -> Option<()> {
        self.used.get(&start).filter(|&&asked| asked == bytes)?;
        self.used.remove(&start);
        block_length(bytes).map(|len| self.free.give(start..start + len))
    }

    pub(super) fn longest_free(&self) -> usize {
        self.free.longest()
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
