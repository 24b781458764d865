//! Atomics through global pointers.

use transport_core::{AtomicOp, Atomics, Error, Number, Result};

use super::{GlobalPtr, Heap};

/// An atomic domain on a [`Heap`], with the rules of [`Atomics`]. Each operation is on the first
/// element of its pointer.
#[derive(Debug, Clone)]
pub struct HeapAtomics<T> {
    heap: Heap,
    cells: Atomics<T>,
}

impl<T: Number> HeapAtomics<T> {
    pub(super) fn new(heap: Heap, cells: Atomics<T>) -> Self {
        Self { heap, cells }
    }

    /// Reads the cell.
    #[inline]
    #[track_caller]
    pub fn load(&self, pointer: GlobalPtr<T>) -> Result<T> {
        let (rank, index) = self.locate(pointer)?;
        self.cells.load(rank, index)
    }

    /// As [`Atomics::update`].
    #[inline]
    #[track_caller]
    pub fn update(&self, pointer: GlobalPtr<T>, op: impl Into<AtomicOp>, operand: T) -> Result<()> {
        let (rank, index) = self.locate(pointer)?;
        self.cells.update(rank, index, op, operand)
    }

    /// As [`Atomics::fetch`].
    #[inline]
    #[track_caller]
    pub fn fetch(&self, pointer: GlobalPtr<T>, op: impl Into<AtomicOp>, operand: T) -> Result<T> {
        let (rank, index) = self.locate(pointer)?;
        self.cells.fetch(rank, index, op, operand)
    }

    /// As [`Atomics::compare_swap`].
    #[inline]
    #[track_caller]
    pub fn compare_swap(&self, pointer: GlobalPtr<T>, expected: T, value: T) -> Result<T> {
        let (rank, index) = self.locate(pointer)?;
        self.cells.compare_swap(rank, index, expected, value)
    }

    #[inline]
    fn locate(&self, pointer: GlobalPtr<T>) -> Result<(usize, usize)> {
        let (rank, offset) = self.heap.locate(pointer, 1)?;
        if !offset.is_multiple_of(size_of::<T>()) {
            return Err(Error::Invalid(format!("{pointer:?} is not aligned for an atomic")));
        }
        Ok((rank, offset / size_of::<T>()))
    }
}
