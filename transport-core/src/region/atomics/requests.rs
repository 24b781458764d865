//! Atomic operations that do not block.

use super::Atomics;
use crate::{
    number::Number,
    op::AtomicOp,
    region::{
        domain::Form,
        shape::Shape::{self, Indexed, Run},
    },
    request::Request,
};

impl<T: Number> Atomics<T> {
    /// [`update`](Self::update), without blocking.
    pub fn update_async(
        &self,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operand: T,
    ) -> Request<()> {
        self.start(rank, Run(index), op.into(), Form::Update, [vec![operand], vec![]]).map(drop)
    }

    /// [`fetch`](Self::fetch), without blocking.
    pub fn fetch_async(
        &self,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operand: T,
    ) -> Request<T> {
        self.start(rank, Run(index), op.into(), Form::Fetch, [vec![operand], vec![]])
            .map(|old| old[0])
    }

    /// [`compare_swap`](Self::compare_swap), without blocking.
    pub fn compare_swap_async(
        &self,
        rank: usize,
        index: usize,
        expected: T,
        value: T,
    ) -> Request<T> {
        self.compare_swap_slice_async(rank, index, vec![expected], vec![value]).map(|old| old[0])
    }

    /// [`update_slice`](Self::update_slice), without blocking.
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
    pub fn fetch_indexed_async(
        &self,
        rank: usize,
        indices: Vec<usize>,
        op: impl Into<AtomicOp>,
        operands: Vec<T>,
    ) -> Request<Vec<T>> {
        self.start(rank, Indexed(indices.into()), op.into(), Form::Fetch, [operands, vec![]])
    }

    fn start(
        &self,
        rank: usize,
        shape: Shape<'static>,
        op: AtomicOp,
        form: Form,
        inputs: [Vec<T>; 2],
    ) -> Request<Vec<T>> {
        let domain = self.domain;
        let old = vec![T::default(); if form == Form::Update { 0 } else { inputs[0].len() }];
        // SAFETY: the operation points into these three vectors, and the cells are aligned.
        let request = unsafe {
            self.access.start(rank, shape, (inputs, old), move |([operands, expected], old)| {
                domain.operation(op, form, [operands, expected], old)
            })
        };
        request.map(|(_, old)| old)
    }
}
