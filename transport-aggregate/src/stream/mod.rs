//! An exchange of messages that is always open, and that any wait serves. Remote calls ride on it.
//!
//! Its rounds only mark the times at which nothing was in flight.
//!
//! 1. A rank is busy from taking messages until it next [rests](Stream::rest), and while it has a
//!    [hold](Stream::hold). Only a message, or a round that is not ending, lets it become busy.
//! 2. What a busy rank sends belongs to the current round. Before it stops being busy in a round
//!    that is ending, it sends what every thread has buffered.
//! 3. What an idle rank sends while the round is ending belongs to the next.

mod writer;

use std::sync::{
    Arc, Mutex, Weak,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use transport_core::{Result, Team, backend::lock, extend::Channel, phase::Opening};
pub use writer::Writer;

use crate::{
    Kind, Options,
    aggregator::Aggregator,
    choice::choose,
    protocol::{Format, ItemSize, Router, Segment},
    rx_buffer::RxBuffer,
    slices::{Pieces, Slices},
};

/// The size of a small message, which is what `TRANSPORT_BUFFER` counts.
const TYPICAL_BYTES: usize = 16;

/// What [receives](Stream::receive) from a stream.
pub trait Server: Send + Sync {
    /// Runs inside any call that drives progress, and must not wait. Says whether it did anything.
    fn poll(self: Arc<Self>) -> Result<bool>;
}

/// One rank's end of a stream.
pub struct Stream {
    aggregator: Arc<Aggregator>,
    rx_buffer: Arc<Mutex<RxBuffer>>,
    /// The round that the program is in. Messages of the next wait for it.
    round: AtomicU64,
    pieces: Mutex<Pieces>,
    /// Numbers the messages that travel in pieces.
    long_messages: Arc<AtomicU64>,
    ignores_holds: AtomicBool,
}

impl Stream {
    /// Opens a stream among the members of `team`. Collective.
    pub fn open(team: &Team, call: &'static str) -> Result<Self> {
        let chosen =
            choose(team, Kind::Items, None, ItemSize::items(TYPICAL_BYTES), Options::new());
        let (Opening { call, detail, handler }, complete) =
            Aggregator::prepare(team, call, format_args!("as the team's first"), chosen);
        let (aggregator, _) = complete(Channel::open(team, call, detail, handler).wait())?;
        let rx_buffer = RxBuffer::install(&aggregator);
        lock(&rx_buffer).is_stream = true;
        let (round, pieces, long_messages, ignores_holds) = Default::default();
        Ok(Self { aggregator, rx_buffer, round, pieces, long_messages, ignores_holds })
    }

    /// Has every wait poll `server`.
    pub fn set_server(&self, server: Weak<dyn Server>) {
        self.aggregator.handler.server.get_or_init(|| server);
    }

    /// A way in for one thread.
    pub fn writer(&self) -> Writer {
        Writer::new(&self.aggregator, self.long_messages.clone())
    }

    /// Passes what has arrived to `consume`, and says whether there was anything.
    pub fn receive(&self, mut consume: impl FnMut(Slices<'_>) -> Result<()>) -> Result<bool> {
        let Some(taken) = lock(&self.rx_buffer).take(self.round.load(Relaxed)) else {
            return Ok(false);
        };
        let (aggregator, mut segments) = (&*self.aggregator, &taken[..]);
        while !segments.is_empty() {
            let segment @ Segment { label, payload } = Segment::take(&mut segments)?;
            match label.format {
                Format::Slices => consume(Slices::run(aggregator, segment))?,
                Format::Items => consume(Slices::one(aggregator, label.source, payload))?,
                _ => {
                    let whole = lock(&self.pieces).add(segment)?;
                    whole.map_or(Ok(()), |all| {
                        consume(Slices::one(aggregator, label.source, &all))
                    })?;
                }
            }
        }
        lock(&self.rx_buffer).recycle(taken);
        Ok(true)
    }

    /// Lets in the messages that were held for want of room, and tells waits elsewhere that this
    /// rank is getting on.
    pub fn note_activity(&self) -> Result<()> {
        self.aggregator.drive(Router::note_receive)
    }

    /// Says that the server has done all that it was given, and whether that is news.
    pub fn rest(&self) -> Result<bool> {
        if !lock(&self.rx_buffer).working {
            return Ok(false);
        }
        self.aggregator.drive(|router| {
            // A release meanwhile may follow a write that this misses, and so needs another rest.
            let holds = lock(&self.rx_buffer).holds;
            if router.is_ending() {
                router.send_all_buffers();
            }
            let mut rx_buffer = lock(&self.rx_buffer);
            rx_buffer.working = rx_buffer.holds < holds;
            true
        })
    }

    /// Keeps the round from ending until [`release`](Self::release). See rule 1 for who may.
    pub fn hold(&self) {
        let mut rx_buffer = lock(&self.rx_buffer);
        rx_buffer.holds += usize::from(!self.ignores_holds.load(Relaxed));
    }

    /// Ends a hold. What has been written so far still belongs to the round.
    pub fn release(&self) {
        let mut rx_buffer = lock(&self.rx_buffer);
        if rx_buffer.holds > 0 {
            (rx_buffer.holds, rx_buffer.working) = (rx_buffer.holds - 1, true);
        }
    }

    /// Lets rounds end whatever is held. Call it before [`end_round`](Self::end_round).
    pub fn ignore_holds(&self) {
        self.ignores_holds.store(true, Relaxed);
        lock(&self.rx_buffer).holds = 0;
    }

    /// Sends what every thread has buffered.
    pub fn flush_all(&self) -> Result<()> {
        self.aggregator.drive(Router::send_all_buffers)
    }

    /// Says that the program has sent all of this round.
    pub fn end_round(&self) -> Result<()> {
        self.aggregator.drive(|router| {
            router.send_all_buffers();
            router.end_round(0);
        })
    }

    /// Waits until the round has ended, or else `is_interrupted`. Says whether it has ended.
    pub fn wait_for_end(
        &self,
        call: &'static str,
        is_interrupted: impl Fn() -> bool,
    ) -> Result<bool> {
        let has_ended = |router: &Router| router.has_ended(self.round.load(Relaxed) + 1);
        self.aggregator.wait(call, None, |router| has_ended(router) || is_interrupted())?;
        self.aggregator.with(|router| has_ended(router))
    }

    /// Goes on receiving, after a round has ended.
    pub fn begin_round(&self) {
        self.round.fetch_add(1, Relaxed);
    }

    /// Frees the buffers, after the last round.
    pub fn close(&self) {
        self.aggregator.close();
    }
}
