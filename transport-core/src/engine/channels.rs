//! Messages that are handled as they arrive.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::Engine;
use crate::{
    backend::lock,
    error::{Error, Result},
    record::{Caller, on_behalf_of},
    wire::{Header, Kind, ObjectId},
};

/// The receiving end of a channel.
///
/// Its methods run inside any call that drives progress, on one thread at a time, and must not
/// wait. An error or a panic from them is fatal to the world.
pub trait Handler: Send + Sync {
    /// Handles a message from the member `source`. Each source's messages arrive in order.
    fn receive(&self, sender: Sender<'_>, source: usize, message: &[u8]) -> Result<()>;

    /// Does any other work, and says whether there was some.
    fn poll(&self, _sender: Sender<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Whether [`poll`](Self::poll) may find work although no message has arrived. While it may, a
    /// rank that sleeps wakes every millisecond to call it.
    fn needs_timer(&self) -> bool {
        true
    }
}

pub(crate) struct Endpoint {
    pub(crate) address: ObjectId,
    pub(crate) ranks: Arc<[usize]>,
    pub(crate) me: usize,
    pub(crate) handler: Arc<dyn Handler>,
    pub(crate) opener: Option<Caller>,
}

/// The sending end of a channel. Neither way of sending waits.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) endpoint: &'a Endpoint,
}

impl Sender<'_> {
    /// The longest message, a multiple of 8 and the same on every rank.
    pub fn max_message(self) -> usize {
        self.engine.limits.payload
    }

    /// Sends `head` and `body` to a member as one message, unless the way there is full.
    pub fn try_send(self, rank: usize, head: &[u8], body: &[u8]) -> Result<bool> {
        let (peer, header) = self.address(rank, head.len() + body.len())?;
        self.engine.try_send(peer, header, [head, body])
    }

    /// Sends, or else queues a copy. The queue has no limit, so the protocol must set one.
    pub fn post(self, rank: usize, head: &[u8], body: &[u8]) -> Result<()> {
        let (peer, header) = self.address(rank, head.len() + body.len())?;
        self.engine.post(peer, header, [head, body]).map(drop)
    }

    /// Adds one to [`Counters::buffer_flushes`](crate::Counters::buffer_flushes).
    pub fn count_buffer_flush(self) {
        self.engine.count(|tally| &tally.buffer_flushes, 1);
    }

    fn address(self, rank: usize, len: usize) -> Result<(usize, Header)> {
        let Endpoint { address, ranks, me, .. } = self.endpoint;
        self.engine.alive()?;
        let peer = *ranks.get(rank).ok_or(Error::RankOutOfRange { rank, size: ranks.len() })?;
        let limit = self.max_message();
        if len > limit {
            return Err(Error::Invalid(format!("a message of {len} bytes exceeds {limit}")));
        }
        Ok((peer, Header::new(Kind::Channel, *address, *me as u64)))
    }
}

#[derive(Default)]
pub(crate) struct Channels {
    open: Mutex<BTreeMap<ObjectId, Arc<Endpoint>>>,
    any: AtomicBool,
}

impl Channels {
    pub(crate) fn open(&self, endpoint: Arc<Endpoint>) {
        let mut open = lock(&self.open);
        open.insert(endpoint.address, endpoint);
        self.any.store(true, Relaxed);
    }

    /// The caller still holds the endpoint, so no handler is dropped under the lock.
    pub(crate) fn close(&self, endpoint: &Endpoint) {
        let mut open = lock(&self.open);
        open.remove(&endpoint.address);
        self.any.store(!open.is_empty(), Relaxed);
    }

    pub(super) fn receive(&self, engine: &Engine, header: &Header, message: &[u8]) -> Result<()> {
        let Some(endpoint) = lock(&self.open).get(&header.address).cloned() else { return Ok(()) };
        let source = header.token as usize;
        if endpoint.ranks.get(source) != Some(&header.source()) {
            return Err(header.malformed());
        }
        let sender = Sender { engine, endpoint: &endpoint };
        let _opener = on_behalf_of(sender);
        endpoint.handler.receive(sender, source, message)
    }

    pub(super) fn poll(&self, engine: &Engine) -> Result<bool> {
        let (mut after, mut busy) = (Unbounded, false);
        while self.any.load(Relaxed) {
            let next = lock(&self.open).range((after, Unbounded)).next().map(|(_, e)| e.clone());
            let Some(endpoint) = next else { break };
            after = Excluded(endpoint.address);
            let sender = Sender { engine, endpoint: &endpoint };
            let _opener = on_behalf_of(sender);
            busy |= endpoint.handler.poll(sender)?;
            if engine.sleep.is_last_poll() && endpoint.handler.needs_timer() {
                engine.need_timer();
            }
        }
        Ok(busy)
    }
}
