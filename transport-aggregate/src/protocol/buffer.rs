//! Buffers of one size, which are reused.

use std::ops::Range;

/// Bytes that are filled from the front. An empty default owns no memory.
#[derive(Debug, Default)]
pub(crate) struct Buffer {
    bytes: Box<[u8]>,
    len: usize,
}

impl Buffer {
    #[inline]
    pub(crate) fn filled(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline]
    pub(crate) fn filled_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn spare(&self) -> usize {
        self.bytes.len() - self.len
    }

    /// The spare bytes, for a writer that will [`grow`](Self::grow) over some of them.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn spare_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.len..]
    }

    /// Takes `count` spare bytes, for the caller to overwrite.
    #[inline]
    pub(crate) fn grow(&mut self, count: usize) -> &mut [u8] {
        let start = self.len;
        self.len += count;
        &mut self.bytes[start..self.len]
    }

    #[inline]
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.grow(bytes.len()).copy_from_slice(bytes);
    }

    /// All of its bytes, for a writer that counts for itself.
    pub(super) fn room(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// Takes `range` of those bytes for its contents.
    pub(super) fn keep(&mut self, range: Range<usize>) {
        self.len = range.len();
        if range.start > 0 {
            self.bytes.copy_within(range, 0);
        }
    }
}

/// Hands out the buffer that was used last, which is the likeliest to be in the cache.
pub(crate) struct Pool {
    size: usize,
    spares: Vec<Box<[u8]>>,
    made: usize,
}

impl Pool {
    pub(crate) fn new(size: usize) -> Self {
        Self { size, spares: Vec::new(), made: 0 }
    }

    pub(crate) fn take(&mut self) -> Buffer {
        let bytes = self.spares.pop().unwrap_or_else(|| {
            self.made += 1;
            self.spares.reserve(self.made);
            vec![0; self.size].into()
        });
        Buffer { bytes, len: 0 }
    }

    pub(crate) fn give(&mut self, buffer: Buffer) {
        self.spares.push(buffer.bytes);
    }

    /// The most bytes that have been in use at once.
    pub(crate) fn peak(&self) -> usize {
        self.made * self.size
    }
}
