//! One thread's stream of updates.

use std::{fmt, sync::Arc};

use transport_core::{Element, Result, record};

use super::{Bounds, Role, records::Writer};
use crate::aggregator::{Aggregator, Drain};

/// Performs an update at once, under the direct strategy.
pub(crate) type DirectOp<V> = dyn Fn(usize, usize, V) -> Result<()> + Send + Sync;

/// One thread's way into a phase. Dropping it hands over what it still holds, without waiting.
///
/// A rank or index that is out of range is an error that changes nothing.
pub struct Pusher<'a, V> {
    writer: Writer<'a, V>,
    direct_op: Option<&'a DirectOp<V>>,
}

impl<'a, V: Element> Pusher<'a, V> {
    pub(crate) fn new(
        aggregator: &Arc<Aggregator>,
        bounds: &'a Bounds,
        drain: Option<&'a dyn Drain>,
        direct_op: Option<&'a DirectOp<V>>,
    ) -> Self {
        Self { writer: Writer::new(aggregator, Role::Pusher(drain), bounds), direct_op }
    }

    /// Sends `operand` to the cell `index` of `rank`. It waits while too much is on its way.
    #[inline(always)]
    #[track_caller]
    pub fn push(&mut self, rank: usize, index: usize, operand: V) -> Result<()> {
        match self.writer.join(rank, index, operand) {
            Some(_) => Ok(()),
            None => self.push_slowly(rank, index, operand),
        }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn push_slowly(&mut self, rank: usize, index: usize, operand: V) -> Result<()> {
        if let Some(direct_op) = self.direct_op {
            let _call = record::enter(self.writer.buffers.aggregator.team(), "push");
            return direct_op(rank, index, operand);
        }
        while self.writer.write(rank, index, operand)?.is_none() {
            self.writer.buffers.wait()?;
        }
        Ok(())
    }

    /// [`push`](Self::push), unless it would have to wait. Says whether it has pushed.
    #[inline]
    pub fn try_push(&mut self, rank: usize, index: usize, operand: V) -> Result<bool> {
        Ok(self.writer.join(rank, index, operand).is_some()
            || self.writer.write(rank, index, operand)?.is_some())
    }

    /// [`push`](Self::push), without blocking. A future that is dropped early has not pushed.
    pub async fn push_async(&mut self, rank: usize, index: usize, operand: V) -> Result<()> {
        while !self.try_push(rank, index, operand)? {
            self.writer.buffers.wait_async().await?;
        }
        Ok(())
    }

    /// Starts everything that has been pushed on its way, without waiting for it to arrive.
    pub fn flush(&mut self) -> Result<()> {
        self.writer.buffers.flush()
    }
}

impl<V> fmt::Debug for Pusher<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pusher").finish_non_exhaustive()
    }
}
