//! One window and the memory under it, which holds one region or several small ones.

use std::{
    any::Any,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{Neighbours, RemoteKeys};
use crate::{
    backend::{Window, lock},
    error::Result,
};

/// Whatever owns memory that the backend did not allocate.
pub(crate) type Keeper = Box<dyn Any + Send + Sync>;

/// The bytes from a window's base to its segment's start, which is aligned.
pub(crate) type Skew = u16;

/// The skew of each member that the library reaches.
pub(crate) enum Routes {
    Equal(Option<Skew>),
    Each(Box<[Option<Skew>]>),
    /// It reaches them all, each once its key has been fetched.
    OnDemand(Box<RemoteKeys>),
}

pub(crate) struct Segment {
    // Declared first so that the memory outlives it.
    pub(crate) window: Option<Box<dyn Window>>,
    keeper: Mutex<Option<Keeper>>,
    /// Of this rank's memory.
    pub(crate) start: *mut u8,
    pub(crate) neighbours: Neighbours,
    pub(crate) routes: Routes,
    is_closed: AtomicBool,
}

// SAFETY: the pointer is followed only under the rules of `Local` and `RemoteKeys`.
unsafe impl Send for Segment {}
// SAFETY: as for `Send`.
unsafe impl Sync for Segment {}

impl Segment {
    /// One that reaches no member yet.
    pub(crate) fn new(
        window: Option<Box<dyn Window>>,
        keeper: Option<Keeper>,
        start: *mut u8,
    ) -> Self {
        let (neighbours, is_closed) = Default::default();
        let (keeper, routes) = (Mutex::new(keeper), Routes::Equal(None));
        Self { window, keeper, start, neighbours, routes, is_closed }
    }

    #[inline(always)]
    pub(crate) fn has_library(&self, member: usize) -> bool {
        match &self.routes {
            Routes::Equal(skew) => skew.is_some(),
            Routes::Each(skews) => skews[member].is_some(),
            Routes::OnDemand(_) => true,
        }
    }

    /// How many of the team's `members` the library reaches.
    pub(crate) fn count_library(&self, members: usize) -> usize {
        match &self.routes {
            Routes::Equal(None) => 0,
            Routes::Each(skews) => skews.iter().flatten().count(),
            Routes::Equal(Some(_)) | Routes::OnDemand(_) => members,
        }
    }

    /// The skew of a member that the library reaches, or `None` while its key is on the way.
    #[inline(always)]
    pub(crate) fn skew(&self, member: usize) -> Result<Option<Skew>> {
        match &self.routes {
            Routes::Equal(skew) => Ok(*skew),
            Routes::Each(skews) => Ok(skews[member]),
            Routes::OnDemand(keys) => keys.skew(self.window.as_deref(), member),
        }
    }

    /// Whether the memory has an owner that is not a `K`.
    pub(crate) fn is_kept_by_other_than<K: Any>(&self) -> bool {
        lock(&self.keeper).as_ref().is_some_and(|keeper| !keeper.is::<K>())
    }

    /// Gives up the memory's owner. No handle may use the memory afterwards, and the window must
    /// have been closed.
    pub(crate) fn take_keeper(&self) -> Option<Keeper> {
        lock(&self.keeper).take()
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.window.as_ref().map_or(Ok(()), |window| window.sync())
    }

    /// Collective, after every member has withdrawn its regions.
    pub(super) fn close(&self) -> Result<()> {
        self.window.as_ref().map_or(Ok(()), |window| window.close())?;
        self.is_closed.store(true, Relaxed);
        Ok(())
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.window.is_some() && !*self.is_closed.get_mut() {
            // Peers can still write here through the library.
            std::mem::forget(self.take_keeper());
        }
    }
}
