//! Ordered messages over a backend that may refuse and reorder them.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::Engine;
use crate::{backend::lock, error::Result, rank_table::RankTable, wire::Header};

/// How many emptied buffers are kept for reuse.
const SPARES: usize = 64;

/// The sending side. A link's lock is taken before any other here.
#[derive(Default)]
pub(super) struct Links {
    links: RankTable<Mutex<Link>>,
    /// The peers, other than this rank, whose backlog is not empty.
    blocked: Mutex<Vec<usize>>,
    any_blocked: AtomicBool,
    any_looped: AtomicBool,
    spares: Mutex<Vec<Vec<u8>>>,
}

#[derive(Default)]
struct Link {
    posted: u64,
    backlog: VecDeque<Vec<u8>>,
}

impl Links {
    #[inline]
    fn lock(&self, peer: usize) -> MutexGuard<'_, Link> {
        lock(self.links.get(peer).unwrap_or_else(|| self.links.insert(peer, Mutex::default())))
    }

    fn recycle(&self, mut buffer: Vec<u8>) {
        let mut spares = lock(&self.spares);
        if spares.len() < SPARES {
            buffer.clear();
            spares.push(buffer);
        }
    }
}

impl Engine {
    /// Sends, unless the way to `peer` is full.
    pub(crate) fn try_send(
        &self,
        peer: usize,
        header: Header,
        payload: [&[u8]; 2],
    ) -> Result<bool> {
        Ok(self.send(peer, header, payload, false)?.is_some())
    }

    /// Sends, or queues without limit. Returns a number for [`has_sent`](Self::has_sent).
    pub(crate) fn post(&self, peer: usize, header: Header, payload: [&[u8]; 2]) -> Result<u64> {
        Ok(self.send(peer, header, payload, true)?.unwrap_or_default())
    }

    /// Whether the backend has taken the message that `post` numbered.
    pub(crate) fn has_sent(&self, peer: usize, number: u64) -> bool {
        self.sent(peer) >= number
    }

    /// How many messages to `peer` the backend has taken.
    pub(super) fn sent(&self, peer: usize) -> u64 {
        let link = self.links.lock(peer);
        link.posted - link.backlog.len() as u64
    }

    /// Whether a message that the backend has taken still needs this rank's progress.
    pub(crate) fn is_sending(&self, peer: usize) -> bool {
        peer != self.startup.rank && self.backend.sending(peer)
    }

    fn send(
        &self,
        peer: usize,
        mut header: Header,
        payload: [&[u8]; 2],
        queue: bool,
    ) -> Result<Option<u64>> {
        let (links, me) = (&self.links, self.startup.rank);
        let mut link = links.lock(peer);
        header.source = me as u32;
        header.sequence = link.posted as u32;
        let parts = [bytemuck::bytes_of(&header), payload[0], payload[1]];

        if peer == me || !link.backlog.is_empty() || !self.hand_over(peer, &parts)? {
            let room = peer == me && link.backlog.len() < SPARES;
            if !queue && !room {
                return Ok(None);
            }
            let mut buffer = lock(&links.spares).pop().unwrap_or_default();
            parts.iter().for_each(|part| buffer.extend_from_slice(part));
            link.backlog.push_back(buffer);
            if peer == me {
                links.any_looped.store(true, Relaxed);
                self.notify();
            } else if link.backlog.len() == 1 {
                let mut blocked = lock(&links.blocked);
                blocked.push(peer);
                links.any_blocked.store(true, Relaxed);
                self.notify();
            }
        }
        link.posted += 1;
        Ok(Some(link.posted))
    }

    fn hand_over(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        let sent = self.fail_if_fatal(self.backend.send(peer, parts))?;
        if sent {
            self.count(|tally| &tally.messages, 1);
            self.count(|tally| &tally.message_bytes, parts.iter().map(|part| part.len()).sum());
        }
        Ok(sent)
    }

    /// Offers queued messages to the backend again. One thread at a time.
    pub(super) fn retry_backlogs(&self) -> Result<bool> {
        let links = &self.links;
        let (mut position, mut busy) = (0, false);
        while links.any_blocked.load(Relaxed) {
            let Some(peer) = lock(&links.blocked).get(position).copied() else { break };
            let mut link = links.lock(peer);
            while link.backlog.front().map_or(Ok(false), |next| self.hand_over(peer, &[next]))? {
                link.backlog.pop_front().into_iter().for_each(|sent| links.recycle(sent));
                busy = true;
            }
            if link.backlog.is_empty() {
                let mut blocked = lock(&links.blocked);
                blocked.swap_remove(position);
                links.any_blocked.store(!blocked.is_empty(), Relaxed);
            } else {
                self.need_timer();
                position += 1;
            }
        }
        Ok(busy)
    }

    /// Delivers some of this rank's messages to itself. One thread at a time.
    pub(super) fn loop_back(&self, deliver: &mut dyn FnMut(&[u8])) -> bool {
        let links = &self.links;
        let mut delivered = 0;
        while delivered < SPARES && links.any_looped.load(Relaxed) {
            let mut link = links.lock(self.startup.rank);
            let Some(message) = link.backlog.pop_front() else { break };
            links.any_looped.store(!link.backlog.is_empty(), Relaxed);
            drop(link);
            deliver(&message);
            links.recycle(message);
            delivered += 1;
        }
        delivered > 0
    }
}

/// The receiving side, which puts each source's messages back in order.
pub(super) struct Sequencer {
    expected: Box<[u32]>,
    early: HashMap<(usize, u32), (Header, Vec<u8>)>,
}

impl Sequencer {
    pub(super) fn new(ranks: usize) -> Self {
        Self { expected: vec![0; ranks].into(), early: HashMap::new() }
    }

    pub(super) fn accept(
        &mut self,
        message: &[u8],
        mut handle: impl FnMut(&Header, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (header, payload) = Header::parse(message, self.expected.len())?;
        let source = header.source();
        let expected = &mut self.expected[source];
        if header.sequence != *expected {
            let past = header.sequence.wrapping_sub(*expected) > u32::MAX / 2;
            let key = (source, header.sequence);
            if past || self.early.insert(key, (header, payload.to_vec())).is_some() {
                return Err(header.malformed());
            }
            return Ok(());
        }
        *expected = expected.wrapping_add(1);
        handle(&header, payload)?;
        while !self.early.is_empty()
            && let Some((header, payload)) = self.early.remove(&(source, *expected))
        {
            *expected = expected.wrapping_add(1);
            handle(&header, &payload)?;
        }
        Ok(())
    }
}
