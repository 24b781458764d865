//! The regions that a context has written on one rank by one route.

use std::sync::Arc;

use crate::{memory::RegionState, wire::ObjectId};

/// A part is flushed after this many writes, since libraries queue them without limit.
const MAX_UNFLUSHED: u32 = 4096;

/// More written regions than this are flushed, to keep their list short.
const MAX_PARTS: usize = 64;

/// One region's part. The times are the context's entry numbers: a flag would not do, because a
/// thread must not skip its flush when another thread's has only begun.
pub(super) struct Written {
    pub(super) memory: Arc<RegionState>,
    pub(super) member: u32,
    written: u64,
    flush_started: u64,
    flushed: u64,
    /// Posts since the last flush.
    posts: u32,
}

impl Written {
    #[inline]
    pub(super) fn is_dirty(&self) -> bool {
        self.written > self.flushed
    }

    #[inline]
    pub(super) fn needs_flush(&self) -> bool {
        self.written > self.flush_started
    }

    #[inline]
    pub(super) fn is_overfull(&self) -> bool {
        self.posts >= MAX_UNFLUSHED
    }

    #[inline]
    pub(super) fn count_post(&mut self) {
        self.posts += 1;
    }

    #[inline]
    pub(super) fn reset_posts(&mut self) {
        self.posts = 0;
    }

    #[inline]
    pub(super) fn start_flush(&mut self, now: u64) {
        self.flush_started = self.flush_started.max(now);
    }

    #[inline]
    pub(super) fn end_flush(&mut self, started: u64) {
        self.start_flush(started);
        (self.flushed, self.posts) = (self.flushed.max(started), 0);
    }
}

#[derive(Default)]
pub(super) struct WrittenParts(pub(super) Vec<Written>);

impl WrittenParts {
    #[inline]
    pub(super) fn is_dirty(&self, region: ObjectId) -> bool {
        self.0.iter().any(|part| part.memory.id == region && part.is_dirty())
    }

    #[inline]
    pub(super) fn has_many(&self) -> bool {
        self.0.len() > MAX_PARTS
            && self.0.iter().filter(|part| part.needs_flush()).count() > MAX_PARTS
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.0.iter().any(Written::is_overfull)
    }

    #[inline]
    fn position(&self, region: ObjectId) -> Option<usize> {
        self.0.iter().position(|part| part.memory.id == region)
    }

    #[inline]
    pub(super) fn find(&mut self, region: ObjectId) -> Option<&mut Written> {
        self.0.iter_mut().find(|part| part.memory.id == region)
    }

    #[inline]
    pub(super) fn mark_dirty(
        &mut self,
        memory: &Arc<RegionState>,
        member: u32,
        now: u64,
    ) -> &mut Written {
        let position = self.position(memory.id).unwrap_or_else(|| self.add(memory, member));
        let part = &mut self.0[position];
        part.written = now;
        part
    }

    /// A clean part stays until here, so that a loop of puts and flushes finds it again.
    #[cold]
    fn add(&mut self, memory: &Arc<RegionState>, member: u32) -> usize {
        if self.0.len() >= 4 {
            self.forget_clean();
        }
        let memory = memory.clone();
        self.0.push(Written { memory, member, written: 0, flush_started: 0, flushed: 0, posts: 0 });
        self.0.len() - 1
    }

    pub(super) fn forget_clean(&mut self) {
        self.0.retain(Written::is_dirty);
    }
}
