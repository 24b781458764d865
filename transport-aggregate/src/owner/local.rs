//! Applying records with this rank's CPU.

use std::sync::Arc;

use transport_core::{
    Element, Error, Result,
    backend::Work,
    extend::{self, Lent, Shared},
};

use super::{Action, changed::Changed};
use crate::push::Records;

/// This rank's part of the region.
#[derive(Clone)]
pub(crate) enum Local<T> {
    Lent(Lender<T>),
    Shared(Shared<T>),
}

type Lend<T> = dyn Fn(&mut dyn FnMut(&mut [T])) -> Result<()> + Send + Sync;

/// Lends cells that no other rank can touch.
#[derive(Clone)]
pub struct Lender<T>(Arc<Lend<T>>);

impl<T: Element> Lender<T> {
    /// `lend` calls its argument once with the cells, or else fails.
    pub fn new(
        lend: impl Fn(&mut dyn FnMut(&mut [T])) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(lend))
    }

    pub(crate) fn of(lent: Lent<T>) -> Self {
        Self::new(move |access| lent.with(access))
    }

    #[inline]
    pub(crate) fn with<R>(&self, access: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (mut access, mut result) = (Some(access), None);
        (self.0)(&mut |cells| result = access.take().map(|access| access(cells)))?;
        result.ok_or_else(|| Error::Protocol("a phase's cells were not lent".into()))
    }
}

impl<T: Element> Local<T> {
    pub(crate) fn read(&self, indices: &[usize], rank: usize, len: usize) -> Result<Vec<T>> {
        let read = |get: &dyn Fn(usize) -> Option<T>| {
            let one = |&index| get(index).ok_or(Error::OutOfBounds { rank, index, count: 1, len });
            indices.iter().map(one).collect()
        };
        match self {
            Self::Lent(lent) => lent.with(|cells| read(&|index| cells.get(index).copied())),
            Self::Shared(shared) => shared.with(|cells| read(&|index| cells.get(index))),
        }?
    }

    /// Writes what the cells held to any `answer`. Returns the kind of work that it was.
    pub(super) fn apply<A: Action<Cell = T>>(
        &self,
        action: A,
        records: Records<'_, A::Operand>,
        answer: Option<&mut [u8]>,
        changed: Option<&mut Changed>,
    ) -> Result<Work> {
        let batch = Batch { action, records, answer, changed };
        match self {
            Self::Lent(lent) => lent.with(|cells| {
                // A loop of its own, which has no jump table in it.
                if let (Some(action), None, None) =
                    (action.as_constant(), &batch.answer, &batch.changed)
                {
                    let act = |cells: &mut [T], index: usize, operand| {
                        cells.get_mut(index).map(|cell| action.plain(cell, operand))
                    };
                    return records.visit(cells, extend::prefetch, act).map(|()| Work::Plain);
                }
                let act = move |cells: &mut [T], index: usize, operand, _| {
                    let cell = cells.get_mut(index)?;
                    let old = *cell;
                    action.plain(cell, operand);
                    Some(old)
                };
                batch.run(cells, extend::prefetch, act).map(|()| Work::Plain)
            }),
            Self::Shared(shared) => shared.with(|mut cells| {
                let act = move |cells: &mut _, index, operand, fetch| {
                    action.shared(*cells, index, operand, fetch)
                };
                batch.run(&mut cells, |cells, index| cells.prefetch(index), act).map(|()| A::SHARED)
            }),
        }?
    }
}

struct Batch<'a, A: Action> {
    action: A,
    records: Records<'a, A::Operand>,
    answer: Option<&'a mut [u8]>,
    changed: Option<&'a mut Changed>,
}

impl<A: Action> Batch<'_, A> {
    /// Has a loop for each common case, so that none pays for what only another needs.
    #[inline(always)]
    fn run<C: ?Sized>(
        self,
        cells: &mut C,
        prefetch: impl Fn(&C, usize),
        act: impl Fn(&mut C, usize, A::Operand, bool) -> Option<A::Cell>,
    ) -> Result<()> {
        let Self { action, records, answer, changed } = self;
        let places = answer.map(|answer| answer.chunks_exact_mut(size_of::<A::Cell>()));
        match (places, changed) {
            (None, None) => records.visit(cells, prefetch, move |cells, index, operand| {
                act(cells, index, operand, false).map(drop)
            }),
            (Some(mut places), None) => {
                records.visit(cells, prefetch, move |cells, index, operand| {
                    let old = act(cells, index, operand, true)?;
                    places.next()?.copy_from_slice(bytemuck::bytes_of(&old));
                    Some(())
                })
            }
            (mut places, Some(changed)) => {
                records.visit(cells, prefetch, move |cells, index, operand| {
                    let old = act(cells, index, operand, true)?;
                    if let Some(places) = &mut places {
                        places.next()?.copy_from_slice(bytemuck::bytes_of(&old));
                    }
                    if action.changes(old, operand) { changed.mark(index) } else { Some(()) }
                })
            }
        }
    }
}
