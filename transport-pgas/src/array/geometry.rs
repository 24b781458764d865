//! Which rank has each element of an array, and where in its memory.

use std::ops::Range;

use transport_aggregate::Layout;
use transport_core::{Error, Result};

use super::{
    axis::Axis,
    coordinates::{Rectangle, for_each_row},
};

/// The same on every rank. Ranks fill the grid of parts in row-major order, and any more have none.
#[derive(Debug)]
pub(super) struct Geometry {
    pub(super) shape: Vec<usize>,
    pub(super) axes: Vec<Axis>,
    pub(super) halo: usize,
}

impl Geometry {
    /// The rank that has `index`, and its offset there.
    #[inline(always)]
    pub(super) fn locate(&self, index: &[usize]) -> Result<(usize, usize)> {
        if index.len() != self.axes.len() {
            return Err(self.out_of_bounds(index));
        }
        let (mut rank, mut offset) = (0, 0);
        for (dimension, (&at, axis)) in index.iter().zip(&self.axes).enumerate() {
            if at >= axis.len {
                return Err(self.out_of_bounds(index));
            }
            let (part, place) = axis.locate(at);
            if dimension > 0 {
                (rank, offset) = (rank * axis.parts, offset * (axis.len_at(part) + 2 * self.halo));
            }
            (rank, offset) = (rank + part, offset + place + self.halo);
        }
        Ok((rank, offset))
    }

    /// What locates an element by itself, if there is one dimension.
    pub(super) fn line(&self) -> Option<Layout> {
        if let [axis] = &self.axes[..] { axis.layout_of_indices() } else { None }
    }

    #[cold]
    fn out_of_bounds(&self, index: &[usize]) -> Error {
        let shape = &self.shape;
        Error::Invalid(format!("the index {index:?} is out of the bounds of an array of {shape:?}"))
    }

    /// The rectangle from `start` up to `end`, if that is within the array.
    pub(super) fn rectangle(&self, start: &[usize], end: &[usize]) -> Result<Vec<Range<usize>>> {
        let shape = &self.shape;
        let ranges = Vec::from_iter(start.iter().zip(end).map(|(&start, &end)| start..end));
        let is_within =
            ranges.iter().zip(shape).all(|(it, &len)| it.start <= it.end && it.end <= len);
        if is_within && [start.len(), end.len()] == [shape.len(); 2] {
            return Ok(ranges);
        }
        Err(Error::Invalid(format!("{start:?}..{end:?} is no slice of an array of {shape:?}")))
    }

    pub(super) fn block(&self, rank: usize) -> Block {
        let (mut rest, mut parts) = (rank, vec![0; self.axes.len()]);
        for (part, axis) in parts.iter_mut().zip(&self.axes).rev() {
            (*part, rest) = (rest % axis.parts, rest / axis.parts);
        }
        let lens = parts.iter().zip(&self.axes).map(|(&part, axis)| axis.len_at(part));
        let mut shape = Vec::from_iter(lens);
        let is_empty = rest > 0 || shape.contains(&0);
        if is_empty {
            shape.fill(0);
        }
        let halo = if is_empty { 0 } else { self.halo };
        let starts = parts.iter().zip(&self.axes).map(|(&part, axis)| axis.block_start(part));
        Block { starts: starts.collect(), parts, shape, halo }
    }

    pub(super) fn rank(&self, parts: impl IntoIterator<Item = usize>) -> usize {
        parts.into_iter().zip(&self.axes).fold(0, |rank, (part, axis)| rank * axis.parts + part)
    }
}

/// One rank's elements, in row-major order with a halo around them. Rank 0 has the most in every
/// dimension.
#[derive(Debug, Clone)]
pub(super) struct Block {
    /// Its place in the grid.
    pub(super) parts: Vec<usize>,
    /// Its first index in each dimension where its indices are adjacent.
    pub(super) starts: Vec<Option<usize>>,
    /// Without the halo.
    pub(super) shape: Vec<usize>,
    pub(super) halo: usize,
}

impl Block {
    /// How many cells it takes, with the halo.
    pub(super) fn len(&self) -> usize {
        self.shape.iter().map(|len| len + 2 * self.halo).product()
    }

    /// The places of its own elements. Those of the halo start at zero.
    pub(super) fn owned(&self) -> Vec<Range<usize>> {
        self.shape.iter().map(|len| self.halo..self.halo + len).collect()
    }

    #[inline]
    pub(super) fn offset(&self, places: &[usize]) -> usize {
        let extents = self.shape.iter().map(|len| len + 2 * self.halo);
        places.iter().zip(extents).fold(0, |offset, (place, extent)| offset * extent + place)
    }

    /// Gives `visit` the offsets of each stretch of the `elements` of a rectangle of places.
    #[inline]
    pub(super) fn for_each_run(
        &self,
        places: &Rectangle,
        elements: Range<usize>,
        mut visit: impl FnMut(Range<usize>),
    ) {
        for_each_row(places, elements, |first, len| {
            let start = self.offset(first);
            visit(start..start + len);
        });
    }
}

/// Gives each prime factor of `ranks`, the largest first, to the dimension whose parts are longest.
pub(super) fn default_grid(shape: &[usize], mut ranks: usize) -> Vec<usize> {
    let mut factors = Vec::new();
    for factor in 2..=ranks.isqrt() {
        while ranks.is_multiple_of(factor) {
            factors.push(factor);
            ranks /= factor;
        }
    }
    let mut grid = vec![1; shape.len()];
    for factor in factors.into_iter().chain([ranks]).rev() {
        // Of equals the first, since whole rows are adjacent in memory.
        let longest = (0..shape.len()).rev().max_by_key(|&it| shape[it].div_ceil(grid[it]));
        longest.into_iter().for_each(|it| grid[it] *= factor);
    }
    grid
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_grid_uses_every_rank_and_cuts_the_long_sides() {
        assert_eq!(default_grid(&[23, 17], 6), [3, 2]);
        assert_eq!(default_grid(&[100, 100], 2), [2, 1]);
        assert_eq!(default_grid(&[2, 1000], 7), [1, 7]);
        assert_eq!(default_grid(&[64, 64, 64], 4096), [16, 16, 16]);
    }
}
