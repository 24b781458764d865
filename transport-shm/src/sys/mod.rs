//! What this backend asks of the operating system.

#[cfg_attr(all(target_os = "linux", not(transport_posix)), path = "linux.rs")]
#[cfg_attr(any(not(target_os = "linux"), transport_posix), path = "posix.rs")]
mod platform;

use std::{
    fs::File,
    io,
    ptr::{NonNull, null_mut},
};

pub(crate) use platform::{NAME, Named, Presence};
use rustix::mm::{self, MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;

/// The length of a file for `len` bytes: whole huge pages, where that wastes at most a third.
pub(crate) fn padded(len: usize) -> usize {
    if len >= 2 * HUGE_PAGE { len.next_multiple_of(HUGE_PAGE) } else { len }
}

/// A shared mapping of a whole file.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    /// What to unmap, which includes the padding that aligned `start`.
    reserved: (*mut libc::c_void, usize),
}

// SAFETY: this only owns the mapping; it never touches the contents.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(file: &File, len: usize) -> io::Result<Self> {
        let (access, huge) = (ProtFlags::READ | ProtFlags::WRITE, len >= HUGE_PAGE);
        let room = if huge { len + HUGE_PAGE } else { len };
        // SAFETY: a new mapping at an address that the kernel chooses.
        let reserved = unsafe {
            match huge {
                true => mm::mmap_anonymous(null_mut(), room, ProtFlags::empty(), MapFlags::PRIVATE),
                false => mm::mmap(null_mut(), len, access, MapFlags::SHARED, file, 0),
            }
        }?;
        let start = reserved.map_addr(|at| if huge { at.next_multiple_of(HUGE_PAGE) } else { at });
        let mapping = Self {
            start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            reserved: (reserved, room),
        };
        if huge {
            // SAFETY: this replaces a part of the reservation just made.
            unsafe { mm::mmap(start, len, access, MapFlags::SHARED | MapFlags::FIXED, file, 0) }?;
            // SAFETY: the range is within our mapping.
            unsafe { platform::use_huge_pages(start, len / HUGE_PAGE * HUGE_PAGE) };
        }
        Ok(mapping)
    }

    #[inline]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: exactly the range that `new` reserved.
        if let Err(error) = unsafe { mm::munmap(self.reserved.0, self.reserved.1) } {
            tracing::warn!(%error, "munmap failed");
        }
    }
}
