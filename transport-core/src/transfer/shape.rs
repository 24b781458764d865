//! Which elements an operation touches, on this side and on the other.

use std::borrow::Cow;

use crate::error::{Error, Result};

/// One level of a strided transfer, in elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stride {
    /// How many steps this level takes.
    pub count: usize,
    /// The length of a step in the caller's buffer.
    pub local: usize,
    /// The length of a step in the region.
    pub remote: usize,
}

impl Stride {
    /// Sets all fields.
    pub const fn new(count: usize, local: usize, remote: usize) -> Self {
        Self { count, local, remote }
    }
}

pub(crate) enum Shape<'a> {
    /// The whole buffer, from this index on.
    Run(usize),
    /// One index for each element of the buffer.
    Indexed(Cow<'a, [usize]>),
    /// From this index, with the innermost level first.
    Strided(usize, Cow<'a, [Stride]>),
}

/// The part that an operation aims at.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) rank: usize,
    pub(crate) len: usize,
}

impl Bounds {
    #[inline(always)]
    pub(crate) fn holds(self, index: usize, count: usize) -> bool {
        index <= self.len && count <= self.len - index
    }

    #[inline]
    pub(crate) fn check(self, index: usize, count: usize) -> Result<()> {
        let Self { rank, len } = self;
        match self.holds(index, count) {
            true => Ok(()),
            false => Err(Error::OutOfBounds { rank, index, count, len }),
        }
    }
}

/// A shape that is in bounds on both sides, as `blocks` runs of `block` elements of `size` bytes.
pub(crate) struct Plan<'a> {
    pub(crate) blocks: usize,
    block: usize,
    size: usize,
    /// How many of its innermost levels make up a block.
    merged: usize,
    shape: Shape<'a>,
}

impl<'a> Shape<'a> {
    /// Checks the shape against a buffer of `buffer` elements of `size` bytes, and its target.
    pub(crate) fn plan(self, size: usize, buffer: usize, bounds: Bounds) -> Result<Plan<'a>> {
        let (total, block, merged) = match &self {
            &Self::Run(index) => {
                bounds.check(index, buffer).map(|()| (buffer, buffer.max(1), 0))?
            }
            Self::Indexed(indices) => {
                same_length("indices", indices.len(), buffer)?;
                indices.iter().try_for_each(|&index| bounds.check(index, 1))?;
                (buffer, 1, 0)
            }
            Self::Strided(index, levels) if levels.iter().any(|level| level.count == 0) => {
                bounds.check(*index, 0).map(|()| (0, 1, 0))?
            }
            Self::Strided(index, levels) => {
                let span = |step: fn(&Stride) -> usize| {
                    let reach = |level: &Stride| (level.count - 1).saturating_mul(step(level));
                    levels.iter().map(reach).fold(1, usize::saturating_add)
                };
                bounds.check(*index, span(|level| level.remote))?;
                let needed = span(|level| level.local);
                if needed > buffer {
                    let reason =
                        format!("the strides span {needed} elements of a buffer of {buffer}");
                    return Err(Error::Invalid(reason));
                }
                let bytes = levels.iter().try_fold(size, |all, level| all.checked_mul(level.count));
                let bytes =
                    bytes.ok_or_else(|| Error::Invalid("the strides' counts overflow".into()))?;
                let (mut block, mut merged) = (1, 0);
                while let Some(level) = levels.get(merged)
                    && (level.local, level.remote) == (block, block)
                {
                    (block, merged) = (block * level.count, merged + 1);
                }
                (bytes / size, block, merged)
            }
        };
        Ok(Plan { blocks: total / block, block, size, merged, shape: self })
    }
}

impl Plan<'_> {
    #[inline]
    pub(crate) fn block_bytes(&self) -> usize {
        self.block * self.size
    }

    pub(crate) fn bytes(&self) -> usize {
        self.blocks * self.block_bytes()
    }

    /// The byte at which block `number` starts in the buffer and in the part.
    #[inline]
    pub(crate) fn start(&self, mut number: usize) -> (usize, usize) {
        let (local, remote) = match &self.shape {
            Shape::Run(index) => (0, *index),
            Shape::Indexed(indices) => (number, indices[number]),
            Shape::Strided(index, levels) => {
                levels[self.merged..].iter().fold((0, *index), |(local, remote), level| {
                    let step = number % level.count;
                    number /= level.count;
                    (local + step * level.local, remote + step * level.remote)
                })
            }
        };
        (local * self.size, remote * self.size)
    }
}

#[inline]
pub(crate) fn same_length(what: &str, given: usize, elements: usize) -> Result<()> {
    match given == elements {
        true => Ok(()),
        false => Err(Error::Invalid(format!("{given} {what} were given for {elements} elements"))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn extreme() -> impl Strategy<Value = usize> {
        prop_oneof![8 => 0..6_usize, 1 => usize::MAX - 2.., 1 => Just(1 << (usize::BITS - 1))]
    }

    fn pairs(plan: &Plan<'_>) -> Vec<(usize, usize)> {
        let starts = (0..plan.blocks).map(|number| plan.start(number));
        starts
            .flat_map(|(local, remote)| (0..plan.block).map(move |i| (local + i, remote + i)))
            .collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn strides_are_accepted_exactly_when_they_fit(
            index in extreme(),
            levels in vec((0..4_usize, extreme(), extreme()), 0..4),
            buffer in 0..30_usize,
            len in 0..30_usize,
        ) {
            let mut expected = vec![(0, index as u128)];
            for &(count, local, remote) in &levels {
                let moved = |(a, b): (u128, u128), step| (a + step * local as u128, b + step * remote as u128);
                expected = (0..count as u128).flat_map(|step| expected.iter().map(move |&at| moved(at, step))).collect();
            }
            let fits = index <= len && expected.iter().all(|&(a, b)| a < buffer as u128 && b < len as u128);
            let levels = levels.into_iter().map(|(count, local, remote)| Stride { count, local, remote });
            let shape = Shape::Strided(index, levels.collect());
            let planned = shape.plan(1, buffer, Bounds { rank: 0, len }).map(|plan| pairs(&plan)).ok();
            let expected = expected.into_iter().map(|(a, b)| (a as usize, b as usize));
            prop_assert_eq!(planned, fits.then(|| expected.collect()));
        }

        #[test]
        fn indices_are_accepted_exactly_when_all_fit(
            indices in vec(extreme(), 0..4),
            buffer in 0..4_usize,
            len in extreme(),
        ) {
            let fits = indices.len() == buffer && indices.iter().all(|&index| index < len);
            let shape = Shape::Indexed(Cow::Borrowed(&indices));
            let planned = shape.plan(1, buffer, Bounds { rank: 0, len }).map(|plan| pairs(&plan)).ok();
            prop_assert_eq!(planned, fits.then(|| indices.iter().copied().enumerate().collect()));
        }

        #[test]
        fn a_run_is_accepted_exactly_when_it_fits(index in extreme(), count in extreme(), len in extreme()) {
            let fits = index as u128 + count as u128 <= len as u128;
            prop_assert_eq!(Shape::Run(index).plan(1, count, Bounds { rank: 0, len }).is_ok(), fits);
        }
    }
}
