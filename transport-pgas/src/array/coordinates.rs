//! Indices with any number of dimensions, and walking over a rectangle of them.

use std::{ops::Range, slice};

/// An index or a shape: a `usize`, or an array, slice or vector with one for each dimension.
pub trait Coordinates: sealed::Sealed {}

impl<C: sealed::Sealed> Coordinates for C {}

mod sealed {
    pub trait Sealed {
        fn coordinates(&self) -> &[usize];
    }
}

impl sealed::Sealed for usize {
    #[inline(always)]
    fn coordinates(&self) -> &[usize] {
        slice::from_ref(self)
    }
}

impl<const N: usize> sealed::Sealed for [usize; N] {
    #[inline(always)]
    fn coordinates(&self) -> &[usize] {
        self
    }
}

impl sealed::Sealed for [usize] {
    #[inline(always)]
    fn coordinates(&self) -> &[usize] {
        self
    }
}

impl sealed::Sealed for Vec<usize> {
    #[inline(always)]
    fn coordinates(&self) -> &[usize] {
        self
    }
}

impl<C: sealed::Sealed + ?Sized> sealed::Sealed for &C {
    #[inline(always)]
    fn coordinates(&self) -> &[usize] {
        C::coordinates(self)
    }
}

/// A range in each of one or more dimensions.
pub(super) type Rectangle = [Range<usize>];

pub(super) fn volume(rectangle: &Rectangle) -> usize {
    rectangle.iter().map(Range::len).product()
}

/// Takes the `elements` of `rectangle` in row-major order, and gives `visit` the first index and
/// the length of each stretch of them along the last dimension.
#[inline]
pub(super) fn for_each_row(
    rectangle: &Rectangle,
    elements: Range<usize>,
    mut visit: impl FnMut(&[usize], usize),
) {
    if elements.is_empty() {
        return;
    }
    let (mut index, mut rest) = (vec![0; rectangle.len()], elements.start);
    for (at, range) in index.iter_mut().zip(rectangle).rev() {
        (*at, rest) = (range.start + rest % range.len(), rest / range.len());
    }
    let (last, mut left) = (rectangle.len() - 1, elements.len());
    while left > 0 {
        let len = left.min(rectangle[last].end - index[last]);
        visit(&index, len);
        left -= len;
        index[last] = rectangle[last].start;
        for (at, range) in index[..last].iter_mut().zip(rectangle).rev() {
            *at += 1;
            if *at < range.end {
                break;
            }
            *at = range.start;
        }
    }
}
