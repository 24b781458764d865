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

pub(super) enum Shape<'a> {
    /// The whole buffer, from this index on.
    Run(usize),
    /// One index for each element of the buffer.
    Indexed(Cow<'a, [usize]>),
    /// From this index, with the innermost level first.
    Strided(usize, Cow<'a, [Stride]>),
}

/// The part that an operation aims at.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) rank: usize,
    pub(super) len: usize,
}

impl Bounds {
    #[inline]
    pub(super) fn check(self, index: usize, count: usize) -> Result<()> {
        let Self { rank, len } = self;
        match index <= len && count <= len - index {
            true => Ok(()),
            false => Err(Error::OutOfBounds { rank, index, count, len }),
        }
    }
}

/// A shape that is in bounds on both sides, as `blocks` runs of `block` elements.
pub(super) struct Plan<'a> {
    pub(super) blocks: usize,
    pub(super) block: usize,
    index: usize,
    indices: &'a [usize],
    levels: &'a [Stride],
}

impl Shape<'_> {
    /// Checks the shape against a buffer of `buffer` elements and against its target.
    pub(super) fn plan(&self, buffer: usize, bounds: Bounds) -> Result<Plan<'_>> {
        let nothing = Plan { blocks: 0, block: 1, index: 0, indices: &[], levels: &[] };
        match self {
            &Self::Run(index) => {
                bounds.check(index, buffer)?;
                Ok(Plan { blocks: buffer.min(1), block: buffer, index, ..nothing })
            }
            Self::Indexed(indices) => {
                same_length("indices", indices.len(), buffer)?;
                indices.iter().try_for_each(|&index| bounds.check(index, 1))?;
                Ok(Plan { blocks: buffer, indices, ..nothing })
            }
            Self::Strided(index, levels) if levels.iter().any(|level| level.count == 0) => {
                bounds.check(*index, 0).map(|()| nothing)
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
                let total =
                    levels.iter().try_fold(1_usize, |all, level| all.checked_mul(level.count));
                let total =
                    total.ok_or_else(|| Error::Invalid("the strides' counts overflow".into()))?;
                let (mut block, mut levels) = (1, &levels[..]);
                while let [first, rest @ ..] = levels
                    && (first.local, first.remote) == (block, block)
                {
                    (block, levels) = (block * first.count, rest);
                }
                Ok(Plan { blocks: total / block, block, index: *index, indices: &[], levels })
            }
        }
    }
}

impl Plan<'_> {
    /// Where block `number` starts in the buffer and in the part.
    #[inline]
    pub(super) fn start(&self, mut number: usize) -> (usize, usize) {
        if let Some(&index) = self.indices.get(number) {
            return (number, index);
        }
        self.levels.iter().fold((0, self.index), |(local, remote), level| {
            let step = number % level.count;
            number /= level.count;
            (local + step * level.local, remote + step * level.remote)
        })
    }
}

#[inline]
pub(super) fn same_length(what: &str, given: usize, elements: usize) -> Result<()> {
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
            let planned = shape.plan(buffer, Bounds { rank: 0, len }).map(|plan| pairs(&plan)).ok();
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
            let planned = shape.plan(buffer, Bounds { rank: 0, len }).map(|plan| pairs(&plan)).ok();
            prop_assert_eq!(planned, fits.then(|| indices.iter().copied().enumerate().collect()));
        }

        #[test]
        fn a_run_is_accepted_exactly_when_it_fits(index in extreme(), count in extreme(), len in extreme()) {
            let fits = index as u128 + count as u128 <= len as u128;
            prop_assert_eq!(Shape::Run(index).plan(count, Bounds { rank: 0, len }).is_ok(), fits);
        }
    }
}
