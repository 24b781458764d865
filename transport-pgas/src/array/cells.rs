//! The memory of a rank's block. No network reaches it, so it can be lent as a plain slice.

use std::{marker::PhantomData, slice};

use transport_core::{Element, Error, Result, extend, pages::Pages};

/// Smaller blocks are not worth asking the system about.
const UNCHECKED_BYTES: usize = 16 << 20;

pub(super) struct Cells<T> {
    pages: Pages,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Cells<T> {
    pub(super) fn zeroed(len: usize, rank: usize) -> Result<Self> {
        const { assert!(size_of::<T>() > 0, "elements must not be zero-sized") };
        const { assert!(align_of::<T>() <= 4096, "elements can be aligned to a page at most") };
        let bytes = len as u128 * size_of::<T>() as u128;
        let refuse = |reason| Error::TooLarge { rank, bytes, reason };
        let available = (bytes > UNCHECKED_BYTES as u128).then(extend::available_memory).flatten();
        let limit = available.unwrap_or(u128::MAX).min(isize::MAX as u128);
        if bytes > limit {
            return Err(refuse(format!("{limit} bytes are available")));
        }
        let pages =
            Pages::huge((bytes as usize).max(1)).map_err(|error| refuse(error.to_string()))?;
        Ok(Self { pages, len, element: PhantomData })
    }

    #[inline]
    pub(super) fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: the mapping is ours alone, aligned and this long, and any bytes are a `T`.
        unsafe { slice::from_raw_parts_mut(self.pages.start().as_ptr().cast(), self.len) }
    }
}
