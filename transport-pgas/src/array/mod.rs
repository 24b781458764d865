//! Distributed arrays.
//!
//! A rank's block is the state of an object, so only that rank touches it, and under a lock.
//! `slices` and `indexed` reach it by calls, `batches` by aggregation phases, and `halos` by messages.

mod axis;
mod batches;
mod builder;
mod cells;
mod coordinates;
mod geometry;
mod halos;
mod indexed;
mod local;
mod npy;
mod reduce;
mod slices;

use std::{any::type_name, fmt};

pub use axis::Distribution;
pub use builder::ArrayBuilder;
pub use coordinates::Coordinates;
pub use local::Local;
pub(crate) use npy::load_new;
use transport_core::{Element, Result, Team};

use self::{
    cells::Cells,
    geometry::{Block, Geometry},
    halos::Neighbours,
};
use crate::{Handler, Object, PlainVec};

/// An array of one or more dimensions that is spread over a team, and used by global indices.
///
/// Other ranks' reads and writes are done by the owner, inside any of its waits. The memory is freed
/// by the team's next new array or `finish` after every member has dropped the array.
#[doc(alias("global array", "coarray", "dist_array"))]
pub struct Array<T> {
    cells: Object<Cells<T>>,
    serve: Handler<[u8], PlainVec<u8>>,
    geometry: Geometry,
    block: Block,
    neighbours: Vec<Neighbours>,
}

impl<T: Element> Array<T> {
    /// The team that made it.
    pub fn team(&self) -> &Team {
        self.cells.team()
    }

    /// Its length in each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.geometry.shape
    }

    /// The member that has the element at `index`.
    #[inline]
    pub fn owner(&self, index: impl Coordinates) -> Result<usize> {
        self.geometry.locate(index.coordinates()).map(|(rank, _)| rank)
    }

    /// Lends this rank's elements to `access`, which must not wait, as in [`Object::with`]. Other
    /// ranks' gets and puts are held until it returns.
    pub fn with<R>(&self, access: impl FnOnce(Local<'_, T>) -> R) -> Result<R> {
        let Self { geometry, block, .. } = self;
        self.cells.with(|cells| access(Local { cells: cells.as_mut_slice(), geometry, block }))
    }

    /// What the members of a collective call must agree on.
    fn name(&self) -> String {
        format!("array {} of {:?}", self.cells.number, self.shape())
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array<{}> of {:?}", type_name::<T>(), self.geometry.shape)
    }
}
