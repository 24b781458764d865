//! The file that holds all of one rank's shared memory, as one process sees it.

use std::{
    collections::HashMap,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use rustix::io::Errno;
use transport_core::{backend::lock, extend::FreeList, limits};

use crate::sys::{self, Mapping};

const SMALLEST_CHUNK: usize = 1 << 20;

pub(crate) struct SharedFile {
    pub(crate) file: File,
    /// Whether this process made it.
    is_own: bool,
    /// The file only grows, so it is at least this long.
    known_len: AtomicUsize,
    /// By their offsets.
    chunks: Mutex<HashMap<usize, Weak<Mapping>>>,
    /// Used by the owner alone.
    space: Mutex<Space>,
}

struct Space {
    free: FreeList,
    /// Ranges that the owner has dropped and a peer had not. The last byte of each is zero until
    /// all have.
    retired: Vec<Range<usize>>,
}

impl SharedFile {
    /// For a new, empty file of this process.
    pub(crate) fn own(file: File) -> io::Result<Arc<Self>> {
        sys::lock(&file).map(|()| Self::new(file, true))
    }

    /// For the file of another process.
    pub(crate) fn foreign(file: File) -> Arc<Self> {
        Self::new(file, false)
    }

    fn new(file: File, is_own: bool) -> Arc<Self> {
        let space =
            Mutex::new(Space { free: FreeList::new(isize::MAX as usize), retired: Vec::new() });
        Arc::new(Self { file, is_own, known_len: 0.into(), chunks: Mutex::default(), space })
    }

    pub(crate) fn is_own(&self) -> bool {
        self.is_own
    }

    /// Whether the process that made the file still has it.
    pub(crate) fn is_held(&self) -> io::Result<bool> {
        Ok(self.is_own || sys::is_locked(&self.file)?)
    }

    /// Finds `len` zeroed bytes, and takes their pages. Both arguments are whole pages.
    pub(crate) fn allocate(&self, len: usize, align: usize) -> io::Result<Range<usize>> {
        self.free_retired()?;
        let range = lock(&self.space).free.take(len, align).ok_or(Errno::FBIG)?;
        let backed = match limits::file_size(range.end) {
            Some(_) => Err(limits::explain_io(Errno::FBIG.into(), range.end)),
            None => sys::back(&self.file, range.clone()),
        };
        backed.inspect_err(|_| self.free(range.clone())).map(|()| range)
    }

    /// Frees a range that no rank uses any more.
    pub(crate) fn free(&self, range: Range<usize>) {
        // Otherwise its next user would not find zeroes.
        if self.discard(range.clone()) {
            lock(&self.space).free.give(range);
        }
    }

    /// Frees `range` once its last byte is not zero.
    pub(crate) fn retire(&self, range: Range<usize>) {
        lock(&self.space).retired.push(range);
    }

    fn free_retired(&self) -> io::Result<()> {
        let retired = std::mem::take(&mut lock(&self.space).retired);
        for range in retired {
            let mut released = [0];
            self.file.read_exact_at(&mut released, range.end as u64 - 1)?;
            if released == [0] { self.retire(range) } else { self.free(range) }
        }
        Ok(())
    }

    /// Gives the pages of `range` back to the system, and says whether that worked.
    pub(crate) fn discard(&self, range: Range<usize>) -> bool {
        let warn = |error: &io::Error| tracing::warn!(%error, "cannot free shared memory");
        range.is_empty() || sys::discard(&self.file, range).inspect_err(warn).is_ok()
    }

    /// A mapping that covers `range`. Segments in one chunk share it, so that a process needs few
    /// mappings for each peer, however many regions there are.
    pub(crate) fn view(&self, range: Range<usize>) -> io::Result<Arc<Mapping>> {
        if range.end > self.known_len.load(Relaxed) {
            let len = usize::try_from(self.file.metadata()?.len()).unwrap_or(usize::MAX);
            self.known_len.store(len, Relaxed);
            if range.end > len {
                return Err(io::Error::other("it lies past the end of the file"));
            }
        }
        let chunk = chunk_at(range.start);
        if range.end > chunk.end {
            return Mapping::new(&self.file, range).map(Arc::new);
        }
        let mut chunks = lock(&self.chunks);
        let known = chunks.entry(chunk.start).or_default();
        if let Some(mapping) = known.upgrade() {
            return Ok(mapping);
        }
        let mapping = Arc::new(Mapping::new(&self.file, chunk)?);
        *known = Arc::downgrade(&mapping);
        Ok(mapping)
    }
}

/// Chunks grow with the offset, so their number is logarithmic, and the last one wastes at most an
/// eighth of the address space that the file takes.
fn chunk_at(offset: usize) -> Range<usize> {
    let len = 1 << (offset / 8).max(SMALLEST_CHUNK).ilog2();
    let start = offset / len * len;
    start..start + len
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_chunks_tile_a_long_file() {
        let next = |chunk: &Range<usize>| Some(chunk_at(chunk.end)).filter(|_| chunk.end < 1 << 30);
        let chunks: Vec<_> = std::iter::successors(Some(chunk_at(0)), next).collect();
        assert!(chunks.windows(2).all(|pair| pair[0].end == pair[1].start));
        assert!(chunks.iter().all(|chunk| chunk_at(chunk.end - 1) == *chunk));
        assert_eq!(chunks.len(), 64);
    }
}
