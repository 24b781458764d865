//! Running the user's closure on what has arrived.

use std::{
    cell::Cell,
    sync::{Arc, Mutex, TryLockError},
    time::Duration,
};

use transport_core::{Error, Result, Team, backend::lock, extend};

use crate::{
    aggregator::{Aggregator, Drain},
    protocol::{Router, Segment},
    rx_buffer::RxBuffer,
};

/// The user's closure, with what it needs to decode segments.
pub(crate) trait Consumer: Send {
    fn consume(&mut self, segment: Segment<'_>) -> Result<()>;

    /// Whether later rounds can follow one that it has failed.
    fn has_rounds(&self) -> bool {
        false
    }

    /// Hands over what the closure has pushed.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Feeds one round's segments to a consumer, on one thread at a time.
pub(crate) struct Receiver<'a> {
    aggregator: Arc<Aggregator>,
    rx_buffer: Arc<Mutex<RxBuffer>>,
    round: u64,
    consumer: Mutex<Box<dyn Consumer + 'a>>,
}

impl<'a> Receiver<'a> {
    pub(crate) fn new(
        aggregator: Arc<Aggregator>,
        (rx_buffer, round): (Arc<Mutex<RxBuffer>>, u64),
        consumer: impl Consumer + 'a,
    ) -> Self {
        Self { aggregator, rx_buffer, round, consumer: Mutex::new(Box::new(consumer)) }
    }

    fn take(&self) -> Option<Vec<u8>> {
        lock(&self.rx_buffer).take(self.round)
    }

    fn consume(&self, consumer: &mut dyn Consumer, mut segments: &[u8]) -> Result<()> {
        let (_running, mut clock) = (Running::new(&self.aggregator), ClockSampler::default());
        while !segments.is_empty() {
            consumer.consume(Segment::take(&mut segments)?)?;
            // The other ranks must not take a slow closure for a stall.
            if !segments.is_empty() && clock.is_slow(self.aggregator.team()) {
                self.aggregator.drive(Router::note_receive)?;
            }
        }
        Ok(())
    }

    fn feed(&self, consumer: &mut dyn Consumer, ending: bool) -> Result<()> {
        loop {
            while let Some(segments) = self.take() {
                self.consume(consumer, &segments)?;
                lock(&self.rx_buffer).recycle(segments);
                self.aggregator.drive(Router::note_receive)?;
                extend::progress(self.aggregator.team())?;
            }
            if !ending || !lock(&self.rx_buffer).working {
                return Ok(());
            }
            consumer.flush()?;
            self.aggregator.drive(|_| lock(&self.rx_buffer).working = false)?;
        }
    }
}

impl Drain for Receiver<'_> {
    fn drain(&self, ending: bool) -> Result<()> {
        let mut consumer = match self.consumer.try_lock() {
            Ok(consumer) => consumer,
            Err(TryLockError::WouldBlock) => return Ok(()),
            Err(TryLockError::Poisoned(_)) => {
                let error = Error::Closed("the receiving closure has panicked".into());
                return Err(self.aggregator.abandon(error));
            }
        };
        self.feed(&mut **consumer, ending).map_err(|error| match error.is_fatal() {
            false if consumer.has_rounds() => self.aggregator.fail_round(error),
            _ => self.aggregator.abandon(error),
        })
    }
}

thread_local!(static IN_CLOSURE: Cell<bool> = const { Cell::new(false) });

/// False in the closure of any round or phase, and wherever waits are forbidden.
pub(crate) fn may_wait_to_push() -> bool {
    !IN_CLOSURE.get() && transport_core::runtime::may_wait()
}

/// Marks the thread and the aggregator while a closure runs.
struct Running<'a> {
    aggregator: &'a Aggregator,
    is_nested: bool,
}

impl<'a> Running<'a> {
    fn new(aggregator: &'a Aggregator) -> Self {
        aggregator.set_closure_running(true);
        Self { aggregator, is_nested: IN_CLOSURE.replace(true) }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        IN_CLOSURE.set(self.is_nested);
        self.aggregator.set_closure_running(false);
    }
}

/// Reads the clock after each slow step, and ever more rarely after quick ones.
#[derive(Default)]
pub(crate) struct ClockSampler {
    last: Option<Duration>,
    stride: u32,
    skipped: u32,
}

impl ClockSampler {
    /// Counts a step, and says whether a millisecond has passed since the last reading.
    #[inline(always)]
    pub(crate) fn is_slow(&mut self, team: &Team) -> bool {
        self.skipped += 1;
        self.skipped >= self.stride && self.read(team)
    }

    fn read(&mut self, team: &Team) -> bool {
        let now = team.now();
        let is_slow =
            self.last.replace(now).is_some_and(|last| now >= last + Duration::from_millis(1));
        (self.skipped, self.stride) = (0, if is_slow { 1 } else { (2 * self.stride + 1).min(64) });
        is_slow
    }
}
