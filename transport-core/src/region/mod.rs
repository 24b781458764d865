//! Typed memory that the members of a team put to and get from.

mod access;
mod allocate;
mod atomics;
mod connect;
mod context;
mod create;
mod domain;
mod exclusive;
mod expose;
mod nbi;
mod observe;
mod pending;
mod release;
mod share;
mod signal;
mod transfers;
mod wait;

use std::{fmt, marker::PhantomData, sync::Arc};

pub(crate) use access::Handle;
pub use atomics::Atomics;
use bytemuck::Pod;
pub use context::{Context, ContextOptions};
pub(crate) use exclusive::ExclusivePhase;
pub use exclusive::{Exclusive, phase};
pub use nbi::Nbi;
pub(crate) use release::reclaim;
pub use share::Key;

use self::access::Access;
use crate::{
    error::{Error, Result},
    memory::{Inline, RegionState},
    team::Team,
};

/// What a region can hold: any [`Pod`] type that threads can share.
pub trait Element: Pod + Send + Sync {}

impl<T: Pod + Send + Sync> Element for T {}

/// An array on each member of a team, which every member can write and read.
///
/// Operations name a rank of the team and an index into that rank's part. A put returns once its
/// buffer is free; [`flush`](Self::flush) or a barrier makes it visible. Puts and gets that race
/// may tear, but never corrupt anything else. For cells that ranks update at the same time, use
/// [`Atomics`].
///
/// Clones are handles to the same memory. Once every member has dropped its last, the memory is
/// freed by the team's next region creation, split or [`reclaim`](Team::reclaim), or at the end.
#[derive(Clone)]
pub struct Region<T> {
    inline: Inline,
    access: Access,
    element: PhantomData<fn() -> T>,
}

impl<T: Element> Region<T> {
    fn new(team: Team, memory: Arc<RegionState>) -> Self {
        const { assert!(size_of::<T>() > 0, "elements must not be zero-sized") };
        Self {
            inline: memory.inline.clone(),
            access: Access::new(team, memory),
            element: PhantomData,
        }
    }

    /// The team that made the region.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.access.handle.team
    }

    /// How many elements `rank` holds.
    #[inline]
    pub fn len_at(&self, rank: usize) -> Result<usize> {
        Ok(self.access.bytes_at(rank)? / size_of::<T>())
    }

    /// How many elements this rank holds.
    pub fn local_len(&self) -> usize {
        self.access.handle.memory.local.extent().1 / size_of::<T>()
    }

    /// The start of this rank's part, for a runtime that manages access itself.
    ///
    /// Other ranks may write there at any time, and the memory goes with the region or the world.
    pub fn local_ptr(&self) -> *mut T {
        self.access.handle.memory.local.extent().0.cast()
    }

    /// The start of `rank`'s part in this process, if it is mapped here. The rules are those of
    /// [`local_ptr`](Self::local_ptr).
    #[doc(alias("shmem_ptr", "MPI_Win_shared_query"))]
    pub fn ptr_at(&self, rank: usize) -> Option<*mut T> {
        Some(self.access.handle.memory.mapped(rank).cast::<T>()).filter(|start| !start.is_null())
    }

    /// The same memory as elements of another type, such as the atomic cells within records. Bytes
    /// left over at the end of a part are out of its bounds.
    pub fn cast<U: Element>(&self) -> Result<Region<U>> {
        const { assert!(size_of::<U>() > 0, "elements must not be zero-sized") };
        self.require_alignment(align_of::<U>())?;
        Ok(Region {
            inline: self.inline.clone(),
            access: self.access.clone(),
            element: PhantomData,
        })
    }

    fn require_alignment(&self, needed: usize) -> Result<()> {
        match self.access.handle.memory.align {
            align if align >= needed => Ok(()),
            align => Err(Error::Invalid(format!(
                "the region is aligned to {align} bytes, but the type needs {needed}"
            ))),
        }
    }

    pub(crate) fn handle(&self) -> &Arc<Handle> {
        &self.access.handle
    }

    /// The address of `count` elements, if they are mapped and may be used right now.
    #[inline(always)]
    fn mapped(&self, rank: usize, index: usize, count: usize) -> Option<*mut T> {
        let (start, bytes) = self.inline.usable(rank)?;
        let len = bytes / size_of::<T>();
        (index < len && count <= len - index).then(|| start.cast::<T>().wrapping_add(index))
    }
}

impl<T> fmt::Debug for Region<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranks = self.access.handle.memory.ranks.len();
        write!(f, "Region<{}> on {ranks} ranks", std::any::type_name::<T>())
    }
}
