//! What this backend asks of the operating system.

#[cfg_attr(all(target_os = "linux", not(transport_posix)), path = "linux.rs")]
#[cfg_attr(any(not(target_os = "linux"), transport_posix), path = "posix.rs")]
mod platform;

use std::{fs::File, io, ops::Range, os::fd::AsFd, ptr::NonNull};

pub(crate) use platform::{HANDS_OVER, Handover, NAME, WakeSocket, back, discard, use_huge_pages};
use rustix::{
    fs::{FlockOperation, fcntl_lock},
    process::{FlockType, fcntl_getlk},
};
use transport_core::pages::Pages;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// What came of a [`Handover`].
pub(crate) enum Collected {
    /// The file of each peer.
    All(Vec<File>),
    /// The peer at this position has given up, or died.
    Gone(usize),
}

/// Locks `file` until this process ends, or closes any descriptor of it. A child does not inherit
/// the lock, and testing it takes no right to inspect this process.
pub(crate) fn lock(file: &File) -> io::Result<()> {
    Ok(fcntl_lock(file, FlockOperation::NonBlockingLockExclusive)?)
}

/// Whether another process holds the [`lock`].
pub(crate) fn is_locked(file: &File) -> io::Result<bool> {
    Ok(fcntl_getlk(file, &FlockType::ReadLock.into())?.is_some())
}

/// A shared mapping of whole pages of a file, which may reach past its end.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    offset: usize,
    /// Includes the padding that aligned `start`.
    _pages: Pages,
}

// SAFETY: this only owns the mapping; it never touches the contents.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(file: &File, range: Range<usize>) -> io::Result<Self> {
        let offset = range.start;
        if range.len() < HUGE_PAGE {
            let pages = Pages::shared(file.as_fd(), range)?;
            return Ok(Self { start: pages.start(), offset, _pages: pages });
        }
        let (pages, start) = Pages::shared_aligned(file.as_fd(), range, HUGE_PAGE)?;
        Ok(Self { start, offset, _pages: pages })
    }

    /// Where the file's byte `offset` lies, if it is within this mapping.
    pub(crate) fn address(&self, offset: usize) -> NonNull<u8> {
        self.start.map_addr(|start| start.saturating_add(offset - self.offset))
    }
}
