//! Filling halos from the neighbouring blocks.
//!
//! Dimensions go one after the other, and a face includes the halos of the earlier ones, which
//! fills the corners. A face is a message, which crosses the network once. A put with a signal would
//! take two round trips on a library that has no fence.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use transport_core::{Element, Error, Result, record, runtime};

use super::{
    Array,
    coordinates::volume,
    geometry::{Block, Geometry},
};

/// This rank's neighbours in one dimension.
pub(super) struct Neighbours {
    /// Each one's rank, and the face that is to go there or has come from there.
    faces: Vec<(usize, Vec<u8>)>,
    /// The places that each one needs, and those that it fills.
    edges: Vec<Vec<Range<usize>>>,
    halos: Vec<Vec<Range<usize>>>,
}

/// The places from `start` that are as wide as the halo in `dimension`.
fn face(block: &Block, dimension: usize, start: usize) -> Vec<Range<usize>> {
    let mut places = block.owned();
    places[..dimension].iter_mut().for_each(|range| *range = 0..range.end + block.halo);
    places[dimension] = start..start + block.halo;
    places
}

impl Neighbours {
    /// Those of each dimension in which `block` has any.
    pub(super) fn of(geometry: &Geometry, block: &Block) -> Vec<Self> {
        let cut =
            (0..block.shape.len()).filter(|&it| block.halo > 0 && geometry.axes[it].parts > 1);
        cut.map(|dimension| Self::along(dimension, geometry, block)).collect()
    }

    fn along(dimension: usize, geometry: &Geometry, block: &Block) -> Self {
        let (part, len, width) = (block.parts[dimension], block.shape[dimension], block.halo);
        let mut all = Self { faces: Vec::new(), edges: Vec::new(), halos: Vec::new() };
        for (part, edge, halo) in [(part.wrapping_sub(1), width, 0), (part + 1, len, len + width)] {
            if part < geometry.axes[dimension].parts {
                let mut parts = block.parts.clone();
                parts[dimension] = part;
                all.faces.push((geometry.rank(parts), Vec::new()));
                all.edges.push(face(block, dimension, edge));
                all.halos.push(face(block, dimension, halo));
            }
        }
        all
    }

    fn pack<T: Element>(&mut self, block: &Block, cells: &[T]) {
        for ((_, face), edge) in self.faces.iter_mut().zip(&self.edges) {
            face.clear();
            block.for_each_run(edge, 0..volume(edge), |run| {
                face.extend_from_slice(cast_slice(&cells[run]));
            });
        }
    }

    fn unpack<T: Element>(&self, block: &Block, cells: &mut [T]) -> Result<()> {
        for ((rank, face), halo) in self.faces.iter().zip(&self.halos) {
            if face.len() != volume(halo) * size_of::<T>() {
                return Err(Error::Protocol(format!("rank {rank} sent a halo of another size")));
            }
            let mut rest = &face[..];
            block.for_each_run(halo, 0..volume(halo), |run| {
                let front;
                (front, rest) = rest.split_at(run.len() * size_of::<T>());
                cast_slice_mut(&mut cells[run]).copy_from_slice(front);
            });
        }
        Ok(())
    }
}

impl<T: Element> Array<T> {
    /// Copies the neighbours' elements into this rank's halo, corners included. Every member must
    /// call it equally often, but each waits only for its neighbours.
    #[doc(alias("ghost cells", "update_ghosts"))]
    #[track_caller]
    pub fn exchange_halos(&mut self) -> Result<()> {
        const CALL: &str = "exchange_halos";
        let _call = record::enter(self.team(), CALL);
        runtime::check_may_wait()?;
        let Self { cells, block, geometry, neighbours, .. } = self;
        if geometry.halo == 0 {
            return Err(Error::Invalid("the array was built without a halo".into()));
        }
        neighbours.iter_mut().try_for_each(|pair| {
            cells.state.with(|cells| pair.pack(block, cells.as_mut_slice()))?;
            runtime::neighbour_alltoall(cells.team(), CALL, cells.number as u64, &mut pair.faces)?;
            cells.state.with(|cells| pair.unpack(block, cells.as_mut_slice()))?
        })
    }
}
