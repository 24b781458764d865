//! The segments that several of a team's regions or keys share.
//!
//! Every member takes and frees the same lengths in the same order, so an extent has the same
//! offset on all of them, and they close a segment in the same call.

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    sync::{Arc, Mutex},
};

use super::{Routes, Segment};
use crate::{backend::lock, error::Result, free_list::FreeList, wire::ObjectId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Regions,
    Keys,
}

/// A team, a purpose, and the collective that made the segment.
type Id = (u64, Purpose, u64);

/// The bytes at one offset in every member's segment.
pub(crate) struct Extent {
    pub(crate) segment: Arc<Segment>,
    pub(crate) offset: usize,
    /// Its segment's entry in the pool and its own length, unless it has the segment to itself.
    pooled: Option<(Id, usize)>,
}

impl Extent {
    pub(crate) fn whole(segment: Segment) -> Self {
        Self { segment: Arc::new(segment), offset: 0, pooled: None }
    }
}

struct Entry {
    segment: Arc<Segment>,
    free: FreeList,
    extents: usize,
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<BTreeMap<Id, Entry>>);

impl Pool {
    /// Takes `len` bytes from the first of the team's segments that has room.
    pub(crate) fn take(
        &self,
        (team, purpose): (u64, Purpose),
        len: usize,
        align: usize,
    ) -> Option<Extent> {
        lock(&self.0).range_mut(ids(team, purpose)).find_map(|(&id, entry)| {
            let offset = entry.free.take(len, align)?.start;
            entry.extents += 1;
            Some(Extent { segment: entry.segment.clone(), offset, pooled: Some((id, len)) })
        })
    }

    /// Adds a new segment of `capacity` bytes, and takes its first `len`.
    pub(crate) fn add(
        &self,
        (made_by, purpose): (ObjectId, Purpose),
        segment: Segment,
        (capacity, len): (usize, usize),
    ) -> Extent {
        let (id, segment) = ((made_by.team, purpose, made_by.object), Arc::new(segment));
        let mut free = FreeList::new(capacity);
        free.take(len, 1);
        lock(&self.0).insert(id, Entry { segment: segment.clone(), free, extents: 1 });
        Extent { segment, offset: 0, pooled: Some((id, len)) }
    }

    pub(crate) fn count(&self, team: u64, purpose: Purpose) -> usize {
        lock(&self.0).range(ids(team, purpose)).count()
    }

    /// Frees an extent that no member uses any more, once. The last of a segment closes its window,
    /// so this is collective.
    pub(crate) fn free(&self, extent: &Extent) -> Result<()> {
        if let Some((id, len)) = extent.pooled {
            let mut entries = lock(&self.0);
            if let Some(entry) = entries.get_mut(&id).filter(|entry| entry.extents > 1) {
                entry.extents -= 1;
                entry.free.give(extent.offset..extent.offset + len);
                return Ok(());
            }
            entries.remove(&id);
        }
        extent.segment.close()?;
        match &extent.segment.routes {
            Routes::OnDemand(keys) => self.free(&keys.slot),
            _ => Ok(()),
        }
    }
}

fn ids(team: u64, purpose: Purpose) -> RangeInclusive<Id> {
    (team, purpose, 0)..=(team, purpose, u64::MAX)
}
