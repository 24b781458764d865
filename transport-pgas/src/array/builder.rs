//! Making an array.

use std::{any::type_name, marker::PhantomData};

use transport_core::{Element, Error, Result, Team, record};

use super::{
    Array, Coordinates, Distribution,
    axis::Axis,
    cells::Cells,
    geometry::{Geometry, default_grid},
    halos::Neighbours,
    slices,
};
use crate::{
    Object,
    calls::{Traffic, free_dropped},
};

pub(super) const MAX_DIMENSIONS: usize = 32;

/// The choices for a new [`Array`]. By default it has balanced blocks and no halo.
#[derive(Debug, Clone)]
#[must_use = "`build` makes the array"]
pub struct ArrayBuilder<'a, T> {
    team: &'a Team,
    shape: Vec<usize>,
    distributions: Vec<Distribution>,
    grid: Option<Vec<usize>>,
    halo: usize,
    element: PhantomData<T>,
}

impl<'a, T: Element> ArrayBuilder<'a, T> {
    pub(crate) fn new(team: &'a Team, shape: impl Coordinates) -> Self {
        let (shape, distributions) = (shape.coordinates().to_vec(), vec![Distribution::Block]);
        Self { team, shape, distributions, grid: None, halo: 0, element: PhantomData }
    }

    /// How each dimension is dealt out. A single distribution stands for all.
    pub fn distribution(self, distributions: impl IntoIterator<Item = Distribution>) -> Self {
        Self { distributions: distributions.into_iter().collect(), ..self }
    }

    /// Into how many parts each dimension is cut. Ranks take them in row-major order, and any
    /// that are left over have no elements. By default the blocks are as near to cubes as can be.
    pub fn grid(self, parts: impl Coordinates) -> Self {
        Self { grid: Some(parts.coordinates().to_vec()), ..self }
    }

    /// Surrounds each block with `width` cells, for [`Array::exchange_halos`]. A dimension is then
    /// cut into no more parts than leave each that wide.
    #[doc(alias = "ghost cells")]
    pub fn halo(self, width: usize) -> Self {
        Self { halo: width, ..self }
    }

    /// Makes the array, all zeros. Collective: it fails on all members unless they chose the same.
    #[track_caller]
    pub fn build(self) -> Result<Array<T>> {
        let _call = record::enter_collective(self.team, "array");
        let Self { team, shape, distributions, grid, halo, .. } = &self;
        let name = type_name::<T>();
        let detail = format!("of {shape:?} {name}, {distributions:?}, grid {grid:?}, halo {halo}");
        free_dropped(team, "array", &detail)?;
        let geometry = self.geometry();
        let cells = geometry
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|geometry| Cells::zeroed(team, geometry));
        let cells = Object::agree(team, ("array", detail), cells, Traffic::Awaited)?;
        let geometry = geometry?;
        let block = geometry.block(team.rank());
        let serve = slices::serve(&cells, block.clone())?;
        let neighbours = Neighbours::of(&geometry, &block);
        Ok(Array { cells, serve, geometry, block, neighbours })
    }

    fn geometry(&self) -> Result<Geometry> {
        let Self { team, shape, distributions, halo, .. } = self;
        let (halo, ranks) = (*halo, team.size());
        let refuse = |why: String| Err(Error::Invalid(format!("an array of {shape:?} {why}")));
        if !(1..=MAX_DIMENSIONS).contains(&shape.len()) {
            return refuse(format!("must have 1 to {MAX_DIMENSIONS} dimensions"));
        }
        let padded = |len: &usize| len.saturating_add(halo.saturating_mul(2)).max(1);
        if shape.iter().map(padded).fold(size_of::<T>(), usize::saturating_mul)
            > isize::MAX as usize
        {
            return refuse("has more bytes than can be counted".into());
        }
        if distributions.len() != 1 && distributions.len() != shape.len() {
            return refuse(format!("cannot have the distributions {distributions:?}"));
        }
        if halo > 0 && distributions.iter().any(|&it| it != Distribution::Block) {
            return refuse("can have a halo only if it is distributed in blocks".into());
        }
        let grid = self.grid.clone().unwrap_or_else(|| default_grid(shape, ranks));
        let parts = grid.iter().copied().fold(1, usize::saturating_mul);
        if grid.len() != shape.len() || !(1..=ranks).contains(&parts) {
            return refuse(format!("on {ranks} rank(s) cannot have the grid {grid:?}"));
        }
        let axes = shape.iter().zip(grid).zip(distributions.iter().cycle());
        let axes = axes.map(|((&len, parts), &distribution)| {
            let most = len.checked_div(halo).map_or(parts, |most| most.max(1));
            Axis::new(len, parts.min(most), distribution)
        });
        Ok(Geometry { shape: shape.clone(), axes: axes.collect::<Result<_>>()?, halo })
    }
}
