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
struct Mapping {
    start: *mut u8,
    /// The part's size, or all ones if the region's mask has that. Zero if it is not mapped.
    bytes: usize,
}

// SAFETY: the pointer is only handed to `backend::cpu`, which any thread may use.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

/// The members of a segment from the first that is mapped here to the last.
#[derive(Clone, Default)]
pub(crate) struct Neighbours {
    first: usize,
    mappings: Arc<[Mapping]>,
}

impl Neighbours {
    /// From each mapped member and its start, in order.
    pub(crate) fn new(mapped: &[(usize, *mut u8)]) -> Self {
        let (Some(&(first, _)), Some(&(last, _))) = (mapped.first(), mapped.last()) else {
            return Self::default();
        };
        let mut mappings = vec![Mapping { start: null_mut(), bytes: 0 }; last + 1 - first];
        for &(member, start) in mapped {
            mappings[member - first] = Mapping { start, bytes: usize::MAX };
        }
        Self { first, mappings: mappings.into() }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = usize> {
        let all = (self.first..).zip(self.mappings.iter());
        all.filter(|(_, mapping)| !mapping.start.is_null()).map(|(member, _)| member)
    }

    #[inline(always)]
    fn get(&self, member: usize) -> Option<&Mapping> {
        self.mappings.get(member.wrapping_sub(self.first))
    }
}

#[derive(Default)]
struct Switches {
    /// ANDed with a mapping's bytes. Zero sends every call down the slow path, so one comparison
    /// checks bounds, mapping, exclusive phases and failure together.
    mask: AtomicUsize,
    /// Atomics on mapped parts go through the library, so a flush needs more than a fence.
    routed: AtomicBool,
}

/// A region of equal parts uses its segment's table, and so has none of its own.
#[derive(Clone)]
pub(crate) struct Inline {
    neighbours: Neighbours,
    offset: usize,
    switches: Arc<Switches>,
}

impl Inline {
    pub(super) fn new(segment: &Neighbours, offset: usize, sizes: &Sizes) -> Self {
        let mut neighbours = segment.clone();
        if let Sizes::Each(sizes) = sizes {
            let pairs = segment.mappings.iter().zip(&sizes[segment.first..]);
            let sized = pairs.map(|(it, size)| Mapping { bytes: it.bytes & size, ..*it });
            neighbours.mappings = sized.collect();
        }
        Self { neighbours, offset, switches: Arc::default() }
    }

    /// The start of `member`'s part, and how many bytes there may be used right now.
    #[inline(always)]
    pub(crate) fn usable(&self, member: usize) -> Option<(*mut u8, usize)> {
        let Mapping { start, bytes } = *self.neighbours.get(member)?;
        Some((start.wrapping_add(self.offset), bytes & self.switches.mask.load(Relaxed)))
    }

    #[inline(always)]
    pub(super) fn start_of(&self, member: usize) -> *mut u8 {
        let mapping = self.neighbours.get(member).filter(|mapping| !mapping.start.is_null());
        mapping.map_or(null_mut(), |mapping| mapping.start.wrapping_add(self.offset))
    }

    #[inline(always)]
    pub(crate) fn is_routed(&self) -> bool {
        self.switches.routed.load(Relaxed)
    }

    pub(crate) fn set_routed(&self) {
        self.switches.routed.store(true, Relaxed);
    }

    /// How many `Region`s there are. All that the dropped ones did happened before.
    pub(crate) fn handles(&self) -> usize {
        let handles = Arc::strong_count(&self.switches) - 1;
        fence(Acquire);
        handles
    }

    pub(super) fn open(&self, sizes: &Sizes) {
        let mask = if let Sizes::Equal(bytes) = sizes { *bytes } else { usize::MAX };
        self.switches.mask.store(mask, Relaxed);
    }

    pub(super) fn close(&self) {
        self.switches.mask.store(0, Relaxed);
    }
}
