//! One thread's stream of items.

use std::fmt;

use transport_core::{Element, Result};

use super::Exchange;
use crate::{
    protocol::{Format, Tag},
    push::{Role, SendBuffers, cut},
};

/// One thread's way into a round. What it sends to a rank arrives there once, and in order.
///
/// Dropping it hands over what it still holds, without waiting. A rank that is out of range is an
/// error that sends nothing.
pub struct Outbox<'a, T> {
    buffers: SendBuffers<'a, ()>,
    exchange: &'a Exchange<T>,
}

impl<'a, T: Element> Outbox<'a, T> {
    pub(super) fn new(exchange: &'a Exchange<T>, role: Role<'a>) -> Self {
        Self { buffers: SendBuffers::new(&exchange.aggregator, role, || ()), exchange }
    }

    /// Sends `item` to `rank`. It waits, and receives, while too much is on its way.
    #[inline(always)]
    #[track_caller]
    pub fn push(&mut self, rank: usize, item: T) -> Result<()> {
        if self.join(rank, &item) { Ok(()) } else { self.push_slowly(rank, item) }
    }

    #[inline(always)]
    fn join(&mut self, rank: usize, item: &T) -> bool {
        let item = bytemuck::bytes_of(item);
        if self.buffers.is_one_hop {
            let buffer = self.buffers.all.get_mut(rank);
            buffer.is_some_and(|buffer| buffer.bytes.try_push([item, &[], &[]]))
        } else {
            let (buffer, tag) = (self.buffers.towards(rank), Tag::new(rank).to_bytes());
            buffer.is_some_and(|buffer| buffer.bytes.try_push([&tag, item, &[]]))
        }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn push_slowly(&mut self, rank: usize, item: T) -> Result<()> {
        while !self.try_push(rank, item)? {
            self.buffers.wait()?;
        }
        Ok(())
    }

    /// [`push`](Self::push), unless it would have to wait. Says whether it has pushed.
    pub fn try_push(&mut self, rank: usize, item: T) -> Result<bool> {
        if self.join(rank, &item) {
            return Ok(true);
        }
        self.buffers.check_rank(rank)?;
        let Some(digit) = self.buffers.reserve(rank, Tag::SIZE + size_of::<T>(), false)? else {
            return Ok(false);
        };
        self.buffers.open_run(digit, Format::Items, &[], (size_of::<T>(), usize::MAX));
        Ok(self.join(rank, &item))
    }

    /// [`push`](Self::push), without blocking. A future that is dropped early has not pushed.
    pub async fn push_async(&mut self, rank: usize, item: T) -> Result<()> {
        while !self.try_push(rank, item)? {
            self.buffers.wait_async().await?;
        }
        Ok(())
    }

    /// Sends `items` to `rank`, where they arrive as one batch of their own, whatever their
    /// number. On an `Exchange<u8>`, this sends a message of bytes.
    #[inline(always)]
    #[track_caller]
    pub fn push_slice(&mut self, rank: usize, items: &[T]) -> Result<()> {
        match self.buffers.join_slice(rank, [bytemuck::cast_slice(items), &[]]) {
            true => Ok(()),
            false => self.write_slice(rank, items, true).map(drop),
        }
    }

    /// [`push_slice`](Self::push_slice), unless it would have to wait. Says whether it has pushed.
    /// A long slice is copied whole, even if that exceeds the memory budget.
    #[inline]
    pub fn try_push_slice(&mut self, rank: usize, items: &[T]) -> Result<bool> {
        Ok(self.buffers.join_slice(rank, [bytemuck::cast_slice(items), &[]])
            || self.write_slice(rank, items, false)?)
    }

    /// [`try_push_slice`](Self::try_push_slice) until it succeeds, without blocking.
    pub async fn push_slice_async(&mut self, rank: usize, items: &[T]) -> Result<()> {
        while !self.try_push_slice(rank, items)? {
            self.buffers.wait_async().await?;
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn write_slice(&mut self, rank: usize, items: &[T], wait: bool) -> Result<bool> {
        self.buffers.check_rank(rank)?;
        let Exchange { aggregator, slices, .. } = self.exchange;
        let parts = cut([bytemuck::cast_slice(items), &[]], &aggregator.plan, slices);
        for (at, part) in parts.enumerate() {
            while !self.buffers.write_part(rank, part, at > 0 && !wait)? {
                if !wait {
                    return Ok(false);
                }
                self.buffers.wait()?;
            }
        }
        Ok(true)
    }

    /// Starts everything that has been pushed on its way, without waiting for it to arrive.
    pub fn flush(&mut self) -> Result<()> {
        self.buffers.flush()
    }
}

impl<T> fmt::Debug for Outbox<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").finish_non_exhaustive()
    }
}
