//! Atomic operations on many cells of one rank.

use super::Atomics;
use crate::{
    error::Result,
    number::Number,
    op::AtomicOp,
    region::domain::Form,
    transfer::Shape::{self, Indexed, Run},
};

impl<T: Number> Atomics<T> {
    /// [`update`](Self::update) on adjacent cells. Each cell is atomic, the slice is not.
    #[track_caller]
    pub fn update_slice(
        &self,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operands: &[T],
    ) -> Result<()> {
        self.many(rank, Run(index), op.into(), Form::Update, [operands; 2], &mut [])
    }

    /// [`fetch`](Self::fetch) on adjacent cells, into `old`.
    #[track_caller]
    pub fn fetch_slice(
        &self,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operands: &[T],
        old: &mut [T],
    ) -> Result<()> {
        self.many(rank, Run(index), op.into(), Form::Fetch, [operands; 2], old)
    }

    /// [`compare_swap`](Self::compare_swap) on adjacent cells, into `old`.
    #[track_caller]
    pub fn compare_swap_slice(
        &self,
        rank: usize,
        index: usize,
        expected: &[T],
        values: &[T],
        old: &mut [T],
    ) -> Result<()> {
        self.many(rank, Run(index), AtomicOp::CompareSwap, Form::Compare, [values, expected], old)
    }

    /// [`update`](Self::update) on the cells at `indices`, several at a time and in any order.
    #[track_caller]
    pub fn update_indexed(
        &self,
        rank: usize,
        indices: &[usize],
        op: impl Into<AtomicOp>,
        operands: &[T],
    ) -> Result<()> {
        self.many(rank, Indexed(indices.into()), op.into(), Form::Update, [operands; 2], &mut [])
    }

    /// [`fetch`](Self::fetch) on the cells at `indices`, several at a time and in any order.
    #[track_caller]
    pub fn fetch_indexed(
        &self,
        rank: usize,
        indices: &[usize],
        op: impl Into<AtomicOp>,
        operands: &[T],
        old: &mut [T],
    ) -> Result<()> {
        self.many(rank, Indexed(indices.into()), op.into(), Form::Fetch, [operands; 2], old)
    }

    #[track_caller]
    fn many(
        &self,
        rank: usize,
        shape: Shape<'_>,
        op: AtomicOp,
        form: Form,
        inputs: [&[T]; 2],
        old: &mut [T],
    ) -> Result<()> {
        let operation = self.domain.operation(op, form, inputs, old)?;
        // SAFETY: the buffers outlive the blocking call, and the cells are aligned.
        unsafe { self.access.run_shaped(operation, (rank, shape), size_of::<T>()) }
    }
}
