//! Temporary files, for systems without memfd. Each is unlinked once every peer has opened it.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    ops::Range,
    os::{
        fd::RawFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, OpenOptionsExt},
        },
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use transport_core::{Error, Result, limits};

use super::Collected;

pub(crate) const NAME: &str = "POSIX files";

/// Whether a rank gets a file only once its owner has begun to collect.
pub(crate) const HANDS_OVER: bool = false;

/// The name of a file, by which other processes of this user can open it until this is dropped.
pub(crate) struct Handover {
    path: PathBuf,
    /// The file's inode and path.
    key: Vec<u8>,
}

impl Handover {
    /// Also makes the empty file to hand over.
    pub(crate) fn create() -> io::Result<(Self, File)> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        loop {
            let name = format!("transport-{}-{}", std::process::id(), NEXT.fetch_add(1, Relaxed));
            let path = std::env::temp_dir().join(name);
            match File::options().read(true).write(true).create_new(true).mode(0o600).open(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                file => {
                    let (file, mut handover) = (file?, Self { path, key: Vec::new() });
                    let inode = file.metadata()?.ino().to_le_bytes();
                    handover.key = [&inode, handover.path.as_os_str().as_bytes()].concat();
                    return Ok((handover, file));
                }
            }
        }
    }

    pub(crate) fn key(&self) -> &[u8] {
        &self.key
    }

    /// A socket would leave a file behind, so ranks sleep on a timer here.
    pub(crate) fn into_wake_socket(self) -> Option<WakeSocket> {
        None
    }

    /// Opens the files of the peers with `keys`.
    pub(crate) fn collect(
        &mut self,
        _own: &File,
        keys: &[&[u8]],
        _waiting: impl FnMut(usize) -> Result<()>,
    ) -> Result<Collected> {
        let mut files = Vec::new();
        for (peer, key) in keys.iter().enumerate() {
            match open(key) {
                Ok(file) => files.push(file),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Ok(Collected::Gone(peer));
                }
                Err(error) => {
                    let error = limits::explain_io(error, 0);
                    return Err(Error::library("opening a peer's memory", error));
                }
            }
        }
        Ok(Collected::All(files))
    }
}

pub(crate) enum WakeSocket {}

impl WakeSocket {
    pub(crate) fn descriptor(&self) -> RawFd {
        match *self {}
    }

    pub(crate) fn wake(&self, _: &[u8]) {}

    pub(crate) fn clear(&self) -> bool {
        match *self {}
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        if let Err(error) = std::fs::remove_file(&self.path) {
            tracing::warn!(%error, path = %self.path.display(), "cannot remove a file");
        }
    }
}

fn open(key: &[u8]) -> io::Result<File> {
    let (inode, path) = key.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
    let file = File::options().read(true).write(true).open(Path::new(OsStr::from_bytes(path)))?;
    // Its owner may have died, and another process have taken the name.
    let same = file.metadata()?.ino() == u64::from_le_bytes(*inode);
    if same { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
}

/// Zeroes `range`. Writing every byte now turns a later SIGBUS into an error here.
pub(crate) fn back(file: &File, range: Range<usize>) -> io::Result<()> {
    let zeroes = vec![0; range.len().min(64 << 10)];
    range.clone().step_by(zeroes.len()).try_for_each(|at| {
        file.write_all_at(&zeroes[..zeroes.len().min(range.end - at)], at as u64)
    })
}

/// POSIX cannot make a hole, so the pages wait for the next segment.
pub(crate) fn discard(_: &File, _: Range<usize>) -> io::Result<()> {
    Ok(())
}

pub(crate) unsafe fn use_huge_pages(_: *mut u8, _: usize) {}
