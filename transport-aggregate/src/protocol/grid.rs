//! Routing through a grid of one to three dimensions.
//!
//! A rank's digits are its coordinates, and each hop corrects one digit, the lowest first. So a
//! rank talks to as many others as the sides add up to, and two ranks always use the same path.
//! Where the last layer is incomplete, a missing rank is played by the one in the layer below.

/// The route of a relayed record. It starts as the target, and each hop trades the digit that it
/// has corrected for the sender's, so it ends as the source.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tag(u32);

impl Tag {
    pub(crate) const SIZE: usize = 4;

    /// Set once a rank in the layer below has stood in for a missing one.
    const FROM_ABOVE: u32 = 1 << 31;

    /// The bits of its [`route`](Self::route).
    pub(super) const ROUTE: u32 = !Self::FROM_ABOVE;

    #[inline(always)]
    pub(crate) fn new(target: usize) -> Self {
        Self(target as u32)
    }

    #[inline(always)]
    pub(crate) fn read(record: &[u8]) -> Self {
        Self(bytemuck::pod_read_unaligned(&record[..Self::SIZE]))
    }

    #[inline(always)]
    pub(crate) fn to_bytes(self) -> [u8; Self::SIZE] {
        self.0.to_ne_bytes()
    }

    /// A number with the target's digits for the hops to come.
    #[inline(always)]
    pub(super) fn route(self) -> usize {
        (self.0 & Self::ROUTE) as usize
    }

    /// `step` is from [`Grid::tag_step`].
    #[inline(always)]
    pub(super) fn after(self, step: u32) -> Self {
        Self(self.0.wrapping_add(step))
    }
}

/// One dimension of a grid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Axis {
    /// The distance between neighbours, and how many there are.
    stride: usize,
    side: usize,
    /// 2^64 / (stride * side), rounded up.
    inverse: u64,
}

impl Axis {
    fn new(stride: usize, side: usize) -> Self {
        Self { stride, side, inverse: (u64::MAX / (stride as u64 * side as u64)).wrapping_add(1) }
    }

    /// `rank / stride % side`, since dividing costs more than a push. The first product is the
    /// fraction of `rank / (stride * side)`, close enough while both are below 2^32.
    #[inline(always)]
    pub(crate) fn digit(self, rank: usize) -> usize {
        let fraction = self.inverse.wrapping_mul(rank as u64);
        ((u128::from(fraction) * self.side as u128) >> 64) as usize
    }

    /// The routes that have `digit`, on the last axis of a grid. Together they cover all routes.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn last_routes(self, digit: usize) -> std::ops::RangeInclusive<u32> {
        let first = |digit| (digit * self.stride) as u32;
        first(digit)..=if digit + 1 < self.side { first(digit + 1) - 1 } else { Tag::ROUTE }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Grid {
    ranks: usize,
    axes: Vec<Axis>,
}

impl Grid {
    /// `lower` gives every side but the last. Their product is below `ranks`, or there are none.
    pub(crate) fn new(ranks: usize, lower: &[usize]) -> Self {
        let last = ranks.div_ceil(lower.iter().product());
        let axes = lower.iter().chain([&last]).scan(1, |stride, &side| {
            Some(Axis::new(std::mem::replace(stride, *stride * side), side))
        });
        Self { ranks, axes: axes.collect() }
    }

    pub(crate) fn axis(&self, hop: usize) -> Axis {
        self.axes[hop]
    }

    /// The ranks in a full layer.
    fn layer(&self) -> usize {
        self.axes[self.hops() - 1].stride
    }

    pub(crate) fn ranks(&self) -> usize {
        self.ranks
    }

    #[inline]
    pub(crate) fn hops(&self) -> usize {
        self.axes.len()
    }

    pub(crate) fn side(&self, hop: usize) -> usize {
        self.axes[hop].side
    }

    #[inline]
    pub(crate) fn digit(&self, hop: usize, rank: usize) -> usize {
        self.axes[hop].digit(rank)
    }

    /// Where `from` sends, at `hop`, whatever is bound for ranks with this `digit`.
    pub(crate) fn next(&self, hop: usize, from: usize, digit: usize) -> usize {
        let stride = self.axes[hop].stride;
        let to = from - self.digit(hop, from) * stride + digit * stride;
        if to < self.ranks { to } else { to - self.layer() }
    }

    /// How many ranks may send to one rank at `hop`.
    pub(crate) fn senders(&self, hop: usize) -> usize {
        let stands_in = hop + 1 < self.hops() && !self.ranks.is_multiple_of(self.layer());
        self.side(hop) * (1 + usize::from(stands_in))
    }

    /// Numbers the ranks that send to `to` at `hop`. `None` if `from` is not among them.
    pub(crate) fn sender_index(&self, hop: usize, from: usize, to: usize) -> Option<usize> {
        let from_above = self.is_from_above(hop, from, to);
        (self.next(hop, from, self.digit(hop, to)) == to)
            .then(|| self.digit(hop, from) + usize::from(from_above) * self.side(hop))
    }

    /// Whether `to` stands in for a missing neighbour of `from`.
    fn is_from_above(&self, hop: usize, from: usize, to: usize) -> bool {
        let top = self.hops() - 1;
        hop < top && self.digit(top, from) != self.digit(top, to)
    }

    /// What is added to the tags of records that have gone from `from` to `to` at `hop`.
    pub(super) fn tag_step(&self, hop: usize, from: usize, to: usize) -> u32 {
        let step = (from as u32).wrapping_sub(to as u32);
        match self.is_from_above(hop, from, to) {
            true => step.wrapping_sub(self.layer() as u32).wrapping_add(Tag::FROM_ABOVE),
            false => step,
        }
    }

    /// Who pushed a record whose last hop went from `from` to `to`. `None` if the tag names no rank.
    pub(crate) fn source(&self, tag: Tag, from: usize, to: usize) -> Option<usize> {
        let tag = tag.after(self.tag_step(self.hops() - 1, from, to));
        let source = tag.route() + usize::from(tag.0 & Tag::FROM_ABOVE != 0) * self.layer();
        (source < self.ranks).then_some(source)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_digit_is_what_dividing_gives(stride in 1..1_usize << 20, side in 1..1_usize << 11, any: u32) {
            let any = any as usize >> 1;
            for rank in [any, any - any % stride, (any - any % stride).saturating_sub(1)] {
                prop_assert_eq!(Axis::new(stride, side).digit(rank), rank / stride % side);
            }
        }
    }
}
