//! Places where a thread must not wait, because it holds what other ranks may be waiting for.

use std::{cell::Cell, marker::PhantomData};

use super::Engine;
use crate::error::{Error, Result};

thread_local!(static PLACE: Cell<Option<&'static str>> = const { Cell::new(None) });

/// While this lives, a request's `wait` on this thread is an error. Any other blocking call fails
/// the world, since it cannot be taken back once it has begun.
#[must_use]
pub struct WaitsForbidden(Option<&'static str>, PhantomData<*const ()>);

/// `place` completes "cannot wait inside".
pub fn forbid_waits(place: &'static str) -> WaitsForbidden {
    WaitsForbidden(PLACE.replace(Some(place)), PhantomData)
}

impl Drop for WaitsForbidden {
    fn drop(&mut self) {
        PLACE.set(self.0);
    }
}

/// Whether this thread is outside every such place.
#[inline]
pub fn may_wait() -> bool {
    PLACE.get().is_none()
}

/// [`may_wait`], as an error that names the place.
pub fn check_may_wait() -> Result<()> {
    PLACE.get().map_or(Ok(()), |place| {
        Err(Error::Invalid(format!(
            "a call cannot wait inside {place}: keep its request, and wait for that outside"
        )))
    })
}

impl Engine {
    #[cold]
    pub(super) fn refuse_wait(&self) {
        if let Err(error) = check_may_wait() {
            self.fail(Error::Protocol(error.to_string()));
        }
    }
}
