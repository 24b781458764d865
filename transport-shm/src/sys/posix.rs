//! Temporary files, for systems without memfd. Each is unlinked once every peer has mapped it.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use rustix::{
    fs::{FlockOperation, flock},
    io::Errno,
};

pub(crate) const NAME: &str = "POSIX files";

/// A new file, which other processes of this user can open by its path until it is hidden.
pub(crate) struct Named {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
    hidden: bool,
}

impl Named {
    pub(crate) fn create(len: usize) -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let named = loop {
            let name = format!("transport-{}-{}", std::process::id(), NEXT.fetch_add(1, Relaxed));
            let path = std::env::temp_dir().join(name);
            match File::options().read(true).write(true).create_new(true).mode(0o600).open(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                file => break Self { file: file?, path, hidden: false },
            }
        };
        flock(&named.file, FlockOperation::NonBlockingLockExclusive)?;
        // Writing every byte now turns a later SIGBUS into an error here.
        io::copy(&mut io::repeat(0).take(len as u64), &mut &named.file)?;
        Ok(named)
    }

    pub(crate) fn hide(&mut self) -> io::Result<()> {
        match std::mem::replace(&mut self.hidden, true) {
            true => Ok(()),
            false => std::fs::remove_file(&self.path),
        }
    }
}

impl Drop for Named {
    fn drop(&mut self) {
        // A mapping would keep the lock for longer than this lives.
        let unlocked = flock(&self.file, FlockOperation::Unlock);
        if let Err(error) = self.hide().and(unlocked.map_err(io::Error::from)) {
            tracing::warn!(%error, path = %self.path.display(), "cannot release a file");
        }
    }
}

/// Whether the creator of a file still holds its lock.
pub(crate) struct Presence(File);

impl Presence {
    pub(crate) fn new(_: &Path, file: File) -> io::Result<Self> {
        Ok(Self(file))
    }

    pub(crate) fn is_there(&self) -> bool {
        flock(&self.0, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK)
    }
}

pub(super) unsafe fn use_huge_pages(_: *mut libc::c_void, _: usize) {}
