//! Segments that wait for the user's closure, which runs only inside the user's own calls.

use std::sync::{Arc, Mutex, TryLockError};

use transport_core::{Error, Result, backend::lock, extend};

use crate::{
    conveyor::{Conveyor, Drain},
    protocol::{Outgoing, Segment, Sink},
};

#[derive(Default)]
pub(crate) struct Inbox {
    segments: Vec<u8>,
    /// It takes no further message while it holds this many bytes.
    limit: usize,
    /// Whether the closure has segments, or pushes of its own that it has not handed over.
    working: bool,
    round: u64,
    /// The buffer that the closure reads, kept between rounds.
    spare: Vec<u8>,
}

impl Inbox {
    pub(crate) fn install(conveyor: &Conveyor) -> Arc<Mutex<Self>> {
        let inbox = Arc::new(Mutex::new(Self { limit: conveyor.plan.bytes, ..Self::default() }));
        conveyor.install(Box::new(inbox.clone()), false);
        inbox
    }
}

impl Sink for Arc<Mutex<Inbox>> {
    fn deliver(&mut self, Segment { label, payload }: Segment<'_>, _: &mut Outgoing) -> Result<()> {
        let Inbox { segments, limit, .. } = &mut *lock(self);
        segments.reserve_exact((2 * *limit).saturating_sub(segments.len()));
        segments.extend_from_slice(&label.encode(payload.len()));
        segments.extend_from_slice(payload);
        Ok(())
    }

    fn has_room(&self) -> bool {
        let inbox = lock(self);
        inbox.segments.len() < inbox.limit
    }

    fn is_idle(&self) -> bool {
        let inbox = lock(self);
        inbox.segments.is_empty() && !inbox.working
    }

    fn needs_caller(&self) -> bool {
        !lock(self).segments.is_empty()
    }

    fn end_round(&mut self, _: &mut Vec<usize>) {
        lock(self).round += 1;
    }
}

/// The user's closure, with what it needs to decode segments.
pub(crate) trait Consumer: Send {
    fn consume(&mut self, segment: Segment<'_>) -> Result<()>;

    /// Hands over what the closure has pushed.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Feeds one round's segments to a consumer, on one thread at a time.
pub(crate) struct Receiver<'a> {
    conveyor: Arc<Conveyor>,
    inbox: Arc<Mutex<Inbox>>,
    round: u64,
    consumer: Mutex<Box<dyn Consumer + 'a>>,
}

impl<'a> Receiver<'a> {
    pub(crate) fn new(
        conveyor: Arc<Conveyor>,
        inbox: Arc<Mutex<Inbox>>,
        consumer: impl Consumer + 'a,
    ) -> Self {
        let round = lock(&inbox).round;
        Self { conveyor, inbox, round, consumer: Mutex::new(Box::new(consumer)) }
    }

    fn take(&self) -> Option<Vec<u8>> {
        let inbox = &mut *lock(&self.inbox);
        (inbox.round == self.round && !inbox.segments.is_empty()).then(|| {
            inbox.working = true;
            std::mem::replace(&mut inbox.segments, std::mem::take(&mut inbox.spare))
        })
    }

    fn feed(&self, consumer: &mut dyn Consumer, ending: bool) -> Result<()> {
        loop {
            while let Some(mut segments) = self.take() {
                let mut rest = &segments[..];
                while !rest.is_empty() {
                    consumer.consume(Segment::take(&mut rest)?)?;
                }
                segments.clear();
                lock(&self.inbox).spare = segments;
                self.conveyor.drive(|_| ())?;
                extend::progress(self.conveyor.team())?;
            }
            if !ending || !lock(&self.inbox).working {
                return Ok(());
            }
            consumer.flush()?;
            self.conveyor.drive(|_| lock(&self.inbox).working = false)?;
        }
    }
}

impl Drain for Receiver<'_> {
    fn drain(&self, ending: bool) -> Result<()> {
        let fed = match self.consumer.try_lock() {
            Ok(mut consumer) => self.feed(&mut **consumer, ending),
            Err(TryLockError::WouldBlock) => Ok(()),
            Err(TryLockError::Poisoned(_)) => {
                Err(Error::Closed("the receiving closure has panicked".into()))
            }
        };
        fed.map_err(|error| self.conveyor.abandon(error))
    }
}
