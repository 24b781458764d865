//! Which rank owns an element of a distributed array.

use std::hint::select_unpredictable;

use transport_core::{Error, Result};

/// Maps the indices of a distributed array to a rank and an index in that rank's part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    len: usize,
    ranks: usize,
    cyclic: bool,
    /// The number of ranks if cyclic, else the length of a block.
    divisor: usize,
    /// How many blocks at the start have one element more than that.
    longer: usize,
    /// One is set if the only divisor is a power of two, since dividing costs more than a push.
    cyclic_shift: Option<u32>,
    block_shift: Option<u32>,
    /// For dividing by `divisor` and by one more.
    inverses: [u64; 2],
}

impl Layout {
    /// Each rank owns `len / ranks` adjacent elements, rounded up, until they run out. The last
    /// ranks may get none: 65 elements on 64 ranks go to 33 of them. See
    /// [`balanced`](Self::balanced).
    #[inline]
    pub fn block(len: usize, ranks: usize) -> Result<Self> {
        Self::new(len, ranks, false)
    }

    /// Each rank owns `len / ranks` adjacent elements, and the first `len % ranks` own one more.
    #[inline]
    pub fn balanced(len: usize, ranks: usize) -> Result<Self> {
        let block = Self::block(len, ranks)?;
        Ok(match (len / ranks, len % ranks) {
            (0, _) | (_, 0) => block,
            (divisor, longer) => {
                Self { divisor, longer, block_shift: None, inverses: inverses(divisor), ..block }
            }
        })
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
        let (cyclic_shift, block_shift) = if cyclic { (shift, None) } else { (None, shift) };
        let inverses = inverses(divisor);
        Ok(Self { len, ranks, cyclic, divisor, longer: 0, cyclic_shift, block_shift, inverses })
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
            false if self.longer > 0 => self.divisor + usize::from(rank < self.longer),
            false => self.len.saturating_sub(rank.saturating_mul(self.divisor)).min(self.divisor),
        }
    }

    /// The rank that owns `global`, and its index there. An index past the end maps to a place
    /// past [`len_at`](Self::len_at), which a push then refuses; [`try_locate`](Self::try_locate)
    /// refuses it at once.
    #[inline(always)]
    pub fn locate(&self, global: usize) -> (usize, usize) {
        // A case of its own, since choosing between the two results costs as much as finding them.
        if let Some(shift) = self.cyclic_shift {
            return (global & (self.divisor - 1), global >> shift);
        }
        if let Some(shift) = self.block_shift {
            return (global >> shift, global & (self.divisor - 1));
        }
        if self.longer == 0 {
            let (quotient, remainder) = divide(global, self.divisor, self.inverses[0]);
            return if self.cyclic { (remainder, quotient) } else { (quotient, remainder) };
        }
        let is_longer = global < self.longer * self.divisor + self.longer;
        let (skipped, inverse) =
            select_unpredictable(is_longer, (0, self.inverses[1]), (self.longer, self.inverses[0]));
        divide(global - skipped, self.divisor + usize::from(is_longer), inverse)
    }

    /// [`locate`](Self::locate), with an error for an index past the end.
    #[inline]
    pub fn try_locate(&self, global: usize) -> Result<(usize, usize)> {
        if global >= self.len {
            let len = self.len;
            let reason = format!("index {global} is out of bounds: the layout has {len} elements");
            return Err(Error::Invalid(reason));
        }
        Ok(self.locate(global))
    }

    /// The inverse of [`locate`](Self::locate).
    #[inline]
    pub fn global(&self, rank: usize, index: usize) -> usize {
        let (quotient, remainder) = if self.cyclic { (index, rank) } else { (rank, index) };
        let start = quotient.saturating_mul(self.divisor).saturating_add(rank.min(self.longer));
        start.saturating_add(remainder)
    }
}

#[inline]
fn inverses(divisor: usize) -> [u64; 2] {
    [divisor, divisor.saturating_add(1)].map(|divisor| u64::MAX / divisor as u64)
}

/// The quotient and remainder, by multiplying with `u64::MAX / divisor`. That falls short of the
/// quotient by one at most.
#[inline(always)]
fn divide(number: usize, divisor: usize, inverse: u64) -> (usize, usize) {
    let quotient = ((number as u128 * u128::from(inverse)) >> 64) as usize;
    let remainder = number - quotient * divisor;
    let is_short = remainder >= divisor;
    (quotient + usize::from(is_short), remainder - select_unpredictable(is_short, divisor, 0))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_index_has_one_place(len in 0..200_usize, ranks in 1..20_usize, kind in 0..3_usize) {
            let layout = [Layout::block, Layout::cyclic, Layout::balanced][kind](len, ranks).unwrap();
            prop_assert_eq!((0..ranks).map(|rank| layout.len_at(rank)).sum::<usize>(), len);
            for global in (0..len + 50).chain([usize::MAX]) {
                let (rank, index) = layout.locate(global);
                prop_assert_eq!(index < layout.len_at(rank), global < len);
                prop_assert_eq!(layout.try_locate(global).ok(), (global < len).then_some((rank, index)));
                prop_assert_eq!(layout.global(rank, index), global);
            }
        }

        #[test]
        fn dividing_is_exact_at_every_size(number: usize, divisor: usize, shifts in [0..usize::BITS, 0..usize::BITS]) {
            let (number, divisor) = (number >> shifts[0], (divisor >> shifts[1]).max(1));
            let multiple = number - number % divisor;
            for number in [number, multiple, multiple.saturating_sub(1), usize::MAX] {
                prop_assert_eq!(divide(number, divisor, inverses(divisor)[0]), (number / divisor, number % divisor));
            }
        }
    }

    #[test]
    fn only_a_balanced_layout_leaves_no_rank_idle() {
        let lens = |layout: Layout| Vec::from_iter((0..64).map(|rank| layout.len_at(rank)));
        assert_eq!(lens(Layout::block(65, 64).unwrap()), [&[2; 32][..], &[1], &[0; 31]].concat());
        let balanced = Layout::balanced(65, 64).unwrap();
        assert_eq!(lens(balanced), [&[2][..], &[1; 63]].concat());
        assert_eq!([1, 2, 64].map(|global| balanced.locate(global)), [(0, 1), (1, 0), (63, 0)]);
        let error = balanced.try_locate(65).unwrap_err().to_string();
        assert_eq!(error, "index 65 is out of bounds: the layout has 65 elements");
        assert_eq!(Layout::balanced(usize::MAX, 2).unwrap().locate(usize::MAX - 1).0, 1);
        assert!(Layout::balanced(10, 0).is_err());
    }

    #[test]
    fn blocks_are_adjacent_and_cycles_are_dealt() {
        assert_eq!(Layout::block(10, 3).unwrap().locate(5), (1, 1));
        assert_eq!(Layout::cyclic(10, 3).unwrap().locate(5), (2, 1));
        assert!(Layout::block(10, 0).is_err());
    }
}
