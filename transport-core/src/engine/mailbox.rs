//! Messages of any length, kept until someone asks for them.

use std::{
    cmp::Ordering,
    collections::{HashMap, VecDeque},
};

use super::{
    Engine, Envelope,
    matching::{Matching, Unreceived},
};
use crate::{
    backend::{lock, warn},
    error::Result,
    wire::{Header, Kind, ObjectId},
};

/// The kinds of message that a team exchanges.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Agreement,
    Collective,
    Tagged,
    Neighbours,
}

impl Stream {
    pub(crate) fn of(self, team: u64) -> ObjectId {
        ObjectId { team, object: self as u64 }
    }
}

#[derive(Debug)]
pub(crate) struct QueuedMessage {
    /// A world rank.
    pub(crate) source: usize,
    pub(crate) tag: u64,
    pub(crate) bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    /// Messages that have yet to arrive in full, by their source and number.
    partial: HashMap<(usize, u64), (Header, Vec<u8>)>,
    /// All but the user's own messages, by their source.
    queues: HashMap<(ObjectId, usize), VecDeque<QueuedMessage>>,
    pub(crate) tagged: Matching,
    has_warned: bool,
}

impl Mailbox {
    pub(super) fn receive(&mut self, header: &Header, piece: &[u8]) -> Result<()> {
        let (source, address, tag) = (header.source(), header.address, header.token);
        let number = (source, header.offset);
        let whole = piece.len() as u64 == header.len;
        let earlier = if whole { None } else { self.partial.remove(&number) };
        let mut bytes = earlier.map(|(_, bytes)| bytes).unwrap_or_default();
        // Believe the stated length only so far: the rest must really arrive.
        bytes.reserve((header.len.min(4 << 20) as usize).saturating_sub(bytes.len()));
        bytes.extend_from_slice(piece);
        match (bytes.len() as u64).cmp(&header.len) {
            Ordering::Less => drop(self.partial.insert(number, (*header, bytes))),
            Ordering::Equal if address == Stream::Tagged.of(address.team) => {
                self.tagged.arrive(address.team, tag, source, bytes);
            }
            Ordering::Equal => {
                let message = QueuedMessage { source, tag, bytes };
                self.queues.entry((address, source)).or_default().push_back(message);
            }
            Ordering::Greater => return Err(header.malformed()),
        }
        Ok(())
    }

    /// Takes the oldest message of a collective from `source`.
    pub(crate) fn take(&mut self, address: ObjectId, source: usize) -> Option<QueuedMessage> {
        self.take_first(address, source, |_| true)
    }

    /// The same among those with `tag`.
    pub(crate) fn take_with_tag(
        &mut self,
        address: ObjectId,
        source: usize,
        tag: u64,
    ) -> Option<QueuedMessage> {
        self.take_first(address, source, |message| message.tag == tag)
    }

    fn take_first(
        &mut self,
        address: ObjectId,
        source: usize,
        is_wanted: impl Fn(&QueuedMessage) -> bool,
    ) -> Option<QueuedMessage> {
        let queue = self.queues.get_mut(&(address, source))?;
        let message = queue.remove(queue.iter().position(is_wanted)?);
        if queue.is_empty() {
            self.queues.remove(&(address, source));
        }
        message
    }

    /// Any message of a collective to `address` with `tag`.
    pub(crate) fn find(&self, address: ObjectId, tag: u64) -> Option<&QueuedMessage> {
        let queues = self.queues.iter().filter(|((to, _), _)| *to == address);
        queues.flat_map(|(_, queue)| queue).find(|message| message.tag == tag)
    }

    /// How much has arrived of the unfinished messages under `address` and `tag`.
    pub(crate) fn arriving(&self, address: ObjectId, tag: u64, source: Option<usize>) -> u64 {
        let wanted = self.partial.values().filter(|(header, _)| {
            (header.address, header.token) == (address, tag)
                && source.is_none_or(|source| source == header.source())
        });
        wanted.map(|(_, bytes)| bytes.len() as u64).sum()
    }

    /// Changes as a receive for `envelope` gets nearer to its message.
    pub(crate) fn steps_towards(&self, envelope: Envelope) -> u64 {
        let Envelope { team, tag, source } = envelope;
        let first = self.tagged.first_posted(envelope).unwrap_or(0);
        first.rotate_left(32) ^ self.arriving(Stream::Tagged.of(team), tag, source)
    }
}

impl Engine {
    pub(super) fn receive_mail(&self, header: &Header, piece: &[u8]) -> Result<()> {
        let mut mailbox = lock(&self.mailbox);
        mailbox.receive(header, piece)?;
        let limit = self.config.warn_unreceived.filter(|_| !mailbox.has_warned);
        if let Some(Unreceived { bytes, source, tag, count }) =
            limit.and_then(|limit| mailbox.tagged.unreceived(limit))
        {
            mailbox.has_warned = true;
            drop(mailbox);
            warn(format_args!(
                "rank {}: {:.1} MiB of messages have not been received, among them {count} from \
                 rank {source} with tag {tag} (TRANSPORT_WARN_UNRECEIVED sets this limit)",
                self.startup.rank,
                bytes as f64 / f64::from(1 << 20),
            ));
        }
        Ok(())
    }

    /// The fragments that carry one message.
    pub(crate) fn pieces<'a>(
        &self,
        address: ObjectId,
        tag: u64,
        bytes: &'a [u8],
    ) -> impl Iterator<Item = (Header, &'a [u8])> + use<'a> {
        let header = Header {
            offset: self.unique_number(),
            len: bytes.len() as u64,
            ..Header::new(Kind::Mail, address, tag)
        };
        let pieces = bytes.chunks(self.limits.payload).chain(bytes.is_empty().then_some(bytes));
        pieces.map(move |piece| (header, piece))
    }
}
