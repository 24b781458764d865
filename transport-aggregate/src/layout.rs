//! Which rank owns an element of a distributed array.

use transport_core::{Error, Result};

/// Maps the indices of a distributed array to a rank and an index in that rank's part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    len: usize,
    ranks: usize,
    cyclic: bool,
    /// The number of ranks if cyclic, else the length of a block.
    divisor: usize,
    /// Set if the divisor is a power of two, since dividing costs more than a push.
    shift: Option<u32>,
}

impl Layout {
    /// Each rank owns `len / ranks` adjacent elements, rounded up, until they run out.
    #[inline]
    pub fn block(len: usize, ranks: usize) -> Result<Self> {
        Self::new(len, ranks, false)
    }

    /// Element `i` belongs to rank `i % ranks`.
    #[inline]
    pub fn cyclic(len: usize, ranks: usize) -> Result<Self> {
        Self::new(len, ranks, true)
    }

    #[inline]
    fn new(len: usize, ranks: usize, cyclic: bool) -> Result<Self> {
        if ranks == 0 {
            return Err(Error::Invalid("a layout needs at least 1 rank".into()));
        }
        let divisor = if cyclic { ranks } else { len.div_ceil(ranks).max(1) };
        let shift = divisor.is_power_of_two().then(|| divisor.trailing_zeros());
        Ok(Self { len, ranks, cyclic, divisor, shift })
    }

    /// How many elements all ranks own together.
    pub fn global_len(&self) -> usize {
        self.len
    }

    /// How many elements `rank` owns.
    pub fn len_at(&self, rank: usize) -> usize {
        match self.cyclic {
            _ if rank >= self.ranks => 0,
            true => self.len / self.ranks + usize::from(rank < self.len % self.ranks),
            false => self.len.saturating_sub(rank.saturating_mul(self.divisor)).min(self.divisor),
        }
    }

    /// The rank that owns `global`, and its index there. An index past the end maps to a place
    /// past [`len_at`](Self::len_at), which a push then refuses.
    #[inline(always)]
    pub fn locate(&self, global: usize) -> (usize, usize) {
        let (quotient, remainder) = match self.shift {
            Some(shift) => (global >> shift, global & (self.divisor - 1)),
            None => (global / self.divisor, global % self.divisor),
        };
        if self.cyclic { (remainder, quotient) } else { (quotient, remainder) }
    }

    /// The inverse of [`locate`](Self::locate).
    #[inline]
    pub fn global(&self, rank: usize, index: usize) -> usize {
        let (quotient, remainder) = if self.cyclic { (index, rank) } else { (rank, index) };
        quotient.saturating_mul(self.divisor).saturating_add(remainder)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_index_has_one_place(len in 0..200_usize, ranks in 1..20_usize, cyclic: bool) {
            let layout = Layout::new(len, ranks, cyclic).unwrap();
            prop_assert_eq!((0..ranks).map(|rank| layout.len_at(rank)).sum::<usize>(), len);
            for global in (0..len + 50).chain([usize::MAX]) {
                let (rank, index) = layout.locate(global);
                prop_assert_eq!(index < layout.len_at(rank), global < len);
                prop_assert_eq!(layout.global(rank, index), global);
            }
        }
    }

    #[test]
    fn blocks_are_adjacent_and_cycles_are_dealt() {
        assert_eq!(Layout::block(10, 3).unwrap().locate(5), (1, 1));
        assert_eq!(Layout::cyclic(10, 3).unwrap().locate(5), (2, 1));
        assert!(Layout::block(10, 0).is_err());
    }
}
