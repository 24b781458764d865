//! All that an inlined load, store or atomic reads.

use std::{
    ptr::null_mut,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Acquire, Relaxed},
            fence,
        },
    },
};

use super::Sizes;

#[derive(Clone, Copy)]
struct Start(*mut u8);

// SAFETY: the pointer is only handed to `backend::cpu`, which any thread may use.
unsafe impl Send for Start {}
// SAFETY: as for `Send`.
unsafe impl Sync for Start {}

/// The members of a segment from the first that is mapped here to the last.
#[derive(Default)]
pub(crate) struct Neighbours {
    first: usize,
    /// Null if it is not mapped.
    starts: Box<[Start]>,
}

impl Neighbours {
    /// From each mapped member and its start, in order.
    pub(crate) fn new(mapped: &[(usize, *mut u8)]) -> Self {
        let (Some(&(first, _)), Some(&(last, _))) = (mapped.first(), mapped.last()) else {
            return Self::default();
        };
        let mut starts = vec![Start(null_mut()); last + 1 - first];
        mapped.iter().for_each(|&(member, start)| starts[member - first] = Start(start));
        Self { first, starts: starts.into() }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = usize> {
        let all = (self.first..).zip(&self.starts);
        all.filter(|(_, start)| !start.0.is_null()).map(|(member, _)| member)
    }

    /// How many entries an [`Inline`] table for them has.
    pub(crate) fn span(&self) -> usize {
        self.starts.len()
    }

    /// Where the byte `offset` of `member` is mapped, or null.
    #[inline(always)]
    pub(super) fn address(&self, member: usize, offset: usize) -> *mut u8 {
        let start = self.starts.get(member.wrapping_sub(self.first)).filter(|it| !it.0.is_null());
        start.map_or(null_mut(), |start| start.0.wrapping_add(offset))
    }
}

struct Part {
    start: Start,
    /// How many bytes may be used. Zero sends every call down the slow path, so one comparison
    /// checks bounds, mapping, exclusive phases and failure together.
    bytes: AtomicUsize,
    /// Atomics on it go through the library, so a flush needs more than a fence.
    routed: AtomicBool,
}

/// A region's mapped parts. Without an entry here, a mapped part is still loaded from and stored
/// to, but by a call.
#[derive(Clone)]
pub(crate) struct Inline {
    first: usize,
    parts: Arc<[Part]>,
}

impl Inline {
    /// For a region at `offset` in its segment.
    pub(crate) fn new(segment: &Neighbours, offset: usize) -> Self {
        let part = |member| {
            let (bytes, routed) = Default::default();
            Part { start: Start(segment.address(member, offset)), bytes, routed }
        };
        let parts = Vec::from_iter((segment.first..).take(segment.span()).map(part));
        Self { first: segment.first, parts: parts.into() }
    }

    #[inline(always)]
    fn part(&self, member: usize) -> Option<&Part> {
        self.parts.get(member.wrapping_sub(self.first))
    }

    /// The start of `member`'s part, and how many bytes there may be used right now.
    #[inline(always)]
    pub(crate) fn usable(&self, member: usize) -> Option<(*mut u8, usize)> {
        self.part(member).map(|part| (part.start.0, part.bytes.load(Relaxed)))
    }

    /// Whether every operation on `member`'s part is the CPU's.
    #[inline(always)]
    pub(crate) fn has_all(&self, member: usize) -> bool {
        self.part(member).is_some_and(|it| it.bytes.load(Relaxed) != 0 && !it.routed.load(Relaxed))
    }

    pub(super) fn set_routed(&self) {
        self.parts.iter().for_each(|part| part.routed.store(true, Relaxed));
    }

    /// How many `Region`s there are. All that the dropped ones did happened before.
    pub(crate) fn handles(&self) -> usize {
        let handles = Arc::strong_count(&self.parts) - 1;
        fence(Acquire);
        handles
    }

    pub(super) fn open(&self, sizes: &Sizes) {
        let mapped = (self.first..).zip(&*self.parts).filter(|(_, part)| !part.start.0.is_null());
        mapped.for_each(|(member, part)| part.bytes.store(sizes.of(member), Relaxed));
    }

    pub(super) fn close(&self) {
        self.parts.iter().for_each(|part| part.bytes.store(0, Relaxed));
    }
}
