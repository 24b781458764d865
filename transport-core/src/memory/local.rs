//! This rank's part of a region, and who may touch it.
//!
//! 1. While `Shared`, anyone may, by the means of [`cpu`](crate::backend::cpu) alone.
//! 2. While `Borrowed`, only the slices of the one `Exclusive` guard may.
//! 3. While `Lent`, only the holder of the write lock may, and only for that phase.
//! 4. Once `Withdrawn`, nothing here does, as the memory may be gone.
//!
//! The lock orders this rank's own accesses, except those of region handles. Those, and other
//! ranks, are kept out of 2 and 3 by the protocol in `region::exclusive`.

use std::{
    any::Any,
    sync::{
        Mutex, PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    backend::{Auditor, Window, lock},
    error::{Error, Result},
};

/// Whatever owns memory that the backend did not allocate.
pub(crate) type Keeper = Box<dyn Any + Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Shared,
    Borrowed { phase: u64 },
    Lent { phase: u64 },
    Withdrawn,
}

pub(crate) struct Local {
    pub(crate) window: Option<Box<dyn Window>>,
    keeper: Mutex<Option<Keeper>>,
    base: *mut u8,
    bytes: usize,
    state: RwLock<State>,
    window_closed: AtomicBool,
}

// SAFETY: the pointer is used under the rules above, whatever the thread.
unsafe impl Send for Local {}
// SAFETY: as for `Send`.
unsafe impl Sync for Local {}

impl Local {
    /// # Safety
    /// `base` must be valid for `bytes` until the memory is withdrawn, and not be used otherwise.
    pub(crate) unsafe fn new(
        window: Option<Box<dyn Window>>,
        keeper: Option<Keeper>,
        base: *mut u8,
        bytes: usize,
    ) -> Self {
        let (state, window_closed) = (RwLock::new(State::Shared), AtomicBool::new(false));
        Self { window, keeper: Mutex::new(keeper), base, bytes, state, window_closed }
    }

    /// The start and length, for the holder of a borrow.
    pub(crate) fn extent(&self) -> (*mut u8, usize) {
        (self.base, self.bytes)
    }

    /// Runs `access` under rule 1.
    pub(crate) fn share<T>(&self, access: impl FnOnce(*mut u8, usize) -> T) -> Result<T> {
        let state = self.state.read().unwrap_or_else(PoisonError::into_inner);
        if *state != State::Shared {
            return Err(unavailable(*state));
        }
        self.sync()?;
        let result = access(self.base, self.bytes);
        self.sync().map(|()| result)
    }

    /// Runs `access` under rule 3.
    pub(crate) fn own<T>(&self, phase: u64, access: impl FnOnce(*mut u8, usize) -> T) -> Result<T> {
        let state = self.write();
        if *state != (State::Lent { phase }) {
            return Err(Error::Closed("the exclusive phase has ended".into()));
        }
        Ok(access(self.base, self.bytes))
    }

    pub(crate) fn borrow(&self, phase: u64) -> Result<()> {
        let mut state = self.write();
        if *state != State::Shared {
            return Err(unavailable(*state));
        }
        self.sync()?;
        if let Some(auditor) = self.auditor() {
            auditor.exclusive_phase();
        }
        *state = State::Borrowed { phase };
        Ok(())
    }

    /// The caller has given up its borrow.
    pub(crate) fn lend(&self, phase: u64) {
        let mut state = self.write();
        if *state == (State::Borrowed { phase }) {
            *state = State::Lent { phase };
        }
    }

    /// Ends a borrow that its holder has given up, or a loan. Says whether there was one.
    pub(crate) fn release(&self, phase: u64) -> Result<bool> {
        let mut state = self.write();
        let held = [State::Borrowed { phase }, State::Lent { phase }].contains(&state);
        if held {
            *state = State::Shared;
            self.sync()?;
        }
        Ok(held)
    }

    /// The caller knows that no guard is alive.
    pub(crate) fn withdraw(&self) {
        *self.write() = State::Withdrawn;
    }

    /// Withdraws, unless a guard may still have slices.
    pub(crate) fn withdraw_unless_borrowed(&self) -> Result<()> {
        let mut state = self.write();
        if matches!(*state, State::Borrowed { .. }) {
            return Err(unavailable(*state));
        }
        *state = State::Withdrawn;
        Ok(())
    }

    pub(crate) fn why_closed(&self) -> Error {
        unavailable(*self.state.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Whether it has an owner that is not a `K`.
    pub(crate) fn is_kept_by_other_than<K: Any>(&self) -> bool {
        self.bytes > 0 && lock(&self.keeper).as_ref().is_some_and(|keeper| !keeper.is::<K>())
    }

    /// Gives up the memory's owner. No handle may use the memory afterwards, and the window must
    /// have been closed.
    pub(crate) fn take_keeper(&self) -> Option<Keeper> {
        lock(&self.keeper).take()
    }

    /// Collective, after every member has withdrawn.
    pub(crate) fn close_window(&self) -> Result<()> {
        self.window.as_ref().map_or(Ok(()), |window| window.close())?;
        self.window_closed.store(true, Relaxed);
        Ok(())
    }

    pub(crate) fn auditor(&self) -> Option<&dyn Auditor> {
        self.window.as_ref()?.auditor()
    }

    fn sync(&self) -> Result<()> {
        self.window.as_ref().map_or(Ok(()), |window| window.sync())
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        if self.window.is_some() && !*self.window_closed.get_mut() {
            // Peers can still write here through the library.
            std::mem::forget(self.take_keeper());
        }
    }
}

fn unavailable(state: State) -> Error {
    Error::Closed(match state {
        State::Withdrawn => "the region's memory has been detached".into(),
        _ => "a region is in an exclusive phase that has not been finished".into(),
    })
}
