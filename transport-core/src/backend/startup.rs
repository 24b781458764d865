//! What a backend is given when it starts.

use std::{fmt, sync::Arc};

use super::Directory;
use crate::{
    census::{self, Census, Places},
    error::{Error, Result},
    settings::Settings,
};

/// Makes one part of those of consecutive ranks, or of earlier merges, given in rank order. Exactly
/// one merge `is_last`, and covers all ranks. It gives `None` if it cannot.
pub type Merge = fn(parts: &[&[u8]], is_last: bool) -> Option<Vec<u8>>;

/// A slow channel between the ranks that exists before any backend does.
pub trait Bootstrap: Send + Sync {
    /// This rank.
    fn rank(&self) -> usize;

    /// How many ranks the job has.
    fn size(&self) -> usize;

    /// Gives every rank the bytes of each, in rank order; lengths may differ. While it waits it
    /// calls `progress` if it can, and stops with any error from there.
    fn allgather(
        &self,
        mine: &[u8],
        progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Vec<u8>>>;

    /// Gives every rank the `merge` of all ranks' `part`s, and a way to each one's `entry`, without
    /// any rank hearing from all others. It waits as [`allgather`](Self::allgather) does.
    ///
    /// It declines with `None` on all ranks or on none, as it must if a merge fails. An allgather
    /// then takes its place.
    fn allreduce(
        &self,
        _part: &[u8],
        _merge: Merge,
        _entry: &[u8],
        _progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<(Vec<u8>, Directory)>> {
        Ok(None)
    }

    /// Tells the launcher that this world has ended well.
    fn finalize(&self) -> Result<()> {
        Ok(())
    }

    /// Asks the launcher to end the job.
    fn abort(&self, _status: i32) {}
}

/// A rank's place in the job, its settings, and its channel to the others.
#[derive(Clone)]
#[non_exhaustive]
pub struct Startup {
    /// This rank.
    pub rank: usize,
    /// The node of each rank. Nodes are numbered from 0 in the order of their first ranks.
    pub nodes: Arc<[usize]>,
    /// How many ranks share this machine's cores, whatever `TRANSPORT_NODES` pretends.
    pub ranks_on_machine: usize,
    /// Whether every rank can reach every other over the loopback interface.
    pub loopback: bool,
    /// The settings of this world.
    pub settings: Settings,
    /// For exchanging addresses at the start, and for a barrier at the end.
    pub bootstrap: Arc<dyn Bootstrap>,
    /// Whether this node's ranks are in different user namespaces.
    pub(crate) user_namespaces_differ: bool,
}

impl Startup {
    /// Finds out which ranks share a node. Collective.
    pub fn discover(bootstrap: Arc<dyn Bootstrap>, settings: Settings) -> Result<Self> {
        let (rank, size) = (bootstrap.rank(), bootstrap.size());
        if rank >= size {
            return Err(Error::RankOutOfRange { rank, size });
        }
        let pretended = settings.number("TRANSPORT_NODES", 1..=size)?.unwrap_or(1);
        let places = Places::discover(&*bootstrap, rank * pretended / size)?;
        let mut startup = Self::new(bootstrap, places.nodes, settings);
        startup.ranks_on_machine = places.ranks_on_machine;
        startup.loopback = places.loopback;
        startup.user_namespaces_differ = places.user_namespaces_differ;
        Ok(startup)
    }

    /// A start-up whose `nodes` are known already.
    pub fn new(bootstrap: Arc<dyn Bootstrap>, nodes: Arc<[usize]>, settings: Settings) -> Self {
        let rank = bootstrap.rank();
        let ranks_on_machine = nodes.iter().filter(|&node| Some(node) == nodes.get(rank)).count();
        let loopback = ranks_on_machine == nodes.len();
        Self {
            rank,
            nodes,
            ranks_on_machine,
            loopback,
            settings,
            bootstrap,
            user_namespaces_differ: false,
        }
    }

    /// How many ranks the job has.
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// Whether `peer` is on this rank's node.
    pub fn is_local(&self, peer: usize) -> bool {
        self.nodes[peer] == self.nodes[self.rank]
    }

    /// Gives every rank the bytes of each. If any rank passes an error, all get one, so that none
    /// is left waiting for a rank that could not start. Collective.
    ///
    /// Each rank may ask the launcher once for every other. [`publish`](Self::publish) does not.
    pub fn exchange(&self, mine: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let all = census::allgather(&*self.bootstrap, &crate::outcome::encode(&mine), &mut || {})?;
        mine?;
        all.iter().enumerate().map(|(rank, bytes)| crate::outcome::decode(rank, bytes)).collect()
    }

    /// As [`exchange`](Self::exchange), but a rank's bytes are fetched only by those that ask.
    pub fn publish(&self, mine: Result<Vec<u8>>) -> Result<Directory> {
        let outcome = Census::vote(self, mine.clone().map(|entry| (Vec::new(), entry)), &mut || {});
        outcome.and_then(|outcome| Ok(mine.and(outcome)?.1))
    }
}

impl fmt::Debug for Startup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Startup(rank {} of {})", self.rank, self.size())
    }
}
