//! The receive rings of the other ranks on this node, and the way to wake their owners.

use crate::{rx_ring::RxRing, sys::WakeSocket};

pub(crate) struct Peer {
    pub(crate) ring: RxRing,
    /// The key of its socket.
    pub(crate) key: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Peers {
    /// By world rank, from the node's `first` to its last.
    rings: Vec<Option<Box<Peer>>>,
    first: usize,
    pub(crate) socket: Option<WakeSocket>,
}

impl Peers {
    /// None yet, with room for the ranks from `first` to `last`.
    pub(crate) fn between(first: usize, last: usize) -> Self {
        Self { rings: (first..=last).map(|_| None).collect(), first, socket: None }
    }

    pub(crate) fn insert(&mut self, rank: usize, peer: Peer) {
        self.rings[rank - self.first] = Some(Box::new(peer));
    }

    #[inline]
    fn get(&self, rank: usize) -> Option<&Peer> {
        self.rings.get(rank.wrapping_sub(self.first))?.as_deref()
    }

    #[inline]
    pub(crate) fn ring(&self, rank: usize) -> Option<&RxRing> {
        Some(&self.get(rank)?.ring)
    }

    /// Wakes `rank`, if it is another rank of this node and has asked for that.
    #[inline]
    pub(crate) fn wake(&self, rank: usize) {
        if let Some(peer) = self.get(rank)
            && peer.ring.must_wake()
            && let Some(socket) = &self.socket
        {
            socket.wake(&peer.key);
        }
    }
}
