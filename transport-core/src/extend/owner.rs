//! This rank's part of a region, for code that runs inside progress.
//!
//! The closures here run under the region's lock, so they must not wait or use the region again.

use std::{
    marker::PhantomData,
    slice,
    sync::{Arc, Mutex},
};

use crate::{
    backend::{AtomicOp, Auditor, cpu, lock},
    error::Result,
    number::Number,
    region::{Element, Exclusive, ExclusivePhase, Handle, Region},
    request::Request,
};

/// This rank's part of a region while other ranks may be using it too.
#[derive(Clone)]
pub struct Shared<T> {
    handle: Arc<Handle>,
    element: PhantomData<fn() -> T>,
}

impl<T: Element> Shared<T> {
    /// It does not count as a handle, so it does not hinder an exclusive phase, but fails in one.
    pub fn new(region: &Region<T>) -> Self {
        Self { handle: region.handle().clone(), element: PhantomData }
    }

    /// Runs `access` on the cells.
    #[inline]
    pub fn with<R>(&self, access: impl FnOnce(Cells<'_, T>) -> R) -> Result<R> {
        let local = &self.handle.memory.local;
        local.share(|base, bytes| {
            let (len, auditor) = (bytes / size_of::<T>(), local.auditor());
            access(Cells { start: base.cast(), len, auditor, lock: PhantomData })
        })
    }
}

/// Elements that others may touch at the same time. An index out of bounds gives `None`.
#[derive(Clone, Copy)]
pub struct Cells<'a, T> {
    start: *mut T,
    len: usize,
    auditor: Option<&'a dyn Auditor>,
    lock: PhantomData<&'a T>,
}

impl<T: Element> Cells<'_, T> {
    #[inline(always)]
    fn at(self, index: usize) -> Option<*mut T> {
        (index < self.len).then(|| self.start.wrapping_add(index))
    }

    /// Reads an element.
    #[inline(always)]
    pub fn get(self, index: usize) -> Option<T> {
        let mut value = T::zeroed();
        // SAFETY: in bounds, and aligned as every element is.
        unsafe { cpu::read(self.at(index)?, slice::from_mut(&mut value)) };
        Some(value)
    }

    /// Writes an element.
    #[inline(always)]
    pub fn set(self, index: usize, value: T) -> Option<()> {
        // SAFETY: as in `get`.
        unsafe { cpu::write(self.at(index)?, slice::from_ref(&value)) };
        Some(())
    }

    pub(crate) fn write(self, index: usize, values: &[T]) -> Option<()> {
        (values.len() <= self.len.checked_sub(index)?).then(|| {
            // SAFETY: as in `get`.
            unsafe { cpu::write(self.start.wrapping_add(index), values) }
        })
    }

    /// Starts bringing an element into the cache.
    #[inline(always)]
    pub fn prefetch(self, index: usize) {
        cpu::prefetch(self.start.wrapping_add(index));
    }
}

impl<T: Number> Cells<'_, T> {
    /// Applies `op` with a CPU atomic, and returns the old value. That is atomic with respect to a
    /// domain only if its [`cost`](crate::Atomics::cost) is CPU-coherent.
    #[inline(always)]
    pub fn atomic(self, index: usize, op: AtomicOp, operand: T, expected: T) -> Option<T> {
        let at = self
            .at(index)
            .filter(|at| align_of::<T>() == size_of::<T>() || at.addr() % size_of::<T>() == 0)?;
        if let Some(auditor) = self.auditor {
            auditor.cpu_atomic(at.addr(), size_of::<T>());
        }
        // SAFETY: in bounds and aligned.
        Some(unsafe { cpu::atomic(at, op, operand, expected) })
    }
}

/// The guard of an exclusive access epoch whose slice a handler holds, as a [`Lent`].
#[must_use = "the region stays closed unless the phase is finished"]
#[doc(alias("epoch", "exclusive access"))]
pub struct Loan<'a, T> {
    pub(crate) phase: ExclusivePhase,
    /// Set while [`phase::finish`](crate::phase::finish) waits.
    pub(crate) is_ending: Arc<Mutex<bool>>,
    region: PhantomData<&'a mut [T]>,
}

impl<'a, T: Element> Loan<'a, T> {
    /// Trades a guard for access that can be kept in a handler.
    pub fn new(exclusive: Exclusive<'a, T>) -> (Self, Lent<T>) {
        let phase = exclusive.phase;
        phase.handle.memory.local.lend(phase.number);
        let (handle, is_ending) = (phase.handle.clone(), Arc::<Mutex<bool>>::default());
        let lent = Lent {
            handle,
            phase: phase.number,
            is_ending: is_ending.clone(),
            element: PhantomData,
        };
        (Self { phase, is_ending, region: PhantomData }, lent)
    }

    /// [`Exclusive::finish_async`]. The [`Lent`] fails from then on.
    pub fn finish(self) -> Request<()> {
        self.phase.finish()
    }

    /// Takes its place among the team's collectives now, but keeps the [`Lent`] working until
    /// `ready`, which is as for [`until_async`](super::until_async). An error from `ready` fails
    /// the call on all members, and the region stays closed.
    pub fn finish_when(self, ready: impl FnMut() -> Result<bool> + Send + 'static) -> Request<()> {
        let team = self.phase.handle.team.clone();
        self.phase
            .finish_after(async move { super::waiting_for(&team, "finish", None, ready).await })
    }
}

/// This rank's part of a region during an exclusive phase, for one thread at a time.
#[derive(Clone)]
pub struct Lent<T> {
    handle: Arc<Handle>,
    phase: u64,
    is_ending: Arc<Mutex<bool>>,
    element: PhantomData<fn() -> T>,
}

impl<T: Element> Lent<T> {
    /// Runs `access` on the elements.
    #[inline]
    pub fn with<R>(&self, access: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (local, is_ending) = (&self.handle.memory.local, lock(&self.is_ending));
        if *is_ending {
            local.borrow(self.phase)?;
            local.lend(self.phase);
        }
        let result = local.own(self.phase, |base, bytes| {
            // SAFETY: `own` holds the only access for the length of the call.
            access(unsafe { slice::from_raw_parts_mut(base.cast(), bytes / size_of::<T>()) })
        });
        if *is_ending {
            local.release(self.phase)?;
        }
        result
    }
}

/// Starts bringing `elements[index]` into the cache. The index may be out of bounds.
#[inline(always)]
pub fn prefetch<T>(elements: &[T], index: usize) {
    cpu::prefetch(elements.as_ptr().wrapping_add(index));
}
