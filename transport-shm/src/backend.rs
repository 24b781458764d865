//! The ranks of one node.

use std::{
    os::fd::RawFd,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use transport_core::{
    Error, Result,
    backend::{
        AtomicCost, Capabilities, Exposure, Group, Members, Scalar, Scope, Site, Startup, Storage,
        Transport, Wakeup, Window, lock,
    },
};

use crate::{
    group::ShmGroup,
    node::Node,
    rx_ring::{MAX_MESSAGE, Owner, RxRing},
    start::start,
    sys,
    watch::Watch,
    window::ShmWindow,
};

const MESSAGES_PER_POLL: usize = 16;

/// The clock is too slow to read on every poll.
const POLLS_PER_LOOK: u32 = 16;

pub(crate) struct Shm {
    mine: RxRing,
    /// Its lock also makes a thread the one receiver.
    watch: Mutex<Watch>,
    polls: AtomicU32,
    pub(crate) node: Arc<Node>,
}

impl Shm {
    pub(crate) fn start(startup: &Startup) -> Result<Self> {
        let _span = tracing::debug_span!("shm", rank = startup.rank).entered();
        let (mine, node) = start(startup)?;
        let watch = Mutex::new(Watch::new(startup.rank, node.other_files().collect()));
        Ok(Self { mine, watch, polls: AtomicU32::new(0), node: Arc::new(node) })
    }

    /// Whether `rank` is another rank of this node.
    #[inline]
    pub(crate) fn reaches(&self, rank: usize) -> bool {
        self.node.peers.ring(rank).is_some()
    }

    fn receive(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let mut watch = lock(&self.watch);
        // Before receiving, so that a rank's last words are heard before its death is.
        let dead =
            if self.is_time_to_look() { watch.dead(&self.mine, &self.node.peers)? } else { None };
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

impl Drop for Shm {
    fn drop(&mut self) {
        self.mine.declare(Owner::Left);
    }
}

// SAFETY: only the ranks that were handed this rank's file can write to its receive ring.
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
        let sent = self.node.peers.ring(peer).ok_or_else(elsewhere)?.send(parts)?;
        self.node.peers.wake(peer);
        Ok(sent)
    }

    fn progress(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
        if self.mine.has_mail() || self.is_time_to_look() {
            self.receive(deliver)
        } else {
            Ok(false)
        }
    }

    fn arm(&self, descriptors: &mut Vec<RawFd>) -> Result<Wakeup> {
        // Polls are about to be rare, so the next one looks for dead peers.
        self.polls.store(POLLS_PER_LOOK - 1, Relaxed);
        let Some(socket) = &self.node.peers.socket else { return Ok(Wakeup::Timer) };
        descriptors.push(socket.descriptor());
        // In this order, or the answer to this very flag could be cleared.
        let is_quiet = !socket.clear() && self.mine.arm();
        Ok(if is_quiet { Wakeup::Descriptor } else { Wakeup::Now })
    }

    unsafe fn expose(&self, exposure: &Exposure<'_>) -> Result<Option<Box<dyn Window>>> {
        match exposure.storage {
            Storage::Allocate => Ok(Some(Box::new(ShmWindow::allocate(&self.node, exposure)?))),
            _ => Ok(None),
        }
    }

    fn group(&self, members: Members<'_>) -> Result<Option<Box<dyn Group>>> {
        Ok(Some(Box::new(ShmGroup::new(&self.node, members)?)))
    }

    fn never_blocks(&self) -> bool {
        true
    }

    fn finalize(&self) -> Result<()> {
        self.mine.declare(Owner::Finalized);
        Ok(())
    }
}
