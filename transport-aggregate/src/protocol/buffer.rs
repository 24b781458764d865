//! Buffers of one size, which are reused.

/// Bytes that are filled from the front. An empty default owns no memory.
#[derive(Debug, Default)]
pub(crate) struct Buffer {
    bytes: Box<[u8]>,
    len: usize,
    /// How far [`try_push`](Self::try_push) may go. Never beyond `bytes`.
    window: usize,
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

    /// Takes `count` spare bytes, for the caller to overwrite.
    #[inline]
    pub(crate) fn grow(&mut self, count: usize) -> &mut [u8] {
        let added = &mut self.bytes[self.len..][..count];
        self.len += count;
        added
    }

    #[inline]
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.grow(bytes.len()).copy_from_slice(bytes);
    }

    /// Lets `try_push` add up to `count` more bytes.
    #[inline]
    pub(crate) fn set_window(&mut self, count: usize) {
        self.window = self.len + count.min(self.spare());
    }

    /// Appends both parts if the window has room. This is the whole cost of most pushes.
    #[inline(always)]
    pub(crate) fn try_push(&mut self, first: &[u8], second: &[u8]) -> bool {
        let (start, end) = (self.len, self.len + first.len() + second.len());
        if end > self.window {
            return false;
        }
        // SAFETY: `start <= end <= window <= bytes.len()`; lengths of live slices cannot overflow.
        let place = unsafe { self.bytes.get_unchecked_mut(start..end) };
        let (left, right) = place.split_at_mut(first.len());
        left.copy_from_slice(first);
        right.copy_from_slice(second);
        self.len = end;
        true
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
        Buffer { bytes, len: 0, window: 0 }
    }

    pub(crate) fn give(&mut self, buffer: Buffer) {
        self.spares.push(buffer.bytes);
    }

    /// The most bytes that have been in use at once.
    pub(crate) fn peak(&self) -> usize {
        self.made * self.size
    }
}
