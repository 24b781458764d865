//! Memory that one rank alone opens to those that it sends a key.

use std::{ptr::NonNull, sync::Arc};

use bytemuck::{Pod, Zeroable};

use super::{Element, Region, create::borrowed, expose::LINE};
use crate::{
    collective::TeamState,
    error::{Error, Result},
    memory::{Extent, Keeper, Neighbours, Origin, RegionState, Segment, Sizes},
    team::Team,
    wire::ObjectId,
};

/// Names memory that a rank has [shared](Team::share). Send it in a message or a collective.
///
/// The owner checks every access, so a stale or made-up key gives an error and harms nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    id: u64,
    bytes: u64,
    owner: u64,
    align: u64,
}

impl Team {
    /// Registers `data`, in place, for any rank that gets its [`key`](Region::key). Not collective.
    ///
    /// The region has one part, which everyone addresses as rank 0. Its operations travel as
    /// messages, so they need the owner's progress. Dropping it or [`Region::detach`] ends access.
    #[doc(alias("register", "dynamic window"))]
    pub fn share<T: Element>(&self, mut data: Vec<T>) -> Result<Region<T>> {
        // SAFETY: the region owns the vector.
        unsafe { self.share_kept(data.as_mut_ptr(), data.len(), Some(Box::new(data))) }
    }

    /// [`share`](Self::share) for memory that the host goes on owning.
    ///
    /// # Safety
    ///
    /// As for [`attach_raw`](Self::attach_raw), except that dropping every handle and request of
    /// the region also ends the loan.
    pub unsafe fn share_raw<T: Element>(&self, start: *mut T, len: usize) -> Result<Region<T>> {
        // SAFETY: the caller's promise.
        unsafe { self.share_kept(borrowed(start, len)?.as_ptr(), len, None) }
    }

    /// # Safety
    /// `start` must be valid for `len` elements until it is withdrawn.
    unsafe fn share_kept<T: Element>(
        &self,
        start: *mut T,
        len: usize,
        keeper: Option<Keeper>,
    ) -> Result<Region<T>> {
        let engine = self.engine();
        engine.alive()?;
        let (base, id, bytes) = (start.cast::<u8>(), engine.unique_team(), len * size_of::<T>());
        let alone = TeamState::new(engine.clone(), id, [engine.startup.rank].into(), 0);
        let align = 1 << (base.addr() | LINE.max(align_of::<T>())).trailing_zeros();
        let mut segment = Segment::new(None, keeper, base);
        segment.neighbours = Neighbours::new(&[(0, base)]);
        let (name, members) = ((address(id), Origin::Shared), (alone.ranks.clone(), 0));
        let (sizes, extent) = (Sizes::Equal(bytes), Extent::whole(segment));
        // SAFETY: the caller's promise.
        let memory = Arc::new(unsafe { RegionState::new(name, members, sizes, extent, align) });
        engine.memories.insert(memory.clone());
        memory.open(!engine.is_observed);
        Ok(Region::new(Self(Arc::new(alone)), memory))
    }

    /// A handle to the memory that another rank, or this one, has shared. Not collective.
    pub fn open<T: Element>(&self, key: Key) -> Result<Region<T>> {
        let size = self.engine().startup.size();
        let owner = usize::try_from(key.owner).unwrap_or(usize::MAX);
        if owner >= size {
            return Err(Error::RankOutOfRange { rank: owner, size });
        }
        let segment = Segment::new(None, None, NonNull::<T>::dangling().as_ptr().cast());
        let (name, members) = ((address(key.id), Origin::Opened), ([owner].into(), 0));
        let (sizes, extent) = (Sizes::Equal(key.bytes as usize), Extent::whole(segment));
        // SAFETY: nothing is mapped, this rank has no part, and the owner checks every access.
        let memory = unsafe { RegionState::new(name, members, sizes, extent, key.align as usize) };
        memory.open(false);
        let region = Region::new(self.clone(), Arc::new(memory));
        region.require_alignment(align_of::<T>()).map(|()| region)
    }
}

impl<T: Element> Region<T> {
    /// The key to memory that was made by [`Team::share`].
    pub fn key(&self) -> Result<Key> {
        let memory = &self.handle().memory;
        if !matches!(memory.origin, Origin::Shared | Origin::Opened) {
            return Err(Error::Invalid("only memory that one rank has shared has a key".into()));
        }
        let (bytes, owner) = (memory.sizes.of(0) as u64, memory.ranks[0] as u64);
        Ok(Key { id: memory.id.team, bytes, owner, align: memory.align as u64 })
    }
}

/// No collective has this number, so no key can name a team's region.
fn address(id: u64) -> ObjectId {
    ObjectId { team: id, object: u64::MAX }
}
