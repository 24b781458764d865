//! Segments that wait for the user's closure, which runs only inside the user's own calls.

use std::sync::{Arc, Mutex};

use transport_core::{Result, backend::lock};

use crate::{
    aggregator::Aggregator,
    protocol::{Outgoing, Segment, Sink},
};

#[derive(Default)]
pub(crate) struct RxBuffer {
    segments: Vec<u8>,
    /// It takes no further message while it holds this many bytes, and `extra` more.
    limit: usize,
    extra: usize,
    /// Whether the closure has segments, or pushes of its own that it has not handed over.
    pub(crate) working: bool,
    /// Set if any wait empties it, and so nothing waits for a call of the program's.
    pub(crate) is_stream: bool,
    /// How many things besides keep a stream's round from ending.
    pub(crate) holds: usize,
    round: u64,
    /// The buffer that the closure reads, kept between rounds.
    spare: Vec<u8>,
}

impl RxBuffer {
    pub(crate) fn install(aggregator: &Aggregator) -> Arc<Mutex<Self>> {
        let rx_buffer =
            Arc::new(Mutex::new(Self { limit: aggregator.plan.bytes, ..Self::default() }));
        aggregator.install(Box::new(rx_buffer.clone()), false);
        rx_buffer
    }

    /// What has arrived, if it is of `round`.
    pub(crate) fn take(&mut self, round: u64) -> Option<Vec<u8>> {
        (self.round == round && !self.segments.is_empty()).then(|| {
            (self.working, self.extra) = (true, 0);
            std::mem::replace(&mut self.segments, std::mem::take(&mut self.spare))
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(crate) fn recycle(&mut self, mut taken: Vec<u8>) {
        taken.clear();
        taken.shrink_to(2 * self.limit);
        self.spare = taken;
    }
}

impl Sink for Arc<Mutex<RxBuffer>> {
    fn deliver(&mut self, Segment { label, payload }: Segment<'_>, _: &mut Outgoing) -> Result<()> {
        let RxBuffer { segments, limit, .. } = &mut *lock(self);
        segments.reserve_exact((2 * *limit).saturating_sub(segments.len()));
        segments.extend_from_slice(&label.encode(payload.len()));
        segments.extend_from_slice(payload);
        Ok(())
    }

    fn has_room(&self) -> bool {
        let rx_buffer = lock(self);
        rx_buffer.segments.len() < rx_buffer.limit + rx_buffer.extra
    }

    fn is_idle(&self) -> bool {
        let rx_buffer = lock(self);
        rx_buffer.is_empty() && !rx_buffer.working && rx_buffer.holds == 0
    }

    fn extends_round(&self) -> bool {
        let is_stream = lock(self).is_stream;
        is_stream && !self.is_idle()
    }

    fn needs_caller(&self) -> bool {
        let rx_buffer = lock(self);
        !rx_buffer.is_stream && !rx_buffer.is_empty()
    }

    fn make_room(&mut self, bytes: usize) {
        let mut rx_buffer = lock(self);
        rx_buffer.extra = rx_buffer.segments.len().saturating_add(bytes).min(isize::MAX as usize);
    }

    fn discard(&mut self) {
        let mut rx_buffer = lock(self);
        (rx_buffer.segments, rx_buffer.extra) = (Vec::new(), 0);
    }

    fn end_round(&mut self, _: &mut Vec<usize>) {
        let mut rx_buffer = lock(self);
        (rx_buffer.round, rx_buffer.working) = (rx_buffer.round + 1, false);
    }
}
