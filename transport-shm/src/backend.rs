//! The ranks of one node.

use std::sync::{
    Mutex,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use transport_core::{
    Error, Result,
    backend::{
        AtomicCost, Capabilities, Exposure, Group, Members, Scalar, Scope, Site, Startup, Storage,
        Transport, Window, lock,
    },
};

use crate::{
    group::ShmGroup,
    inbox::{Inbox, MAX_MESSAGE},
    segment::Offer,
    sys,
    watch::Watch,
    window::ShmWindow,
};

const MESSAGES_PER_POLL: usize = 16;

/// The clock is too slow to read on every poll.
const POLLS_PER_LOOK: u32 = 16;

pub(crate) struct Shm {
    mine: Inbox,
    /// By world rank, for the other ranks of this node.
    peers: Vec<Option<Inbox>>,
    /// Its lock also makes a thread the one receiver.
    watch: Mutex<Watch>,
    polls: AtomicU32,
    /// Peers take its end for the end of this rank.
    _offer: Offer,
}

impl Shm {
    pub(crate) fn start(startup: &Startup) -> Result<Self> {
        let _span = tracing::debug_span!("shm", rank = startup.rank).entered();
        let created = Inbox::create();
        let key = created.as_ref().map(|(_, offer)| offer.key.clone());
        let keys = startup.exchange(key.map_err(Error::clone))?;
        let (mine, mut offer) = created?;

        let mut watched = Vec::new();
        let open = |(rank, key): (usize, &Vec<u8>)| {
            if rank == startup.rank || !startup.is_local(rank) {
                return Ok(None);
            }
            let (inbox, presence) = Inbox::open(key)?;
            watched.push((rank, presence));
            Ok(Some(inbox))
        };
        let peers: Result<Vec<_>> = keys.iter().enumerate().map(open).collect();
        startup.exchange(peers.as_ref().map(|_| Vec::new()).map_err(Error::clone))?;
        offer.hide()?;
        let watch = Mutex::new(Watch::new(watched));
        Ok(Self { mine, peers: peers?, watch, polls: AtomicU32::new(0), _offer: offer })
    }

    /// Whether `rank` is another rank of this node.
    #[inline]
    pub(crate) fn reaches(&self, rank: usize) -> bool {
        self.inbox(rank).is_some()
    }

    #[inline]
    fn inbox(&self, rank: usize) -> Option<&Inbox> {
        self.peers.get(rank)?.as_ref()
    }

    fn receive(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let mut watch = lock(&self.watch);
        // Before receiving, so that a rank's last words are heard before its death is.
        let unfinished = |&rank: &usize| self.inbox(rank).is_some_and(|inbox| !inbox.is_finished());
        let dead = self.is_time_to_look().then(|| watch.absent().find(unfinished)).flatten();
        let (limit, mut received) = (if dead.is_some() { 1024 } else { MESSAGES_PER_POLL }, 0);
        // SAFETY: this thread holds the receiver's lock.
        while received < limit && unsafe { self.mine.receive(deliver) }? {
            received += 1;
        }
        match dead {
            Some(rank) => Err(Error::PeerFailed {
                rank,
                reason: "has died or left without finalizing".into(),
            }),
            None => Ok(received > 0),
        }
    }

    #[inline]
    fn is_time_to_look(&self) -> bool {
        self.polls.load(Relaxed).is_multiple_of(POLLS_PER_LOOK)
    }
}

// SAFETY: only processes that were given an inbox's key, and run as this user, can write to it.
unsafe impl Transport for Shm {
    fn capabilities(&self, scope: Scope) -> Capabilities {
        let mut capabilities = Capabilities::new("shm");
        capabilities.provider = sys::NAME.into();
        capabilities.max_message = MAX_MESSAGE;
        if !scope.attached {
            capabilities.mapped = true;
            capabilities.passive_progress = true;
            capabilities.ordered_puts = true;
            capabilities.max_atomic_count = usize::MAX / 8;
            for &scalar in Scalar::ALL {
                capabilities.set_atomics(scalar, scalar.ops(), AtomicCost::new(Site::Cpu, true));
            }
        }
        capabilities
    }

    fn send(&self, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        let elsewhere = || Error::Invalid(format!("rank {peer} is no neighbour on this node"));
        self.inbox(peer).ok_or_else(elsewhere)?.send(parts)
    }

    fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
        if self.mine.has_mail() || self.is_time_to_look() {
            self.receive(deliver)
        } else {
            Ok(false)
        }
    }

    unsafe fn expose(&self, exposure: &Exposure<'_>) -> Result<Option<Box<dyn Window>>> {
        match exposure.storage {
            Storage::Allocate => {
                Ok(Some(Box::new(ShmWindow::allocate(exposure.bytes, exposure.members.me)?)))
            }
            _ => Ok(None),
        }
    }

    fn group(&self, members: Members<'_>) -> Result<Option<Box<dyn Group>>> {
        Ok(ShmGroup::new(members)?.map(|group| Box::new(group) as _))
    }

    fn finalize(&self) -> Result<()> {
        self.mine.finish();
        Ok(())
    }
}
