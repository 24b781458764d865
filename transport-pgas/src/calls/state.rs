//! An object's state on this rank, which one thread at a time may borrow.

use std::sync::{
    Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use transport_core::{Error, Result, backend::lock};

pub(crate) struct State<S> {
    value: Mutex<S>,
    /// The thread that has it, or zero.
    holder: AtomicUsize,
}

impl<S> State<S> {
    pub(super) fn new(value: S) -> Self {
        Self { value: Mutex::new(value), holder: AtomicUsize::new(0) }
    }

    /// Waits for any other thread, and is an error if this one has the state already.
    #[inline]
    pub(crate) fn with<R>(&self, access: impl FnOnce(&mut S) -> R) -> Result<R> {
        let thread = this_thread();
        if self.holder.load(Relaxed) == thread {
            let reason = "the object's state is borrowed already, by `with` or by a handler";
            return Err(Error::Invalid(reason.into()));
        }
        let mut value = lock(&self.value);
        self.holder.store(thread, Relaxed);
        let _held = Held(&self.holder);
        Ok(access(&mut value))
    }
}

/// Never zero.
#[inline]
pub(super) fn this_thread() -> usize {
    thread_local!(static MARKER: u8 = const { 0 });
    MARKER.with(|marker| std::ptr::from_ref(marker).addr())
}

struct Held<'a>(&'a AtomicUsize);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.store(0, Relaxed);
    }
}
