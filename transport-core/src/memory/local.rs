//! This rank's part of a region, and who may touch it.
//!
//! 1. While `Shared`, anyone may, by the means of [`cpu`](crate::backend::cpu) alone.
//! 2. While `Borrowed`, only the slices of the one `Exclusive` guard may.
//! 3. While `Lent`, only the holder of the write lock may, and only for that phase.
//! 4. Once `Withdrawn`, nothing here does, as the memory may be gone.
//!
//! The lock orders this rank's own accesses, except those of region handles. Those, and other
//! ranks, are kept out of 2 and 3 by the protocol in `region::exclusive`.

use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use super::Segment;
use crate::{
    backend::Auditor,
    error::{Error, Result},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Shared,
    Borrowed { phase: u64 },
    Lent { phase: u64 },
    Withdrawn,
}

pub(crate) struct Local {
    segment: Arc<Segment>,
    base: *mut u8,
    bytes: usize,
    state: RwLock<State>,
}

// SAFETY: the pointer is used under the rules above, whatever the thread.
unsafe impl Send for Local {}
// SAFETY: as for `Send`.
unsafe impl Sync for Local {}

impl Local {
    /// # Safety
    /// The segment must be valid for `bytes` from `offset` on until the memory is withdrawn, and
    /// those not be used otherwise.
    pub(super) unsafe fn new(segment: Arc<Segment>, offset: usize, bytes: usize) -> Self {
        let base = segment.start.wrapping_add(offset);
        Self { segment, base, bytes, state: RwLock::new(State::Shared) }
    }

    /// Clears what an earlier region has left here.
    ///
    /// # Safety
    /// No rank may have a handle to the region yet.
    pub(crate) unsafe fn zero(&self) -> Result<()> {
        self.auditor().into_iter().for_each(Auditor::exclusive_phase);
        // SAFETY: the bytes are valid, and by the caller's promise nothing else touches them.
        self.share(|base, bytes| unsafe { base.write_bytes(0, bytes) })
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
        self.segment.sync()?;
        let result = access(self.base, self.bytes);
        self.segment.sync().map(|()| result)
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
        self.segment.sync()?;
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
            self.segment.sync()?;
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

    pub(crate) fn auditor(&self) -> Option<&dyn Auditor> {
        self.segment.window.as_ref()?.auditor()
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unavailable(state: State) -> Error {
    Error::Closed(match state {
        State::Withdrawn => "the region's memory has been detached".into(),
        _ => "a region is in an exclusive phase that has not been finished".into(),
    })
}
