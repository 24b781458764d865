//! Files that live in memory, have no name, and vanish with their last user.

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode};

pub(crate) const NAME: &str = "memfd";

/// A new file, which other processes of this user can open by its path until this is dropped.
pub(crate) struct Named {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
}

impl Named {
    pub(crate) fn create(len: usize) -> io::Result<Self> {
        let file = File::from(fs::memfd_create("transport", MemfdFlags::CLOEXEC)?);
        fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        // Taking the pages now turns a later SIGBUS into an error here.
        rustix::io::retry_on_intr(|| fs::fallocate(&file, FallocateFlags::empty(), 0, len as u64))?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into();
        Ok(Self { file, path })
    }

    /// The path goes with the descriptor.
    pub(crate) fn hide(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether the creator of a file still holds it. Costs no descriptor.
pub(crate) struct Presence {
    path: PathBuf,
    inode: u64,
}

impl Presence {
    pub(crate) fn new(path: &Path, file: File) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), inode: file.metadata()?.ino() })
    }

    pub(crate) fn is_there(&self) -> bool {
        self.path.metadata().is_ok_and(|found| found.ino() == self.inode)
    }
}

/// # Safety
/// The range must be mapped.
pub(super) unsafe fn use_huge_pages(start: *mut libc::c_void, len: usize) {
    /// Works where huge pages are off for shared memory, as they are by default.
    const MADV_COLLAPSE: libc::c_int = 25;
    // SAFETY: the advice keeps the contents. It only saves TLB misses, so a refusal is harmless.
    if unsafe { libc::madvise(start, len, MADV_COLLAPSE) } != 0 {
        tracing::debug!(error = %io::Error::last_os_error(), "no huge pages");
    }
}
