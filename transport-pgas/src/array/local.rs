//! A rank's own part of an array, while it is borrowed.

use std::{
    fmt,
    ops::{Index, IndexMut},
};

use super::{
    Coordinates,
    coordinates::{for_each_row, volume},
    geometry::{Block, Geometry},
};

/// This rank's elements of an [`Array`](super::Array), and its halo.
///
/// It is indexed by global indices. As with a slice, `local[index]` panics where
/// [`get`](Self::get) gives `None`.
pub struct Local<'a, T> {
    pub(super) cells: &'a mut [T],
    pub(super) geometry: &'a Geometry,
    pub(super) block: &'a Block,
}

impl<T> Local<'_, T> {
    /// How many elements this rank owns in each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.block.shape
    }

    /// The global indices that this rank owns in `dimension`, in order.
    pub fn indices(&self, dimension: usize) -> impl Iterator<Item = usize> {
        let places = 0..self.block.shape.get(dimension).copied().unwrap_or(0);
        places.map(move |it| self.geometry.axes[dimension].global(self.block.parts[dimension], it))
    }

    /// All cells in row-major order, for a kernel of your own. A halo adds its width to both ends
    /// of every dimension, also at the array's edge. A rank that owns nothing has no halo.
    pub fn as_slice(&self) -> &[T] {
        self.cells
    }

    /// [`as_slice`](Self::as_slice), to change them.
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        self.cells
    }

    /// The element at a global index, if this rank owns it or has it in its halo.
    #[inline(always)]
    pub fn get(&self, index: impl Coordinates) -> Option<&T> {
        self.cells.get(self.offset(index.coordinates())?)
    }

    /// [`get`](Self::get), to change it.
    #[inline(always)]
    pub fn get_mut(&mut self, index: impl Coordinates) -> Option<&mut T> {
        self.offset(index.coordinates()).and_then(|offset| self.cells.get_mut(offset))
    }

    /// Gives `visit` each element that this rank owns, with its global index, in row-major order.
    #[inline]
    pub fn for_each(&mut self, mut visit: impl FnMut(&[usize], &mut T)) {
        let Self { cells, geometry: Geometry { axes, .. }, block } = self;
        let (owned, last, mut index) = (block.owned(), axes.len() - 1, vec![0; axes.len()]);
        let global = |it: usize, place| axes[it].global(block.parts[it], place - block.halo);
        for_each_row(&owned, 0..volume(&owned), |first, len| {
            (0..last).for_each(|it| index[it] = global(it, first[it]));
            let (mut row, mut place) = (&mut cells[block.offset(first)..][..len], first[last]);
            while !row.is_empty() {
                let adjacent;
                (adjacent, row) = row.split_at_mut(axes[last].adjacent(place).min(row.len()));
                for (at, cell) in (global(last, place)..).zip(&mut *adjacent) {
                    index[last] = at;
                    visit(&index, cell);
                }
                place += adjacent.len();
            }
        });
    }

    #[inline(always)]
    fn offset(&self, index: &[usize]) -> Option<usize> {
        let Block { parts, starts, shape, halo } = self.block;
        if index.len() != shape.len() {
            return None;
        }
        index.iter().enumerate().try_fold(0, |offset, (it, &at)| {
            let (axis, extent) = (&self.geometry.axes[it], shape[it] + 2 * halo);
            let place = match starts[it] {
                _ if at >= axis.len => None,
                Some(start) => (at + halo).checked_sub(start),
                None => Some(axis.locate(at)).filter(|found| found.0 == parts[it]).map(|it| it.1),
            };
            place.filter(|&place| place < extent).map(|place| offset * extent + place)
        })
    }

    #[cold]
    #[track_caller]
    fn refuse(&self, index: &[usize]) -> ! {
        panic!("this rank has no element {index:?} of the array of {:?}", self.geometry.shape)
    }
}

impl<T, C: Coordinates> Index<C> for Local<'_, T> {
    type Output = T;

    #[inline(always)]
    #[track_caller]
    fn index(&self, index: C) -> &T {
        let Some(offset) = self.offset(index.coordinates()) else {
            self.refuse(index.coordinates())
        };
        &self.cells[offset]
    }
}

impl<T, C: Coordinates> IndexMut<C> for Local<'_, T> {
    #[inline(always)]
    #[track_caller]
    fn index_mut(&mut self, index: C) -> &mut T {
        let Some(offset) = self.offset(index.coordinates()) else {
            self.refuse(index.coordinates())
        };
        &mut self.cells[offset]
    }
}

impl<T> fmt::Debug for Local<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Local {:?} of an array of {:?}", self.block.shape, self.geometry.shape)
    }
}
