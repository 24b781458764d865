//! Atomic operations that do not block.

use super::Atomics;
use crate::{
    number::Number,
    op::AtomicOp,
    region::domain::Form,
    request::Request,
    transfer::Shape::{self, Indexed, Run},
};

impl<T: Number> Atomics<T> {
    /// [`update`](Self::update), without blocking.
    #[track_caller]
    pub fn update_async(
        &self,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operand: T,
    ) -> Request<()> {
        self.start_one((rank, index), op.into(), Form::Update, [operand; 3]).map(drop)
    }

    /// [`fetch`](Self::fetch), without blocking.
    #[track_caller]
    pub fn fetch_async(
        &self,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operand: T,
    ) -> Request<T> {
        self.start_one((rank, index), op.into(), Form::Fetch, [operand; 3]).map(|[.., old]| old)
    }

    /// [`compare_swap`](Self::compare_swap), without blocking.
    #[track_caller]
    pub fn compare_swap_async(
        &self,
        rank: usize,
        index: usize,
        expected: T,
        value: T,
    ) -> Request<T> {
        self.start_one(
            (rank, index),
            AtomicOp::CompareSwap,
            Form::Compare,
            [value, expected, value],
        )
        .map(|[.., old]| old)
    }

    /// [`update_slice`](Self::update_slice), without blocking.
    #[track_caller]
    pub fn update_slice_async(
        &self,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operands: Vec<T>,
    ) -> Request<()> {
        self.start(rank, Run(index), op.into(), Form::Update, [operands, vec![]]).map(drop)
    }

    /// [`fetch_slice`](Self::fetch_slice), without blocking.
    #[track_caller]
    pub fn fetch_slice_async(
        &self,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operands: Vec<T>,
    ) -> Request<Vec<T>> {
        self.start(rank, Run(index), op.into(), Form::Fetch, [operands, vec![]])
    }

    /// [`compare_swap_slice`](Self::compare_swap_slice), without blocking.
    #[track_caller]
    pub fn compare_swap_slice_async(
        &self,
        rank: usize,
        index: usize,
        expected: Vec<T>,
        values: Vec<T>,
    ) -> Request<Vec<T>> {
        self.start(rank, Run(index), AtomicOp::CompareSwap, Form::Compare, [values, expected])
    }

    /// [`update_indexed`](Self::update_indexed), without blocking.
    #[track_caller]
    pub fn update_indexed_async(
        &self,
        rank: usize,
        indices: Vec<usize>,
        op: impl Into<AtomicOp>,
        operands: Vec<T>,
    ) -> Request<()> {
        self.start(rank, Indexed(indices.into()), op.into(), Form::Update, [operands, vec![]])
            .map(drop)
    }

    /// [`fetch_indexed`](Self::fetch_indexed), without blocking.
    #[track_caller]
    pub fn fetch_indexed_async(
        &self,
        rank: usize,
        indices: Vec<usize>,
        op: impl Into<AtomicOp>,
        operands: Vec<T>,
    ) -> Request<Vec<T>> {
        self.start(rank, Indexed(indices.into()), op.into(), Form::Fetch, [operands, vec![]])
    }

    #[track_caller]
    fn start_one(
        &self,
        (rank, index): (usize, usize),
        op: AtomicOp,
        form: Form,
        cells: [T; 3],
    ) -> Request<[T; 3]> {
        // SAFETY: the operation points into the array, and the cell is aligned.
        unsafe {
            self.access.start((rank, Run(index)), size_of::<T>(), cells, |cells| {
                self.on_one(op, form, cells)
            })
        }
    }

    #[track_caller]
    fn start(
        &self,
        rank: usize,
        shape: Shape<'static>,
        op: AtomicOp,
        form: Form,
        inputs: [Vec<T>; 2],
    ) -> Request<Vec<T>> {
        let old = vec![T::default(); if form == Form::Update { 0 } else { inputs[0].len() }];
        // SAFETY: the operation points into these three vectors, and the cells are aligned.
        let request = unsafe {
            self.access.start(
                (rank, shape),
                size_of::<T>(),
                (inputs, old),
                |([operands, expected], old)| {
                    self.domain.operation(op, form, [operands, expected], old)
                },
            )
        };
        request.map(|(_, old)| old)
    }
}
