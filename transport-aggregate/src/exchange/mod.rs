//! Items of any plain type, from every member to every member.

mod outbox;
mod round;

use std::{
    any::type_name,
    fmt,
    marker::PhantomData,
    sync::{Arc, Mutex, atomic::AtomicU64},
};

pub use outbox::Outbox;
pub use round::Round;
use transport_core::{Element, Result, Team, extend::Channel, phase::Opening, record};

use crate::{
    Choice, Kind, Options,
    aggregator::{Aggregator, block_on},
    choice::choose,
    protocol::ItemSize,
    rx_buffer::RxBuffer,
};

/// A many-to-many exchange of items, in [`Round`]s that reuse its buffers.
///
/// ```
/// # use transport_aggregate::Exchange;
/// # fn f(world: &transport_core::World) -> transport_core::Result<()> {
/// let mut exchange = Exchange::<u64>::new(world)?;
/// let mut sum = 0;
/// let round = exchange.round(|_source, items, _outbox| {
///     sum += items.iter().sum::<u64>();
///     Ok(())
/// });
/// round.pusher().push(0, 7)?;
/// round.finish()?;
/// # Ok(()) }
/// ```
pub struct Exchange<T> {
    aggregator: Arc<Aggregator>,
    rx_buffer: Arc<Mutex<RxBuffer>>,
    choice: Choice,
    /// Numbers the slices that travel in pieces.
    slices: AtomicU64,
    item: PhantomData<fn(T) -> T>,
}

impl<T: Element> Exchange<T> {
    /// Opens an exchange among the members of `team`. Collective.
    #[track_caller]
    pub fn new(team: &Team) -> Result<Self> {
        Self::with_options(team, Options::new())
    }

    /// [`new`](Self::new), with the buffer size, hops and memory of `options`.
    #[track_caller]
    pub fn with_options(team: &Team, options: Options) -> Result<Self> {
        let _call = record::enter_collective(team, "exchange");
        block_on(team, "exchange", Self::new_async(team, options))
    }

    /// [`with_options`](Self::with_options), without blocking.
    #[track_caller]
    pub fn new_async(
        team: &Team,
        options: Options,
    ) -> impl Future<Output = Result<Self>> + Send + use<T> {
        let _call = record::enter_collective(team, "exchange");
        const { assert!(size_of::<T>() > 0, "items must not be zero-sized") };
        let chosen = choose(team, Kind::Items, None, ItemSize::items(size_of::<T>()), options);
        let (Opening { call, detail, handler }, complete) =
            Aggregator::prepare(team, "exchange", format_args!("of {}", type_name::<T>()), chosen);
        let opening = Channel::open(team, call, detail, handler);
        async move {
            let (aggregator, choice) = complete(opening.await)?;
            let (rx_buffer, slices) = (RxBuffer::install(&aggregator), AtomicU64::new(0));
            Ok(Self { aggregator, rx_buffer, choice, slices, item: PhantomData })
        }
    }

    /// Begins a round, which every member must do the same number of times. It does not wait.
    ///
    /// `receive` gets the source of each batch, its items, and an outbox for further items. No
    /// push that it makes ever waits, to whatever exchange or phase. An error from it fails the round
    /// on all members and discards the round's remaining items; later rounds are not affected,
    /// unless the error is fatal.
    pub fn round<'a>(
        &'a mut self,
        receive: impl FnMut(usize, &[T], &mut Outbox<'_, T>) -> Result<()> + Send + 'a,
    ) -> Round<'a, T> {
        Round::new(self, receive)
    }

    /// The sizes in use, and why.
    pub fn choice(&self) -> &Choice {
        &self.choice
    }

    /// The most bytes that this rank's message buffers have taken so far.
    pub fn peak_memory(&self) -> usize {
        self.aggregator.with_any_round(|router| router.pool().peak()).unwrap_or(0)
    }
}

impl<T> Drop for Exchange<T> {
    fn drop(&mut self) {
        // It fails only if the exchange or the world has ended already, and the others know.
        let _ = self.aggregator.leave();
    }
}

impl<T> fmt::Debug for Exchange<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exchange").field(&self.choice).finish()
    }
}
