//! One round of an exchange, and its receiving end.

use std::fmt;

use transport_core::{Element, Result, backend::Work, extend, record};

use super::{Exchange, Outbox};
use crate::{
    aggregator::Drain,
    protocol::{Format, Router, Segment, Tag, malformed},
    push::Role,
    receiver::{Consumer, Receiver},
    slices::{Pieces, Slices, as_items},
};

/// A round of an [`Exchange`], which lasts until every member has called
/// [`finish`](Self::finish) and every item has been received.
///
/// Its closure runs only inside this round's calls, on one thread at a time. While this rank waits
/// elsewhere, what arrives is kept, even beyond the memory budget. Dropping a round unfinished,
/// unless it has failed, fails this rank's world, and the other members' calls on the exchange.
#[must_use = "items are only delivered for certain once the round has been finished"]
pub struct Round<'a, T> {
    exchange: &'a Exchange<T>,
    receiver: Receiver<'a>,
    is_finished: bool,
}

struct Unpacker<'a, T, F> {
    receive: F,
    outbox: Outbox<'a, T>,
    exchange: &'a Exchange<T>,
    /// Holds a batch that has tags, or is not aligned, where it has arrived.
    aligned: Vec<T>,
    pieces: Pieces,
}

impl<T: Element, F> Unpacker<'_, T, F>
where
    F: FnMut(usize, &[T], &mut Outbox<'_, T>) -> Result<()>,
{
    fn hand_over(&mut self, source: usize, bytes: &[u8]) -> Result<()> {
        let items =
            as_items(bytes, &mut self.aligned).ok_or_else(|| malformed("part of an item"))?;
        extend::charge(self.exchange.aggregator.team(), Work::Plain, items.len());
        (self.receive)(source, items, &mut self.outbox)
    }

    fn hand_over_slices(&mut self, segment: Segment<'_>) -> Result<()> {
        let (Self { receive, outbox, aligned, exchange, .. }, mut count) = (self, 0);
        Slices::run(&exchange.aggregator, segment).visit(|source, bytes| {
            let items = as_items(bytes, aligned).ok_or_else(|| malformed("part of an item"))?;
            count += items.len();
            receive(source, items, outbox).map(|()| true)
        })?;
        extend::charge(exchange.aggregator.team(), Work::Plain, count);
        Ok(())
    }

    /// Hands over what the relay `from` has sent, in one batch for each stretch of one source.
    fn hand_over_tagged(&mut self, from: usize, mut records: &[u8]) -> Result<()> {
        let (aggregator, stride) = (&self.exchange.aggregator, Tag::SIZE + size_of::<T>());
        let (grid, team) = (&aggregator.plan.grid, aggregator.team());
        if !records.len().is_multiple_of(stride) {
            return Err(malformed("part of an item"));
        }
        extend::charge(team, Work::Plain, records.len() / stride);
        while let Some(tag) = records.first_chunk::<{ Tag::SIZE }>() {
            let source = grid.source(Tag::read(tag), from, team.rank());
            let source = source.ok_or_else(|| malformed("a tag"))?;
            let same = records.chunks_exact(stride).map_while(|record| record.strip_prefix(tag));
            self.aligned.clear();
            self.aligned.extend(same.map(bytemuck::pod_read_unaligned::<T>));
            records = &records[self.aligned.len() * stride..];
            (self.receive)(source, &self.aligned, &mut self.outbox)?;
        }
        Ok(())
    }
}

impl<T: Element, F> Consumer for Unpacker<'_, T, F>
where
    F: FnMut(usize, &[T], &mut Outbox<'_, T>) -> Result<()> + Send,
{
    fn consume(&mut self, segment @ Segment { label, payload }: Segment<'_>) -> Result<()> {
        match label.format {
            Format::Items if label.is_tagged => self.hand_over_tagged(label.source, payload),
            Format::Items => self.hand_over(label.source, payload),
            Format::Slices => self.hand_over_slices(segment),
            _ => self.pieces.add(segment)?.map_or(Ok(()), |all| self.hand_over(label.source, &all)),
        }
    }

    fn has_rounds(&self) -> bool {
        true
    }

    fn flush(&mut self) -> Result<()> {
        self.outbox.flush()
    }
}

impl<'a, T: Element> Round<'a, T> {
    pub(super) fn new(
        exchange: &'a Exchange<T>,
        receive: impl FnMut(usize, &[T], &mut Outbox<'_, T>) -> Result<()> + Send + 'a,
    ) -> Self {
        // The aggregator keeps any error, for the round's first call.
        let number = exchange.aggregator.with_any_round(Router::begin_round).unwrap_or_default();
        let outbox = Outbox::new(exchange, Role::Closure);
        let unpacker =
            Unpacker { receive, outbox, exchange, aligned: vec![], pieces: Pieces::default() };
        let receiver = Receiver::new(
            exchange.aggregator.clone(),
            (exchange.rx_buffer.clone(), number),
            unpacker,
        );
        Self { exchange, receiver, is_finished: false }
    }

    /// A way in for one thread.
    pub fn pusher(&self) -> Outbox<'_, T> {
        Outbox::new(self.exchange, Role::Pusher(Some(&self.receiver)))
    }

    /// Passes what has arrived to the closure, and sends what that pushes. It does not wait.
    ///
    /// A loop of polls also sends what an idle pusher still holds, though later than
    /// [`Outbox::flush`] would.
    pub fn poll(&self) -> Result<()> {
        let aggregator = &self.exchange.aggregator;
        aggregator.with(|router| router.has_begun = true)?;
        aggregator.team().progress()?;
        self.receiver.drain(true).and_then(|()| aggregator.with(|_| ()))
    }

    /// Receives until every item of the round has been received on every member, including those
    /// that closures have pushed. Collective, but apart from the order of the team's other
    /// collectives.
    #[track_caller]
    pub fn finish(mut self) -> Result<()> {
        let _call = record::enter_collective(self.exchange.aggregator.team(), "finish");
        self.is_finished = true;
        let aggregator = &self.exchange.aggregator;
        let round = aggregator.end_round(0)?;
        aggregator.wait("finish", Some((&self.receiver, true)), |router| router.has_ended(round))
    }

    /// [`finish`](Self::finish), without blocking. The closure runs as the future is polled, so
    /// dropping the future is like dropping the round.
    pub async fn finish_async(mut self) -> Result<()> {
        let (aggregator, drain) = (&self.exchange.aggregator, Some((&self.receiver as _, true)));
        let round = aggregator.end_round(0)?;
        let ended =
            aggregator.wait_async("finish", drain, move |router| router.has_ended(round)).await;
        self.is_finished = true;
        ended
    }
}

impl<T> Drop for Round<'_, T> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.exchange.aggregator.report_drop("a round of an exchange", false);
            // A failed round must still end for the next to begin. The aggregator keeps any error.
            let _ = self.exchange.aggregator.drive_any_round(Router::leave_round);
        }
    }
}

impl<T> fmt::Debug for Round<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Round").finish_non_exhaustive()
    }
}
