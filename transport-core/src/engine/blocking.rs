//! Which team may make a backend's call that blocks on its members.
//!
//! Such a call drives no progress, so a rank may enter it only if every member is sure to follow.
//! Each rank has one lock, and a team goes ahead once its members agree that all hold theirs.
//!
//! 1. A team asks only when all its members are in the collective, so no holder waits for a rank
//!    that has yet to call.
//! 2. A team waits for the lock only while it precedes all others that have asked on this rank.
//!    Otherwise it votes no at once. So no teams wait for each other in a cycle, and the first of
//!    all never loses a vote.
//! 3. After a lost vote, members release the lock and wait until they are first, and then rule 1
//!    applies again.

use std::collections::BTreeSet;

use super::Engine;
use crate::{backend::lock, wire::ObjectId};

/// Lower goes first. It is the same on all members and rises with time, so that no team starves.
type Priority = (u64, u64);

#[derive(Default)]
pub(super) struct BlockingLock {
    asking: BTreeSet<Priority>,
    holder: Option<Priority>,
}

/// A collective's place among those that have asked for the lock, and then its hold on it.
#[must_use]
pub(crate) struct BlockingGuard<'a> {
    engine: &'a Engine,
    priority: Priority,
}

impl<'a> BlockingGuard<'a> {
    pub(crate) fn ask(engine: &'a Engine, ObjectId { team, object }: ObjectId) -> Self {
        let priority = (team.saturating_add(object), team);
        lock(&engine.blocking).asking.insert(priority);
        Self { engine, priority }
    }

    /// Whether it has the lock, or `None` if it is to wait by rule 2.
    pub(crate) fn try_acquire(&self) -> Option<bool> {
        let mut state = lock(&self.engine.blocking);
        if state.asking.first() != Some(&self.priority) {
            return Some(false);
        }
        (*state.holder.get_or_insert(self.priority) == self.priority).then_some(true)
    }

    pub(crate) fn release(&self) {
        lock(&self.engine.blocking).holder.take_if(|holder| *holder == self.priority);
    }

    pub(crate) fn is_first(&self) -> bool {
        lock(&self.engine.blocking).asking.first() == Some(&self.priority)
    }
}

impl Drop for BlockingGuard<'_> {
    fn drop(&mut self) {
        self.release();
        lock(&self.engine.blocking).asking.remove(&self.priority);
    }
}
