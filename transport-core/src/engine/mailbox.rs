//! Letters: messages of any length, kept until someone asks for them.

use std::collections::{HashMap, VecDeque};

use super::Engine;
use crate::{
    error::Result,
    wire::{Address, Header, Kind},
};

/// The kinds of letter that a team exchanges.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Agreement,
    Collective,
    Tagged,
}

impl Stream {
    pub(crate) fn of(self, team: u64) -> Address {
        Address { team, object: self as u64 }
    }
}

#[derive(Debug)]
pub(crate) struct Letter {
    /// A world rank.
    pub(crate) source: usize,
    pub(crate) tag: u64,
    pub(crate) bytes: Vec<u8>,
}

/// Tagged letters queue by tag, and the others by source, because that is how they are asked for.
type Key = (Address, u64);

#[derive(Default)]
pub(crate) struct Mailbox {
    partial: HashMap<(usize, u64), Vec<u8>>,
    queues: HashMap<Key, VecDeque<Letter>>,
}

impl Mailbox {
    pub(super) fn receive(&mut self, header: &Header, piece: &[u8]) -> Result<()> {
        let (source, tag) = (header.source(), header.token);
        let number = (source, header.offset);
        let whole = piece.len() as u64 == header.len;
        let mut bytes = if whole { None } else { self.partial.remove(&number) }.unwrap_or_default();
        // Believe the stated length only so far: the rest must really arrive.
        bytes.reserve((header.len.min(4 << 20) as usize).saturating_sub(bytes.len()));
        bytes.extend_from_slice(piece);
        match (bytes.len() as u64).cmp(&header.len) {
            std::cmp::Ordering::Less => drop(self.partial.insert(number, bytes)),
            std::cmp::Ordering::Equal => {
                let letter = Letter { source, tag, bytes };
                self.queue(header.address, &letter).push_back(letter);
            }
            std::cmp::Ordering::Greater => return Err(header.malformed()),
        }
        Ok(())
    }

    fn queue(&mut self, address: Address, letter: &Letter) -> &mut VecDeque<Letter> {
        let tagged = address.object == Stream::Tagged as u64;
        let label = if tagged { letter.tag } else { letter.source as u64 };
        self.queues.entry((address, label)).or_default()
    }

    /// Takes the oldest letter under `key` that is `wanted`.
    pub(crate) fn take(&mut self, key: Key, wanted: impl Fn(&Letter) -> bool) -> Option<Letter> {
        let queue = self.queues.get_mut(&key)?;
        let letter = queue.remove(queue.iter().position(wanted)?);
        if queue.is_empty() {
            self.queues.remove(&key);
        }
        letter
    }

    pub(crate) fn put_back(&mut self, address: Address, letter: Letter) {
        self.queue(address, &letter).push_front(letter);
    }

    /// Any letter to `address` with `tag`.
    pub(crate) fn find(&self, address: Address, tag: u64) -> Option<&Letter> {
        let queues = self.queues.iter().filter(|((to, _), _)| *to == address);
        queues.flat_map(|(_, queue)| queue).find(|letter| letter.tag == tag)
    }
}

impl Engine {
    /// The messages that carry one letter.
    pub(crate) fn pieces<'a>(
        &self,
        address: Address,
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
