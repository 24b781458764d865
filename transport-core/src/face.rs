//! The object-safe face of the library.

use async_trait::async_trait;

use crate::{
    error::Result,
    number::Number,
    op::{AtomicOp, ReduceOp},
    region::Atomics,
};

/// One region and its team behind a trait, for a runtime that holds an `Arc<dyn OneSided<T>>`.
///
/// [`Atomics`] implements it. Unlike a [`Request`](crate::Request), these futures start when they
/// are first polled, so that is when a collective takes its place in the team's order.
#[async_trait]
pub trait OneSided<T: Number>: Send + Sync {
    /// This rank's number in the team.
    fn rank(&self) -> usize;

    /// How many ranks the team has.
    fn size(&self) -> usize;

    /// Writes `data` to `rank`, from `index` on, and waits until it is visible there.
    async fn put(&self, rank: usize, index: usize, data: Vec<T>) -> Result<()>;

    /// Reads `count` elements from `rank`, from `index` on.
    async fn get(&self, rank: usize, index: usize, count: usize) -> Result<Vec<T>>;

    /// Applies `op` to a cell and returns what it held: any operation but store and compare-swap.
    async fn atomic(&self, rank: usize, index: usize, op: AtomicOp, operand: T) -> Result<T>;

    /// Writes `value` to a cell if its bits are those of `expected`, and returns what it held.
    async fn compare_swap(&self, rank: usize, index: usize, expected: T, value: T) -> Result<T>;

    /// Combines the members' `data`, element by element. Collective.
    async fn allreduce(&self, data: Vec<T>, op: ReduceOp) -> Result<Vec<T>>;

    /// Completes this rank's operations, then waits for every member.
    async fn barrier(&self) -> Result<()>;
}

#[async_trait]
impl<T: Number> OneSided<T> for Atomics<T> {
    fn rank(&self) -> usize {
        self.team().rank()
    }

    fn size(&self) -> usize {
        self.team().size()
    }

    async fn put(&self, rank: usize, index: usize, data: Vec<T>) -> Result<()> {
        self.put_async(rank, index, data).await?;
        self.flush_async(rank).await
    }

    async fn get(&self, rank: usize, index: usize, count: usize) -> Result<Vec<T>> {
        let len = self.len_at(rank)?;
        if count > len {
            return Err(crate::Error::OutOfBounds { rank, index, count, len });
        }
        self.get_async(rank, index, vec![T::default(); count]).await
    }

    async fn atomic(&self, rank: usize, index: usize, op: AtomicOp, operand: T) -> Result<T> {
        self.fetch_async(rank, index, op, operand).await
    }

    async fn compare_swap(&self, rank: usize, index: usize, expected: T, value: T) -> Result<T> {
        self.compare_swap_async(rank, index, expected, value).await
    }

    async fn allreduce(&self, data: Vec<T>, op: ReduceOp) -> Result<Vec<T>> {
        self.team().allreduce_async(data, op).await
    }

    async fn barrier(&self) -> Result<()> {
        self.team().barrier_async().await
    }
}
