//! Noticing that a rank on this node has gone.

use std::time::{Duration, Instant};

use crate::sys::Presence;

const INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Watch {
    peers: Vec<(usize, Presence)>,
    due: Instant,
}

impl Watch {
    pub(crate) fn new(peers: Vec<(usize, Presence)>) -> Self {
        Self { peers, due: Instant::now() + INTERVAL }
    }

    /// The ranks that have gone, if it is time to look.
    pub(crate) fn absent(&mut self) -> impl Iterator<Item = usize> {
        let now = Instant::now();
        let peers = if now >= self.due { &self.peers[..] } else { &[] };
        if now >= self.due {
            self.due = now + INTERVAL;
        }
        peers.iter().filter(|(_, presence)| !presence.is_there()).map(|&(rank, _)| rank)
    }
}
