//! The caller's buffers, while an operation has the use of them.

use std::ptr::NonNull;

use transport_core::backend::copy;

struct Lent {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the caller has lent the bytes to the operation, whichever thread advances it.
unsafe impl Send for Lent {}

pub(crate) struct Input(Lent);

impl Input {
    /// # Safety
    /// Unless it is null, `start` must be readable for `len` bytes until this is read.
    pub(crate) unsafe fn new(start: *const u8, len: usize) -> Option<Self> {
        NonNull::new(start.cast_mut()).map(|start| Self(Lent { start, len }))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len
    }

    /// Appends its bytes to `packet`.
    pub(crate) fn read(self, packet: &mut Vec<u8>) {
        let (Lent { start, len }, end) = (self.0, packet.len());
        packet.resize(end + len, 0);
        // SAFETY: the promise given to `new`, and the packet has just made room.
        unsafe { copy(packet[end..].as_mut_ptr(), start.as_ptr(), len) };
    }
}

pub(crate) struct Output(Lent);

impl Output {
    /// # Safety
    /// Unless it is null, `start` must be writable for `len` bytes until this is written.
    pub(crate) unsafe fn new(start: *mut u8, len: usize) -> Option<Self> {
        NonNull::new(start).map(|start| Self(Lent { start, len }))
    }

    pub(crate) fn write(self, result: &[u8]) {
        let Lent { start, len } = self.0;
        // SAFETY: the promise given to `new`, and the slice has been checked.
        unsafe { copy(start.as_ptr(), result[..len].as_ptr(), len) };
    }
}
