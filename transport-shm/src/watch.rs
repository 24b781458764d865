//! Noticing that a rank on this node has gone.
//!
//! Ranks share the work of sweeping over all files, so it costs each O(1). A rank sweeps only if no
//! other has since its own last look. So one rank that waits is enough, whatever the others do.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::{Duration, Instant},
};

use transport_core::{Error, Result};

use crate::{
    file::SharedFile,
    peers::Peers,
    rx_ring::{Owner, RxRing},
};

const INTERVAL: Duration = Duration::from_millis(100);

/// What the ranks of a node share. All use the one beside the receive ring of their lowest.
#[repr(C, align(128))]
pub(crate) struct Sweeps {
    begun: AtomicU64,
    /// One more than the first rank that a sweep has found dead, or zero.
    dead: AtomicU64,
}

pub(crate) struct Watch {
    me: usize,
    peers: Vec<(usize, Arc<SharedFile>)>,
    due: Instant,
    /// How many sweeps had begun at this rank's last look.
    seen: u64,
}

impl Watch {
    pub(crate) fn new(me: usize, mut peers: Vec<(usize, Arc<SharedFile>)>) -> Self {
        peers.sort_by_key(|&(rank, _)| rank);
        Self { me, peers, due: Instant::now() + INTERVAL, seen: 0 }
    }

    /// A rank that has gone without finalizing, if it is time to look.
    pub(crate) fn dead(&mut self, mine: &RxRing, peers: &Peers) -> Result<Option<usize>> {
        let now = Instant::now();
        if now < self.due {
            return Ok(None);
        }
        self.due = now + INTERVAL;
        let lowest = self.peers.first().filter(|(rank, _)| *rank < self.me);
        let sweeps = lowest.and_then(|(rank, _)| peers.ring(*rank)).unwrap_or(mine).sweeps();
        sweeps.look(&mut self.seen, || sweep(&self.peers, peers))
    }
}

impl Sweeps {
    fn look(
        &self,
        seen: &mut u64,
        sweep: impl FnOnce() -> Result<Option<usize>>,
    ) -> Result<Option<usize>> {
        match self.begun.compare_exchange(*seen, seen.wrapping_add(1), Relaxed, Relaxed) {
            Err(begun) => *seen = begun,
            Ok(before) => {
                *seen = before.wrapping_add(1);
                if let Some(rank) = sweep()? {
                    // An earlier death stays, since it may have caused this one.
                    let _ = self.dead.compare_exchange(0, rank as u64 + 1, Release, Relaxed);
                }
            }
        }
        Ok((self.dead.load(Acquire) as usize).checked_sub(1))
    }
}

fn sweep(files: &[(usize, Arc<SharedFile>)], peers: &Peers) -> Result<Option<usize>> {
    for (rank, file) in files {
        // In this order, or a rank could finalize and exit between the two.
        let held = file.is_held().map_err(|error| Error::library("watching a peer", error))?;
        match peers.ring(*rank).map(RxRing::owner) {
            Some(Owner::Left) => return Ok(Some(*rank)),
            Some(Owner::Running) if !held => return Ok(Some(*rank)),
            _ => {}
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_one_sweep_and_any_of_them_takes_over() {
        let sweeps = Sweeps { begun: 0.into(), dead: 0.into() };
        let (mut seen, mut count) = ([0; 256], 0);
        for _ in 0..10 {
            for seen in &mut seen {
                let sweep = || {
                    count += 1;
                    Ok(None)
                };
                assert_eq!(sweeps.look(seen, sweep).unwrap(), None);
            }
        }
        assert_eq!(count, 10);

        // Rank 0, which has swept so far, dies. Only rank 7 is waiting.
        assert_eq!(sweeps.look(&mut seen[7], || Ok(Some(0))).unwrap(), Some(0));
        for _ in 0..2 {
            assert_eq!(sweeps.look(&mut seen[9], || Ok(Some(7))).unwrap(), Some(0));
        }
    }
}
