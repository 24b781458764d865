//! Collectives on bytes: their order within a team, and their algorithms over messages.
//!
//! Letters are buffered at the receiver by any wait, so an algorithm may always send before it
//! receives.

mod agree;
mod blocks;
mod levels;
mod movement;
mod operations;
mod reduction;
mod round;
mod signature;

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

pub(crate) use reduction::Combiner;
pub(crate) use round::{Floor, Round, Turn};
pub(crate) use signature::Signature;

use self::levels::Levels;
use crate::{
    backend::{Members, Scope},
    engine::{Engine, GroupSlot},
    error::{Error, Result},
};

/// What all handles to one team share.
pub(crate) struct Roster {
    // Declared first so that it is dropped before the backend.
    group: Arc<GroupSlot>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) id: u64,
    /// The world rank of each member.
    pub(crate) ranks: Arc<[usize]>,
    pub(crate) me: usize,
    pub(crate) same_node: bool,
    levels: Option<Levels>,
    /// How many turns have been taken, and how many have ended.
    turns_taken: AtomicU64,
    turns_ended: AtomicU64,
    /// How many collectives have run, which is the same on all members.
    rounds: AtomicU64,
    /// Bytes that members may have sent ahead of their receivers.
    run_ahead: AtomicUsize,
    pub(crate) memos: Mutex<Vec<Arc<dyn std::any::Any + Send + Sync>>>,
}

impl Roster {
    pub(crate) fn new(engine: Arc<Engine>, id: u64, ranks: Arc<[usize]>, me: usize) -> Self {
        let shares_memory = engine.capabilities(Scope::new(true, false)).mapped;
        Self {
            group: Arc::new(Mutex::new(None)),
            same_node: ranks.iter().all(|&rank| engine.startup.is_local(rank)),
            levels: Levels::new(&ranks, me, &engine.startup.nodes).filter(|_| shares_memory),
            turns_taken: AtomicU64::new(0),
            turns_ended: AtomicU64::new(0),
            rounds: AtomicU64::new(0),
            run_ahead: AtomicUsize::new(0),
            memos: Mutex::default(),
            engine,
            id,
            ranks,
            me,
        }
    }

    pub(crate) fn members(&self) -> Members<'_> {
        Members { team: self.id, ranks: &self.ranks, me: self.me }
    }

    /// The world rank of `member`.
    #[inline]
    pub(crate) fn rank_of(&self, member: usize) -> Result<usize> {
        match self.ranks.get(member) {
            Some(&rank) => Ok(rank),
            None => Err(Error::RankOutOfRange { rank: member, size: self.ranks.len() }),
        }
    }

    /// Takes the next place in the team's order. The turn must then be used.
    #[inline]
    pub(crate) fn take_turn(&self) -> Turn {
        Turn(self.turns_taken.fetch_add(1, Relaxed))
    }

    fn everyone(&self) -> Peers<'_> {
        Peers { ranks: &self.ranks, me: self.me }
    }
}

/// The world ranks that an algorithm runs on, and this rank's position among them.
#[derive(Clone, Copy)]
struct Peers<'a> {
    ranks: &'a [usize],
    me: usize,
}

impl Peers<'_> {
    fn len(self) -> usize {
        self.ranks.len()
    }

    /// The position `distance` after this rank's, round the ring.
    fn after(self, distance: usize) -> usize {
        (self.me + distance) % self.len()
    }

    fn before(self, distance: usize) -> usize {
        (self.me + self.len() - distance) % self.len()
    }

    /// 1, 2, 4 and so on, below the number of peers.
    fn doublings(self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.len().next_power_of_two().ilog2()).map(|power| 1 << power)
    }
}
