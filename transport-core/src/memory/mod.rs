//! What a rank knows about each region: where its parts are, and whether it is open.

mod inline;
mod keys;
mod local;
mod pool;
mod registry;
mod segment;

use std::sync::{
    Arc,
    atomic::{
        AtomicBool, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

pub(crate) use inline::{Inline, Neighbours};
pub(crate) use keys::{KEY_SLOT, RemoteKeys};
pub(crate) use local::Local;
pub(crate) use pool::{Extent, Pool, Purpose};
pub(crate) use registry::Regions;
pub(crate) use segment::{Keeper, Routes, Segment, Skew};

use crate::wire::ObjectId;

/// How a region came to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Allocated,
    Attached,
    /// By this rank alone.
    Shared,
    /// From the key of a rank that shared it.
    Opened,
}

/// How many bytes each member's part has.
pub(crate) enum Sizes {
    Equal(usize),
    Each(Box<[usize]>),
}

impl Sizes {
    #[inline(always)]
    pub(crate) fn of(&self, member: usize) -> usize {
        match self {
            Self::Equal(bytes) => *bytes,
            Self::Each(bytes) => bytes[member],
        }
    }
}

pub(crate) struct RegionState {
    pub(crate) id: ObjectId,
    pub(crate) origin: Origin,
    /// The world rank of each member.
    pub(crate) ranks: Arc<[usize]>,
    pub(crate) sizes: Sizes,
    /// Where every part lies in its member's segment.
    pub(crate) extent: Extent,
    /// Only region handles have clones of it.
    pub(crate) inline: Inline,
    /// Every part starts at a multiple of this.
    pub(crate) align: usize,
    pub(crate) local: Local,
    /// How many exclusive phases have begun.
    pub(crate) phases: AtomicU64,
    open: AtomicBool,
    /// Atomics on mapped parts go through the library.
    routed: AtomicBool,
}

impl RegionState {
    /// A region that is closed until [`open`](Self::open). This rank is at `me` in `ranks`.
    ///
    /// # Safety
    /// On every member, `extent` must hold that member's size, and be used for nothing else.
    pub(crate) unsafe fn new(
        (id, origin): (ObjectId, Origin),
        (ranks, me): (Arc<[usize]>, usize),
        sizes: Sizes,
        extent: Extent,
        align: usize,
    ) -> Self {
        let Extent { segment, offset, .. } = &extent;
        let inline = Inline::new(&segment.neighbours, *offset);
        let bytes = if origin == Origin::Opened { 0 } else { sizes.of(me) };
        // SAFETY: the caller's promise.
        let local = unsafe { Local::new(segment.clone(), *offset, bytes) };
        let (phases, open, routed) = Default::default();
        Self { id, origin, ranks, sizes, extent, inline, align, local, phases, open, routed }
    }

    /// The same, with no table that grows with the node.
    pub(crate) fn without_inline(self) -> Self {
        Self { inline: Inline::new(&Neighbours::default(), 0), ..self }
    }

    #[inline]
    pub(crate) fn is_routed(&self) -> bool {
        self.routed.load(Relaxed)
    }

    pub(crate) fn set_routed(&self) {
        self.routed.store(true, Relaxed);
        self.inline.set_routed();
    }

    #[inline(always)]
    pub(crate) fn segment(&self) -> &Segment {
        &self.extent.segment
    }

    /// The bytes of `member`'s part, if there is such a member.
    #[inline(always)]
    pub(crate) fn bytes_at(&self, member: usize) -> Option<usize> {
        (member < self.ranks.len()).then(|| self.sizes.of(member))
    }

    /// Where `member`'s part is mapped, or null.
    #[inline(always)]
    pub(crate) fn mapped(&self, member: usize) -> *mut u8 {
        self.segment().neighbours.address(member, self.extent.offset)
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.open.load(Acquire)
    }

    #[cold]
    pub(crate) fn why_closed(&self) -> crate::Error {
        self.local.why_closed()
    }

    /// Lets this rank's handles start operations, on the `inline` path too if so told.
    pub(crate) fn open(&self, inline: bool) {
        if inline {
            self.inline.open(&self.sizes);
        }
        // Last: a thread that sees this may close the region again, and that must stick.
        self.open.store(true, Release);
    }

    pub(crate) fn close(&self) {
        self.open.store(false, Relaxed);
        self.inline.close();
    }
}
