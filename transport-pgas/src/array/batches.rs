//! Many single elements at once, through aggregation phases.

use transport_aggregate::{
    Phase,
    internal::{Lender, Private},
};
use transport_core::{AtomicOp, Element, Number, Result, record, runtime};

use super::{Array, Coordinates, geometry::Geometry};

impl<T: Element> Array<T> {
    /// Combines each value into the element at its index. Collective: when it returns, every
    /// member's updates have been applied.
    ///
    /// An index that is out of bounds is skipped. The call then does the rest, and fails on the
    /// member that gave it.
    #[track_caller]
    pub fn update<C: Coordinates>(
        &mut self,
        op: impl Into<AtomicOp>,
        updates: impl IntoIterator<Item = (C, T)>,
    ) -> Result<()>
    where
        T: Number,
    {
        let _call = record::enter_collective(self.team(), "update");
        self.push_all(self.phase()?.aggregate("update", op.into())?, updates)
    }

    /// Writes each value to its index, and is otherwise as [`update`](Self::update). Of several
    /// values for one index, any one stays.
    #[track_caller]
    pub fn scatter<C: Coordinates>(
        &mut self,
        values: impl IntoIterator<Item = (C, T)>,
    ) -> Result<()> {
        let _call = record::enter_collective(self.team(), "scatter");
        self.push_all(self.phase()?.scatter()?, values)
    }

    /// [`update`](Self::update) by a closure. The owner calls it for each value, with the element's
    /// place in [`Local::as_slice`](super::Local::as_slice) and the element.
    #[track_caller]
    pub fn apply<C: Coordinates, V: Element>(
        &mut self,
        values: impl IntoIterator<Item = (C, V)>,
        action: impl FnMut(usize, &mut T, V) + Send,
    ) -> Result<()> {
        let _call = record::enter_collective(self.team(), "apply");
        let phase = self.phase()?.apply(action)?;
        let mut pusher = phase.pusher();
        let pushed =
            locate_all(&self.geometry, values, |rank, at, value| pusher.push(rank, at, value));
        drop(pusher);
        phase.finish().and(pushed)
    }

    /// Reads the element at each index. Collective. An index that is out of bounds fails the call
    /// on the member that gave it.
    #[track_caller]
    pub fn gather<C: Coordinates>(
        &mut self,
        indices: impl IntoIterator<Item = C>,
    ) -> Result<Vec<T>> {
        let _call = record::enter_collective(self.team(), "gather");
        let phase = self.phase()?.gather()?;
        let mut reader = phase.reader();
        let indices = indices.into_iter().map(|index| (index, ()));
        let pushed =
            locate_all(&self.geometry, indices, |rank, offset, ()| reader.push(rank, offset));
        let values = reader.results();
        drop(reader);
        phase.finish().and(pushed).and(values)
    }

    fn push_all<C: Coordinates>(
        &self,
        phase: Phase<'_, T>,
        items: impl IntoIterator<Item = (C, T)>,
    ) -> Result<()> {
        let mut pusher = phase.pusher();
        let pushed =
            locate_all(&self.geometry, items, |rank, at, value| pusher.push(rank, at, value));
        drop(pusher);
        phase.finish().and(pushed)
    }

    /// The callers take `&mut self`, since progress could not apply anything inside a `with`.
    fn phase(&self) -> Result<Private<'_, T>> {
        runtime::check_may_wait()?;
        let state = self.cells.state.clone();
        Ok(Private {
            team: self.team(),
            cells: Lender::new(move |access| state.with(|cells| access(cells.as_mut_slice()))),
            len: self.block.len(),
            longest: self.geometry.block(0).len(),
            detail: self.name(),
        })
    }
}

/// Pushes the items that are in bounds, and returns the error of the first that is not.
#[inline(always)]
fn locate_all<C: Coordinates, V>(
    geometry: &Geometry,
    items: impl IntoIterator<Item = (C, V)>,
    mut push: impl FnMut(usize, usize, V) -> Result<()>,
) -> Result<()> {
    let mut refusal = None;
    // A copy stays in registers, where the stores of a push cannot be taken to change it.
    let (line, halo) = (geometry.line(), geometry.halo);
    for (index, value) in items {
        let place = match (index.coordinates(), line) {
            (&[at], Some(line)) if at < line.global_len() => {
                let (rank, place) = line.locate(at);
                Ok((rank, place + halo))
            }
            (index, _) => geometry.locate(index),
        };
        match place {
            Ok((rank, offset)) => push(rank, offset, value)?,
            Err(error) => drop(refusal.get_or_insert(error)),
        }
    }
    refusal.map_or(Ok(()), Err)
}
