//! A phase in which the user's own closure updates the cells.

use std::{fmt, marker::PhantomData};

use transport_core::{Element, Result, Team, backend::Work, extend, record};

use super::session::Session;
use crate::{
    Choice, Pusher,
    owner::Lender,
    protocol::Segment,
    push::Records,
    receiver::{Consumer, Receiver},
    rx_buffer::RxBuffer,
};

/// Values that all members push to cells, whose owners pass them to a closure.
///
/// The closure runs only inside this phase's `push` and `finish`, on one thread at a time, and
/// sees each pusher's values in order. While this rank waits elsewhere, what arrives is kept,
/// even beyond the memory budget. Dropping it unfinished is as for a [`Phase`](super::Phase).
#[must_use = "updates are only complete once the phase has been finished"]
pub struct Apply<'a, T, V> {
    session: Session<'a, T>,
    receiver: Receiver<'a>,
    value: PhantomData<fn(V)>,
}

struct Applier<T, V, F> {
    cells: Lender<T>,
    action: F,
    team: Team,
    value: PhantomData<fn(V)>,
}

impl<T: Element, V: Element, F: FnMut(usize, &mut T, V) + Send> Consumer for Applier<T, V, F> {
    fn consume(&mut self, segment: Segment<'_>) -> Result<()> {
        let records = Records::parse(segment.label.format, segment.payload)?;
        extend::charge(&self.team, Work::Plain, records.len());
        self.cells.with(|cells| {
            records.visit(cells, extend::prefetch, |cells, index, value| {
                cells.get_mut(index).map(|cell| (self.action)(index, cell, value))
            })
        })?
    }
}

impl<'a, T: Element, V: Element> Apply<'a, T, V> {
    pub(super) fn new(
        session: Session<'a, T>,
        cells: Lender<T>,
        action: impl FnMut(usize, &mut T, V) + Send + 'a,
    ) -> Self {
        let aggregator = &session.aggregator;
        let applier =
            Applier { cells, action, team: aggregator.team().clone(), value: PhantomData };
        let receiver =
            Receiver::new(aggregator.clone(), (RxBuffer::install(aggregator), 0), applier);
        Self { session, receiver, value: PhantomData }
    }

    /// A way in for one thread.
    pub fn pusher(&self) -> Pusher<'_, V> {
        Pusher::new(&self.session.aggregator, &self.session.bounds, Some(&self.receiver), None)
    }

    /// Waits until the closures have seen everything that any member has pushed, and reopens the
    /// region. Collective.
    #[track_caller]
    pub fn finish(mut self) -> Result<()> {
        let _call = record::enter_collective(self.session.aggregator.team(), "finish");
        let (aggregator, drain) = (&self.session.aggregator, Some((&self.receiver as _, true)));
        let drained = (|| {
            let round = aggregator.end_round(0)?;
            aggregator.wait("finish", drain, |router| router.has_ended(round))
        })();
        drained.and(self.session.finish().wait())
    }

    /// [`finish`](Self::finish), without blocking. The closure runs as the future is polled, so
    /// dropping the future is like dropping the phase, and the team must not start another
    /// collective before it has ended.
    pub async fn finish_async(mut self) -> Result<()> {
        let (aggregator, drain) = (&self.session.aggregator, Some((&self.receiver as _, true)));
        let draining = async {
            let round = aggregator.end_round(0)?;
            aggregator.wait_async("finish", drain, move |router| router.has_ended(round)).await
        };
        draining.await.and(self.session.finish().await)
    }

    /// The sizes in use, and why.
    pub fn choice(&self) -> &Choice {
        &self.session.choice
    }
}

impl<T, V> fmt::Debug for Apply<'_, T, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Apply").field(&self.session.choice).finish()
    }
}
