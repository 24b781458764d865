//! Memory that MPI uses between calls.

use std::ptr::{self, NonNull};

/// Zeroed bytes, aligned to 8. Dropping them leaks them, so an early return with a request in
/// flight is safe.
pub(crate) struct Buffer(NonNull<[u64]>);

// SAFETY: it owns its memory, and hands out only raw pointers.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(crate) fn new(bytes: usize) -> Self {
        Self(NonNull::from(vec![0; bytes.div_ceil(8)].leak()))
    }

    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        let buffer = Self::new(bytes.len());
        // SAFETY: the buffer is new, and long enough.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), buffer.at(0), bytes.len()) };
        buffer
    }

    /// The address of the byte at `offset`.
    #[inline]
    pub(crate) fn at<T>(&self, offset: usize) -> *mut T {
        self.0.as_ptr().wrapping_byte_add(offset).cast()
    }

    /// # Safety
    ///
    /// MPI must have finished with it.
    pub(crate) unsafe fn free(self) {
        // SAFETY: `new` leaked this allocation, whose capacity is its length.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
