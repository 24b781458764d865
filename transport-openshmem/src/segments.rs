//! The stretches of symmetric memory, and finding the one that holds an address.
//!
//! Threads search a list without a lock while another changes it:
//!
//! 1. A node's addresses never change, and it is freed only with the list.
//! 2. Its handles are used only for an address within it, so they can go once there is none.

use std::{
    cell::UnsafeCell,
    iter::successors,
    ops::Range,
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicPtr,
            Ordering::{Acquire, Release},
        },
    },
};

use transport::{
    Atomics, Context, Ops, Pod, Region, Result, Zeroable,
    backend::{Site, lock},
};

pub(crate) const PAGE: usize = size_of::<Page>();

/// A region of these starts on a page on every PE, so equal offsets are equally aligned.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(4096))]
pub(crate) struct Page([u8; 4096]);

/// Handles to one region, in one context.
#[derive(Clone)]
pub(crate) struct Segment {
    pub(crate) addresses: Range<usize>,
    pub(crate) bytes: Region<u8>,
    pub(crate) words: Atomics<u32>,
    pub(crate) long_words: Atomics<u64>,
    /// Where it starts in each PE's part, if it is aligned to more than a page.
    skews: Option<Arc<[usize]>>,
}

impl Segment {
    /// The whole of `region`, which the program knows at `start`. Collective.
    pub(crate) fn new(region: &Region<Page>, start: usize) -> Result<Self> {
        let ops = Ops::all() - Ops::MIN - Ops::MAX;
        Ok(Self {
            addresses: start..start + region.local_len() * PAGE,
            bytes: region.cast()?,
            words: region.cast()?.atomics(ops)?,
            long_words: region.cast()?.atomics(ops)?,
            skews: None,
        })
    }

    /// Its first `len` bytes that start at a multiple of `align`. Collective.
    pub(crate) fn aligned(self, len: usize, align: usize) -> Result<Self> {
        let start = self.addresses.start.next_multiple_of(align);
        let skews = self.bytes.team().allgather(&[start - self.addresses.start])?;
        Ok(Self { addresses: start..start + len, skews: Some(skews.into()), ..self })
    }

    pub(crate) fn in_context(&self, context: &Context) -> Self {
        Self {
            bytes: self.bytes.in_context(context),
            words: self.words.in_context(context),
            long_words: self.long_words.in_context(context),
            ..self.clone()
        }
    }

    pub(crate) fn is_all_mapped(&self) -> bool {
        self.long_words.cost().site == Site::Cpu
    }

    /// Where `address`, which is within it, lies in the part of `pe`, which exists.
    #[inline(always)]
    pub(crate) fn offset(&self, address: usize, pe: usize) -> usize {
        address - self.addresses.start + self.skews.as_ref().map_or(0, |skews| skews[pe])
    }
}

struct Node {
    addresses: Range<usize>,
    next: AtomicPtr<Node>,
    segment: UnsafeCell<Option<Segment>>,
}

// SAFETY: the rules above.
unsafe impl Sync for Node {}

/// The newest first, which is usually the largest. One thread at a time changes it.
#[derive(Default)]
pub(crate) struct Segments {
    first: AtomicPtr<Node>,
    nodes: Mutex<Vec<Arc<Node>>>,
}

impl Segments {
    #[inline(always)]
    fn nodes(&self) -> impl Iterator<Item = &Node> {
        // SAFETY: rule 1.
        let follow = |link: &AtomicPtr<Node>| unsafe { link.load(Acquire).as_ref() };
        successors(follow(&self.first), move |node| follow(&node.next))
    }

    /// The one that holds all `len` bytes from `address`.
    #[inline(always)]
    pub(crate) fn find(&self, address: usize, len: usize) -> Option<&Segment> {
        let node = self.nodes().find(|node| node.addresses.contains(&address))?;
        // SAFETY: rule 2.
        unsafe { &*node.segment.get() }.as_ref().filter(|_| len <= node.addresses.end - address)
    }

    /// # Safety
    /// None may be removed while they are used.
    pub(crate) unsafe fn all(&self) -> impl Iterator<Item = &Segment> {
        // SAFETY: the caller's promise.
        self.nodes().filter_map(|node| unsafe { &*node.segment.get() }.as_ref())
    }

    pub(crate) fn add(&self, segment: Segment) {
        let (addresses, next) = (segment.addresses.clone(), self.first.load(Acquire).into());
        let node = Arc::new(Node { addresses, next, segment: Some(segment).into() });
        self.first.store(Arc::as_ptr(&node).cast_mut(), Release);
        lock(&self.nodes).push(node);
    }

    /// # Safety
    /// Nobody may be using the segment that begins at `start`, or do so later.
    pub(crate) unsafe fn remove(&self, start: usize) {
        let Some(node) = self.nodes().find(|node| node.addresses.start == start) else { return };
        let mut links = self.nodes().map(|node| &node.next).chain([&self.first]);
        let link = links.find(|link| ptr::eq(link.load(Acquire), node));
        link.into_iter().for_each(|link| link.store(node.next.load(Acquire), Release));
        // SAFETY: the caller's promise.
        unsafe { *node.segment.get() = None };
    }
}
