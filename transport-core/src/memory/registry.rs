//! All of a rank's regions, and the parts of them that a flush may have to visit.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicBool,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use super::Memory;
use crate::{backend::lock, wire::Address};

/// A region and one of its members.
type Listed = (Arc<Memory>, usize);

#[derive(Default)]
pub(crate) struct Memories {
    /// In the same order on every rank, which is the order to close windows in.
    live: Mutex<BTreeMap<Address, Arc<Memory>>>,
    /// Holds a part exactly while its `contexts` are not empty.
    dirty: Mutex<Vec<Listed>>,
    any_dirty: AtomicBool,
    spare: Mutex<Vec<Listed>>,
}

impl Memories {
    pub(crate) fn insert(&self, memory: Arc<Memory>) {
        lock(&self.live).insert(memory.id, memory);
    }

    pub(crate) fn remove(&self, memory: &Memory) {
        lock(&self.live).remove(&memory.id);
        self.prune();
    }

    pub(crate) fn find(&self, id: Address) -> Option<Arc<Memory>> {
        lock(&self.live).get(&id).cloned()
    }

    pub(crate) fn count(&self) -> usize {
        lock(&self.live).len()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Memory>> {
        lock(&self.live).values().cloned().collect()
    }

    pub(crate) fn of_team(&self, team: u64) -> Vec<Arc<Memory>> {
        let ids = Address { team, object: 0 }..=Address { team, object: u64::MAX };
        lock(&self.live).range(ids).map(|(_, memory)| memory.clone()).collect()
    }

    /// Lists a part under `context`, after its traffic has been counted.
    #[inline]
    pub(crate) fn mark_dirty(&self, memory: &Arc<Memory>, member: usize, context: u64) {
        let contexts = &memory.parts[member].contexts;
        if contexts.load(SeqCst) & context == 0 {
            let mut dirty = lock(&self.dirty);
            // First, because a thread that finds the context set relies on it without the lock.
            self.any_dirty.store(true, Relaxed);
            if contexts.fetch_or(context, SeqCst) == 0 {
                dirty.push((memory.clone(), member));
            }
        }
    }

    #[inline]
    pub(crate) fn any_dirty(&self) -> bool {
        self.any_dirty.load(Relaxed)
    }

    /// The parts listed under any of `contexts`. Hand the list to [`flushed`](Self::flushed).
    pub(crate) fn dirty(&self, contexts: u64) -> Vec<Listed> {
        let mut chosen = std::mem::take(&mut *lock(&self.spare));
        let listed = |(memory, member): &&Listed| {
            memory.parts[*member].contexts.load(SeqCst) & contexts != 0
        };
        chosen.extend(lock(&self.dirty).iter().filter(listed).cloned());
        chosen
    }

    pub(crate) fn flushed(&self, mut chosen: Vec<Listed>) {
        self.prune();
        chosen.clear();
        *lock(&self.spare) = chosen;
    }

    fn prune(&self) {
        let mut dirty = lock(&self.dirty);
        dirty.retain(|(memory, member)| {
            // Clear first: a racing writer then either is seen here or lists the part again.
            let part = &memory.parts[*member];
            let contexts = part.contexts.swap(0, SeqCst);
            let keep = !part.is_flushed();
            if keep {
                part.contexts.store(contexts, SeqCst);
            }
            keep
        });
        self.any_dirty.store(!dirty.is_empty(), Relaxed);
    }
}
