//! Waiting for other ranks' writes to this rank's cells.

use super::{Region, access::Access};
use crate::{
    backend::{AtomicOp, cpu},
    engine::Progress,
    error::{Error, Result},
    memory::Origin,
    number::Number,
    record::Kind,
    request::Request,
};

/// How many cells are read under the region's lock at a time.
const CHUNK: usize = 32;

/// How many cells must meet a wait's condition.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    Any,
    Some,
    All,
}

impl<T: Number> Region<T> {
    /// Waits until this rank's own cell `index` meets `condition`, and returns its value. Writes
    /// that were fenced before the one that is seen are visible afterwards.
    ///
    /// If it has to wait, it sends its context's writes on their way, since a peer may be waiting
    /// for them.
    #[track_caller]
    pub fn wait_until(&self, index: usize, mut condition: impl FnMut(T) -> bool) -> Result<T> {
        let _call = self.access.engine().enter("wait_until", Kind::Other);
        let (mut cells, mut seen) = ([index], T::default());
        let waiting = self.access.watch(&mut cells, Until::Any, |_, value| {
            seen = value;
            condition(value)
        });
        self.access.engine().block_on(waiting).map(|()| seen)
    }

    /// [`wait_until`](Self::wait_until) any of `cells` meets `condition`, which is given its index
    /// and value. Returns the first that does, or `None` if there are no cells.
    #[track_caller]
    pub fn wait_until_any(
        &self,
        cells: impl IntoIterator<Item = usize>,
        condition: impl FnMut(usize, T) -> bool,
    ) -> Result<Option<(usize, T)>> {
        let _call = self.access.engine().enter("wait_until_any", Kind::Other);
        let waiting = self.access.collect(self.listed(cells), Until::Any, condition);
        Ok(self.access.engine().block_on(waiting)?.pop())
    }

    /// [`wait_until_any`](Self::wait_until_any), returning all the cells that meet `condition`.
    #[track_caller]
    pub fn wait_until_some(
        &self,
        cells: impl IntoIterator<Item = usize>,
        condition: impl FnMut(usize, T) -> bool,
    ) -> Result<Vec<(usize, T)>> {
        let _call = self.access.engine().enter("wait_until_some", Kind::Other);
        let waiting = self.access.collect(self.listed(cells), Until::Some, condition);
        self.access.engine().block_on(waiting)
    }

    /// [`wait_until`](Self::wait_until) each of `cells` has been seen to meet `condition`.
    #[track_caller]
    pub fn wait_until_all(
        &self,
        cells: impl IntoIterator<Item = usize>,
        condition: impl FnMut(usize, T) -> bool,
    ) -> Result<()> {
        let _call = self.access.engine().enter("wait_until_all", Kind::Other);
        let mut cells = self.listed(cells);
        self.access.engine().block_on(self.access.watch(&mut cells, Until::All, condition))
    }

    /// [`wait_until`](Self::wait_until), without blocking. Dropping the request ends the wait.
    #[track_caller]
    pub fn wait_until_async(
        &self,
        index: usize,
        mut condition: impl FnMut(T) -> bool + Send + 'static,
    ) -> Request<T> {
        let _call = self.access.engine().enter("wait_until_async", Kind::Other);
        self.start_wait([index], Until::Any, move |_, value| condition(value)).map(|met| met[0].1)
    }

    /// [`wait_until_any`](Self::wait_until_any), without blocking. Dropping the request ends the wait.
    #[track_caller]
    pub fn wait_until_any_async(
        &self,
        cells: impl IntoIterator<Item = usize>,
        condition: impl FnMut(usize, T) -> bool + Send + 'static,
    ) -> Request<Option<(usize, T)>> {
        let _call = self.access.engine().enter("wait_until_any_async", Kind::Other);
        self.start_wait(cells, Until::Any, condition).map(|mut met| met.pop())
    }

    /// [`wait_until_some`](Self::wait_until_some), without blocking. Dropping the request ends the wait.
    #[track_caller]
    pub fn wait_until_some_async(
        &self,
        cells: impl IntoIterator<Item = usize>,
        condition: impl FnMut(usize, T) -> bool + Send + 'static,
    ) -> Request<Vec<(usize, T)>> {
        let _call = self.access.engine().enter("wait_until_some_async", Kind::Other);
        self.start_wait(cells, Until::Some, condition)
    }

    /// [`wait_until_all`](Self::wait_until_all), without blocking. Dropping the request ends the wait.
    #[track_caller]
    pub fn wait_until_all_async(
        &self,
        cells: impl IntoIterator<Item = usize>,
        condition: impl FnMut(usize, T) -> bool + Send + 'static,
    ) -> Request<()> {
        let _call = self.access.engine().enter("wait_until_all_async", Kind::Other);
        self.start_wait(cells, Until::All, condition).map(drop)
    }

    /// Stops at the first that is out of bounds, which the wait refuses: a range may have no end.
    fn listed(&self, cells: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let (len, mut in_bounds) = (self.local_len(), true);
        cells
            .into_iter()
            .take_while(|&index| std::mem::replace(&mut in_bounds, index < len))
            .collect()
    }

    fn start_wait(
        &self,
        cells: impl IntoIterator<Item = usize>,
        until: Until,
        condition: impl FnMut(usize, T) -> bool + Send + 'static,
    ) -> Request<Vec<(usize, T)>> {
        let (access, cells) = (self.access.clone(), self.listed(cells));
        let waiting = async move { access.collect(cells, until, condition).await };
        Request::start(self.access.engine(), waiting).cancel_on_drop(drop)
    }
}

impl Access {
    /// [`watch`](Self::watch), returning the cells that met `condition`.
    async fn collect<T: Number>(
        &self,
        mut cells: Vec<usize>,
        until: Until,
        mut condition: impl FnMut(usize, T) -> bool,
    ) -> Result<Vec<(usize, T)>> {
        let mut met = Vec::new();
        let note = |index, value| {
            let holds = condition(index, value);
            met.extend(holds.then_some((index, value)));
            holds
        };
        self.watch(&mut cells, until, note).await.map(|()| met)
    }

    /// Reads `cells` again and again. One that has met `condition` is not read again.
    async fn watch<T: Number>(
        &self,
        mut cells: &mut [usize],
        until: Until,
        mut condition: impl FnMut(usize, T) -> bool,
    ) -> Result<()> {
        let (engine, team) = (self.engine(), &self.handle.team);
        if self.handle.memory.origin == Origin::Opened {
            return Err(Error::Invalid(
                "only the rank that shared this memory can wait on it".into(),
            ));
        }
        let bounds = self.bounds(team.rank(), size_of::<T>())?;
        cells.iter().try_for_each(|&index| bounds.check(index, 1))?;
        let (mut wait, mut released) = (engine.call("wait_until").wait(), false);
        loop {
            let (mut unmet, mut digest) = (0, 0_u64);
            for start in (0..cells.len()).step_by(CHUNK) {
                let (mut values, chunk) =
                    ([T::default(); CHUNK], start..cells.len().min(start + CHUNK));
                // SAFETY: the cells are in bounds.
                unsafe { self.load(&cells[chunk.clone()], &mut values) }?;
                for (position, value) in chunk.zip(values) {
                    let index = cells[position];
                    if !condition(index, value) {
                        (cells[unmet], unmet) = (index, unmet + 1);
                        digest = digest.wrapping_mul(31).wrapping_add(bits(value));
                    } else if until == Until::Any {
                        return Ok(());
                    }
                }
            }
            if unmet == 0 || until == Until::Some && unmet < cells.len() {
                return Ok(());
            }
            cells = &mut cells[..unmet];
            if !std::mem::replace(&mut released, true) {
                self.context.release_writes(engine);
            }
            wait.pause_with(|| {
                Progress::new(digest.wrapping_add(unmet as u64), team.0.only_peer())
            })
            .await?;
        }
    }

    /// # Safety
    /// `cells` must be in the bounds of this rank's part.
    #[inline]
    unsafe fn load<T: Number>(&self, cells: &[usize], values: &mut [T]) -> Result<()> {
        let loaded = self.handle.memory.local.share(|base, _| {
            for (&index, value) in cells.iter().zip(values) {
                // SAFETY: the cell is in bounds, and aligned as every element of the region is.
                *value = unsafe {
                    cpu::atomic(base.cast::<T>().add(index), AtomicOp::Load, *value, *value)
                };
            }
        });
        self.engine().alive().and(loaded)
    }
}

fn bits<T: Number>(value: T) -> u64 {
    bytemuck::bytes_of(&value).iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}
