//! Collectives on bytes: their order within a team, and their algorithms over messages.
//!
//! Messages are buffered at the receiver by any wait, so an algorithm may always send before it
//! receives.

mod agree;
mod blocks;
mod groups;
mod levels;
mod movement;
mod operations;
mod reduction;
mod sequence;
mod signature;
mod two_level;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

pub(crate) use agree::Ballot;
pub(crate) use reduction::Combiner;
pub(crate) use sequence::{CollectiveGuard, CollectiveOp, Sequence};
pub(crate) use signature::Signature;

use self::levels::Levels;
use crate::{
    backend::{Members, Scope, lock},
    engine::{Engine, GroupSlot},
    error::{Error, Result},
};

/// What all handles to one team share.
pub(crate) struct TeamState {
    // Declared first so that they are dropped before the backend.
    group: Arc<GroupSlot>,
    /// For this node's members, if the team has `levels` and no `group`.
    node_group: Arc<GroupSlot>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) id: u64,
    /// The world rank of each member.
    pub(crate) ranks: Arc<[usize]>,
    /// The members in the order of their world ranks, once that has been needed.
    sorted: OnceLock<Box<[u32]>>,
    pub(crate) me: usize,
    pub(crate) same_node: bool,
    levels: Option<Levels>,
    /// How many sequence numbers have been taken, and how many of those calls have ended.
    issued: AtomicU64,
    ended: AtomicU64,
    /// How many collectives have run, which is the same on all members.
    count: AtomicU64,
    /// Bytes that members may have sent ahead of their receivers.
    run_ahead: AtomicUsize,
    /// The number of the last subteam of each set of members, by the set's digest.
    pub(crate) subteams: Mutex<BTreeMap<u64, usize>>,
    pub(crate) memos: Mutex<Vec<Arc<dyn std::any::Any + Send + Sync>>>,
}

impl TeamState {
    pub(crate) fn new(engine: Arc<Engine>, id: u64, ranks: Arc<[usize]>, me: usize) -> Self {
        let shares_memory = engine.capabilities(Scope::new(true, false)).mapped;
        lock(&engine.mailbox).tagged.open(id);
        engine.large_teams.add(id, &ranks, me);
        Self {
            sorted: OnceLock::new(),
            group: Arc::default(),
            node_group: Arc::default(),
            same_node: ranks.iter().all(|&rank| engine.startup.is_local(rank)),
            levels: Levels::new(&ranks, me, &engine.startup.nodes).filter(|_| shares_memory),
            issued: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            count: AtomicU64::new(0),
            run_ahead: AtomicUsize::new(0),
            subteams: Mutex::default(),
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

    /// The member that has the world rank `rank`.
    pub(crate) fn member_of(&self, rank: usize) -> Option<usize> {
        if self.ranks.get(rank) == Some(&rank) {
            return Some(rank);
        }
        let rank_of = |&member: &u32| self.ranks[member as usize];
        let sorted = self.sorted.get_or_init(|| {
            let mut members: Box<[_]> = (0..self.ranks.len() as u32).collect();
            members.sort_unstable_by_key(rank_of);
            members
        });
        sorted.binary_search_by_key(&rank, rank_of).ok().map(|at| sorted[at] as usize)
    }

    /// The world rank that a wait for any other member must be for.
    pub(crate) fn only_peer(&self) -> Option<usize> {
        (self.ranks.len() == 2).then(|| self.ranks[1 - self.me])
    }

    /// Takes the next place in the team's order. It must then be used, or later calls wait for ever.
    #[inline]
    pub(crate) fn next_sequence(&self) -> Sequence {
        Sequence(self.issued.fetch_add(1, Relaxed))
    }

    /// The levels, if a reduction may combine node by node.
    fn levels_to_reduce(&self, in_any_order: bool) -> Option<&Levels> {
        let levels = self.levels.as_ref().filter(|_| !self.engine.config.reproducible);
        levels.filter(|levels| in_any_order || levels.keeps_order)
    }

    fn everyone(&self) -> Peers<'_> {
        Peers { ranks: &self.ranks, me: self.me }
    }
}

impl Drop for TeamState {
    fn drop(&mut self) {
        lock(&self.engine.mailbox).tagged.close(self.id);
        self.engine.large_teams.remove(self.id);
        self.engine.memories.orphan(self.id);
    }
}

/// The world ranks that an algorithm runs on, and this rank's position among them.
#[derive(Clone, Copy)]
struct Peers<'a> {
    ranks: &'a [usize],
    me: usize,
}

/// How many peers a pairwise exchange sends to before it waits for the first. More would only
/// crowd the receivers.
const PAIRWISE_WINDOW: usize = 16;

/// One step of a pairwise exchange, with the peer at this position.
enum Pairwise {
    Send(usize),
    Receive(usize),
}

impl Peers<'_> {
    /// A send to and a receive from every other peer, in an order that overlaps them.
    fn pairwise(self) -> impl Iterator<Item = Pairwise> + use<> {
        let (me, len) = (self.me, self.len());
        (1..len + PAIRWISE_WINDOW - 1).flat_map(move |ahead| {
            let send = (ahead < len).then_some(Pairwise::Send((me + ahead) % len));
            let behind = (ahead >= PAIRWISE_WINDOW).then(|| ahead + 1 - PAIRWISE_WINDOW);
            send.into_iter()
                .chain(behind.map(|behind| Pairwise::Receive((me + len - behind) % len)))
        })
    }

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

    /// Puts in order of position a list that begins with this rank and goes backwards round the ring.
    fn sort_earlier<T>(self, list: &mut [T]) {
        list.reverse();
        list.rotate_right(self.me + 1);
    }

    /// 1, 2, 4 and so on, below the number of peers.
    fn doublings(self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.len().next_power_of_two().ilog2()).map(|power| 1 << power)
    }
}
