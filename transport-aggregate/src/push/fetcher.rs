//! One thread's stream of requests that have a result.

use std::{fmt, sync::Arc};

use transport_core::{Element, Error, Result};

use super::{Answers, Bounds, Role, records::Writer};
use crate::{aggregator::Aggregator, protocol::Router};

/// How many positions can be told apart in 4 bytes. Tests cannot afford so many.
const POSITIONS: usize = if cfg!(test) { 200 } else { u32::MAX as usize };

/// One thread's way to update cells and learn what they held.
///
/// Dropping it discards the results, but not the updates. A rank or index that is out of range is
/// an error that changes nothing and has no result.
pub struct Fetcher<'a, T: Element, V: Element = T> {
    writer: Writer<'a, V>,
    answers: &'a Arc<Answers<T>>,
    number: usize,
    /// The position of the next result.
    pushed: u32,
    /// Why every push is refused, if it is.
    pub(crate) refusal: Option<&'static str>,
}

impl<'a, T: Element, V: Element> Fetcher<'a, T, V> {
    pub(crate) fn new(
        aggregator: &Arc<Aggregator>,
        bounds: &'a Bounds,
        answers: &'a Arc<Answers<T>>,
        storage: Vec<T>,
    ) -> Self {
        let number = answers.add_fetcher(storage);
        let writer = Writer::new(aggregator, Role::Fetcher(&**answers, number), bounds);
        Self { writer, answers, number, pushed: 0, refusal: None }
    }

    /// Sends `operand` to the cell `index` of `rank`. It waits while too much is on its way.
    #[inline(always)]
    #[track_caller]
    pub fn push(&mut self, rank: usize, index: usize, operand: V) -> Result<()> {
        if self.join(rank, index, operand) {
            Ok(())
        } else {
            self.push_slowly(rank, index, operand)
        }
    }

    #[inline(always)]
    fn join(&mut self, rank: usize, index: usize, operand: V) -> bool {
        let position = self.pushed;
        let Some(buffer) = self.writer.join(rank, index, operand) else { return false };
        buffer.positions.push(position);
        self.pushed = position + 1;
        true
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn push_slowly(&mut self, rank: usize, index: usize, operand: V) -> Result<()> {
        while !self.try_push(rank, index, operand)? {
            self.writer.buffers.wait()?;
        }
        Ok(())
    }

    /// [`push`](Self::push), unless it would have to wait. Says whether it has pushed.
    #[inline]
    pub fn try_push(&mut self, rank: usize, index: usize, operand: V) -> Result<bool> {
        if !self.join(rank, index, operand) {
            self.refusal.map_or(Ok(()), |reason| Err(Error::Invalid(reason.into())))?;
            let most = self.writer.most;
            // Before the next push comes this way, every buffer may fill.
            if self.pushed as usize + self.writer.buffers.all.len() * most > POSITIONS {
                self.writer.buffers.flush()?;
                self.answers.skip(self.number, std::mem::take(&mut self.pushed) as usize);
            }
            let Some(buffer) = self.writer.write(rank, index, operand)? else { return Ok(false) };
            buffer.positions.reserve_exact(most - buffer.positions.len());
            buffer.positions.push(self.pushed);
            self.pushed += 1;
        }
        Ok(true)
    }

    /// [`push`](Self::push), without blocking. A future that is dropped early has not pushed.
    pub async fn push_async(&mut self, rank: usize, index: usize, operand: V) -> Result<()> {
        while !self.try_push(rank, index, operand)? {
            self.writer.buffers.wait_async().await?;
        }
        Ok(())
    }

    /// Waits for the results of all pushes since the last call, and returns them in that order.
    /// It is not collective: any wait on the other ranks answers.
    #[track_caller]
    pub fn results(&mut self) -> Result<Vec<T>> {
        self.writer.buffers.flush()?;
        self.writer.buffers.aggregator.wait("results", None, self.has_all())?;
        Ok(self.take())
    }

    /// [`results`](Self::results), without blocking. Dropping the future loses nothing.
    pub async fn results_async(&mut self) -> Result<Vec<T>> {
        self.writer.buffers.flush()?;
        self.writer.buffers.aggregator.wait_async("results", None, self.has_all()).await?;
        Ok(self.take())
    }

    fn has_all(&self) -> impl Fn(&Router) -> bool + Clone + Send + use<T, V> {
        let (answers, number) = (self.answers.clone(), self.number);
        move |_| answers.has_all(number)
    }

    fn take(&mut self) -> Vec<T> {
        self.answers.take(self.number, std::mem::take(&mut self.pushed) as usize)
    }
}

impl<T: Element, V: Element> Drop for Fetcher<'_, T, V> {
    fn drop(&mut self) {
        // The aggregator keeps any error, for the call that ends the round.
        if self.writer.buffers.flush().is_ok() {
            self.answers.remove_fetcher(self.number);
        }
    }
}

impl<T: Element, V: Element> fmt::Debug for Fetcher<'_, T, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetcher").field("pushed", &self.pushed).finish_non_exhaustive()
    }
}

/// One thread's way to read cells: a [`Fetcher`] that needs no operand.
#[derive(Debug)]
pub struct Reader<'a, T: Element>(pub(crate) Fetcher<'a, T, ()>);

impl<T: Element> Reader<'_, T> {
    /// Asks for the cell `index` of `rank`. It waits while too much is on its way.
    #[inline(always)]
    #[track_caller]
    pub fn push(&mut self, rank: usize, index: usize) -> Result<()> {
        self.0.push(rank, index, ())
    }

    /// [`push`](Self::push), unless it would have to wait. Says whether it has pushed.
    #[inline]
    pub fn try_push(&mut self, rank: usize, index: usize) -> Result<bool> {
        self.0.try_push(rank, index, ())
    }

    /// [`push`](Self::push), without blocking. A future that is dropped early has not pushed.
    pub async fn push_async(&mut self, rank: usize, index: usize) -> Result<()> {
        self.0.push_async(rank, index, ()).await
    }

    /// As [`Fetcher::results`].
    #[track_caller]
    pub fn results(&mut self) -> Result<Vec<T>> {
        self.0.results()
    }

    /// As [`Fetcher::results_async`].
    pub async fn results_async(&mut self) -> Result<Vec<T>> {
        self.0.results_async().await
    }
}
