//! An endpoint's peers, each put in its address vector on first use.

use libfabric_sys::fi_addr_t;
use transport_core::{Error, Result, backend::Directory};

use crate::endpoint::State;

#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) address: fi_addr_t,
    /// It has been written to since the last flush.
    pub(crate) written: bool,
    /// Its next write or atomic must carry `FI_FENCE`.
    pub(crate) fenced: bool,
    pub(crate) rank: u32,
}

/// The names of the ranks' main endpoints.
#[derive(Clone)]
pub(crate) struct Names {
    pub(crate) directory: Directory,
    /// The length that each has, unless they are text.
    pub(crate) len: Option<usize>,
}

impl Names {
    fn get(&self, rank: usize) -> Result<Vec<u8>> {
        let name = self.directory.get(rank)?;
        match self.len.is_none_or(|len| name.len() == len) {
            true => Ok(name),
            false => Err(Error::Protocol(format!("rank {rank} sent a malformed address"))),
        }
    }
}

impl State {
    /// The position of `rank` among the endpoint's peers.
    #[inline]
    pub(crate) fn position(&mut self, rank: usize) -> Result<usize> {
        self.positions.get(&rank).copied().map_or_else(|| self.look_up(rank), Ok)
    }

    #[cold]
    fn look_up(&mut self, rank: usize) -> Result<usize> {
        let unknown = || Error::Invalid(format!("rank {rank} has not given its address yet"));
        let name = self.names.as_ref().ok_or_else(unknown)?.get(rank)?;
        self.add_peer(rank, &name)
    }

    pub(crate) fn add_peer(&mut self, rank: usize, name: &[u8]) -> Result<usize> {
        let (address, position) = (self.library.insert(name)?, self.peers.len());
        self.peers.push(Peer { address, written: false, fenced: false, rank: rank as u32 });
        self.slots.add_queues(2);
        self.positions.insert(rank, position);
        Ok(position)
    }
}
