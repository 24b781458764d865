//! What a record does to its cell, by each of the three means there are.

use std::marker::PhantomData;

use transport_core::{
    AtomicOp, Atomics, Element, Number, Region, Request, Result, backend::Work, extend::Cells,
};

use super::{Deferred, counts::Counts, partitions::Partitions};

pub(crate) trait Action: Copy + Send + Sync + 'static {
    type Cell: Element;
    type Operand: Element;
    /// What performs it through the network library.
    type Handle: Send + Sync + 'static;

    /// What [`shared`](Self::shared) costs.
    const SHARED: Work = Work::Plain;

    /// The commonest action of this type, as a constant, if this is it and there are others.
    fn as_constant(self) -> Option<Self> {
        None
    }

    /// What may put it off on a part of `len` cells that nobody else sees, in `budget` bytes.
    fn deferred(
        self,
        len: usize,
        budget: usize,
    ) -> Option<Box<dyn Deferred<Self::Cell, Self::Operand>>> {
        Some(Box::new(Partitions::new(self, len, budget)?))
    }

    /// Acts on a cell that nobody else can touch.
    fn plain(self, cell: &mut Self::Cell, operand: Self::Operand);

    /// Acts on a cell that others may be using, and returns what it held if `fetch` is set.
    fn shared(
        self,
        cells: Cells<'_, Self::Cell>,
        index: usize,
        operand: Self::Operand,
        fetch: bool,
    ) -> Option<Self::Cell>;

    /// Starts acting on cells of `rank`. The request gives what they held if `fetch` is set.
    fn start(
        self,
        handle: &Self::Handle,
        rank: usize,
        records: (Vec<usize>, Vec<Self::Operand>),
        fetch: bool,
    ) -> Request<Vec<Self::Cell>>;

    /// Acts on one cell of `rank`, to be flushed later.
    fn direct(
        self,
        handle: &Self::Handle,
        rank: usize,
        index: usize,
        operand: Self::Operand,
    ) -> Result<()>;

    /// Whether it changes a cell that holds `old`.
    #[inline(always)]
    fn changes(self, old: Self::Cell, operand: Self::Operand) -> bool {
        let mut new = old;
        self.plain(&mut new, operand);
        bytemuck::bytes_of(&new) != bytemuck::bytes_of(&old)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Update<T>(pub(crate) AtomicOp, pub(crate) PhantomData<T>);

impl<T: Number> Action for Update<T> {
    type Cell = T;
    type Operand = T;
    type Handle = Atomics<T>;

    const SHARED: Work = Work::Atomic;

    #[inline(always)]
    fn as_constant(self) -> Option<Self> {
        (self.0 == AtomicOp::Add).then_some(Self(AtomicOp::Add, PhantomData))
    }

    fn deferred(self, len: usize, budget: usize) -> Option<Box<dyn Deferred<T, T>>> {
        match Counts::new(len, budget).filter(|_| self.0 == AtomicOp::Add) {
            Some(counts) => Some(Box::new(counts)),
            None => Some(Box::new(Partitions::new(self, len, budget)?)),
        }
    }

    #[inline(always)]
    fn plain(self, cell: &mut T, operand: T) {
        *cell = cell.after(self.0, operand);
    }

    #[inline(always)]
    fn shared(self, cells: Cells<'_, T>, index: usize, operand: T, _: bool) -> Option<T> {
        cells.atomic(index, self.0, operand, operand)
    }

    fn start(
        self,
        atomics: &Atomics<T>,
        rank: usize,
        (indices, operands): (Vec<usize>, Vec<T>),
        fetch: bool,
    ) -> Request<Vec<T>> {
        match fetch || self.0 == AtomicOp::Swap {
            true => atomics.fetch_indexed_async(rank, indices, self.0, operands),
            false => atomics.update_indexed_async(rank, indices, self.0, operands).map(|()| vec![]),
        }
    }

    fn direct(self, atomics: &Atomics<T>, rank: usize, index: usize, operand: T) -> Result<()> {
        match self.0 {
            AtomicOp::Swap => atomics.swap(rank, index, operand).map(drop),
            op => atomics.update(rank, index, op, operand),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Assign<T>(pub(crate) PhantomData<T>);

impl<T: Element> Action for Assign<T> {
    type Cell = T;
    type Operand = T;
    type Handle = Region<T>;

    #[inline(always)]
    fn plain(self, cell: &mut T, value: T) {
        *cell = value;
    }

    #[inline(always)]
    fn shared(self, cells: Cells<'_, T>, index: usize, value: T, fetch: bool) -> Option<T> {
        let old = if fetch { cells.get(index)? } else { value };
        cells.set(index, value).map(|()| old)
    }

    fn start(
        self,
        region: &Region<T>,
        rank: usize,
        (indices, values): (Vec<usize>, Vec<T>),
        _: bool,
    ) -> Request<Vec<T>> {
        region.put_indexed_async(rank, indices, values)
    }

    fn direct(self, region: &Region<T>, rank: usize, index: usize, value: T) -> Result<()> {
        region.put_one(rank, index, value)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Read<T>(pub(crate) PhantomData<T>);

impl<T: Element> Action for Read<T> {
    type Cell = T;
    type Operand = ();
    type Handle = Region<T>;

    fn deferred(self, _: usize, _: usize) -> Option<Box<dyn Deferred<T, ()>>> {
        None
    }

    #[inline(always)]
    fn plain(self, _: &mut T, (): ()) {}

    #[inline(always)]
    fn shared(self, cells: Cells<'_, T>, index: usize, (): (), _: bool) -> Option<T> {
        cells.get(index)
    }

    fn start(
        self,
        region: &Region<T>,
        rank: usize,
        (indices, _): (Vec<usize>, Vec<()>),
        _: bool,
    ) -> Request<Vec<T>> {
        let values = vec![T::zeroed(); indices.len()];
        region.get_indexed_async(rank, indices, values)
    }

    fn direct(self, region: &Region<T>, rank: usize, index: usize, (): ()) -> Result<()> {
        region.get_one(rank, index).map(drop)
    }
}
