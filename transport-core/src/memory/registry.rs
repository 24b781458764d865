//! All of a rank's regions.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use super::{Pool, RegionState};
use crate::{
    backend::lock,
    error::{Error, Result},
    wire::ObjectId,
};

#[derive(Default)]
pub(crate) struct Regions {
    /// In the same order on every rank, which is the order to close windows in.
    live: Mutex<BTreeMap<ObjectId, Arc<RegionState>>>,
    /// Those of `live` that no handle or task of this rank refers to any more.
    dropped: Mutex<BTreeSet<ObjectId>>,
    pub(crate) pool: Pool,
    /// The teams that this rank has dropped, while they have regions.
    orphaned: Mutex<BTreeSet<u64>>,
    creating: AtomicUsize,
    finalizing: AtomicBool,
}

/// A region that is being made.
pub(crate) struct Creation<'a>(&'a Regions);

impl Drop for Creation<'_> {
    fn drop(&mut self) {
        self.0.creating.fetch_sub(1, SeqCst);
    }
}

impl Regions {
    pub(crate) fn insert(&self, memory: Arc<RegionState>) {
        lock(&self.live).insert(memory.id, memory);
    }

    pub(crate) fn any(&self, test: impl Fn(&RegionState) -> bool) -> bool {
        lock(&self.live).values().any(|memory| test(memory))
    }

    /// Says whether it was still there.
    pub(crate) fn remove(&self, memory: &RegionState) -> bool {
        let removed = lock(&self.live).remove(&memory.id);
        lock(&self.dropped).remove(&memory.id);
        removed.is_some()
    }

    pub(crate) fn note_dropped(&self, id: ObjectId) {
        let live = lock(&self.live);
        if live.contains_key(&id) {
            lock(&self.dropped).insert(id);
        }
    }

    /// The numbers of the team's regions that this rank has dropped, in order.
    pub(crate) fn dropped(&self, team: u64) -> Vec<u64> {
        lock(&self.dropped).range(ids(team)).map(|id| id.object).collect()
    }

    /// Notes that this rank has dropped `team`, and so every handle to its regions.
    pub(crate) fn orphan(&self, team: u64) {
        if !self.of_team(team).is_empty() {
            lock(&self.orphaned).insert(team);
        }
    }

    /// The regions of each dropped team that has any, in the order of the teams' ids.
    pub(crate) fn orphans(&self) -> Vec<Vec<Arc<RegionState>>> {
        let mut orphans = Vec::new();
        lock(&self.orphaned).retain(|&team| {
            let memories = Some(self.of_team(team)).filter(|memories| !memories.is_empty());
            memories.map(|memories| orphans.push(memories)).is_some()
        });
        orphans
    }

    /// Counts a creation that every member is in, so that the world does not end halfway through.
    pub(crate) fn begin_creation(&self) -> Result<Creation<'_>> {
        self.creating.fetch_add(1, SeqCst);
        let creation = Creation(self);
        match self.finalizing.load(SeqCst) {
            true => Err(Error::Closed("the world is being finalized".into())),
            false => Ok(creation),
        }
    }

    /// Refuses further creations, and says whether all earlier ones have ended.
    pub(crate) fn end_creations(&self) -> bool {
        self.finalizing.store(true, SeqCst);
        self.creating.load(SeqCst) == 0
    }

    pub(crate) fn find(&self, id: ObjectId) -> Option<Arc<RegionState>> {
        lock(&self.live).get(&id).cloned()
    }

    pub(crate) fn count(&self) -> usize {
        lock(&self.live).len()
    }

    pub(crate) fn all(&self) -> Vec<Arc<RegionState>> {
        lock(&self.live).values().cloned().collect()
    }

    fn of_team(&self, team: u64) -> Vec<Arc<RegionState>> {
        lock(&self.live).range(ids(team)).map(|(_, memory)| memory.clone()).collect()
    }
}

fn ids(team: u64) -> RangeInclusive<ObjectId> {
    ObjectId { team, object: 0 }..=ObjectId { team, object: u64::MAX }
}
