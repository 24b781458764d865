//! The memory of a rank's block. No network reaches it, so it can be lent as a plain slice.

use std::{marker::PhantomData, slice};

use transport_core::{Element, Error, Result, Team, extend, pages::Pages};

use super::geometry::Geometry;

/// Smaller blocks are not worth asking the system about.
const UNCHECKED_BYTES: u128 = 16 << 20;

pub(super) struct Cells<T> {
    pages: Pages,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Cells<T> {
    pub(super) fn zeroed(team: &Team, geometry: &Geometry) -> Result<Self> {
        const { assert!(size_of::<T>() > 0, "elements must not be zero-sized") };
        const { assert!(align_of::<T>() <= 4096, "elements can be aligned to a page at most") };
        let (rank, len) = (team.rank(), geometry.block(team.rank()).len());
        let bytes_at = |rank| geometry.block(rank).len() as u128 * size_of::<T>() as u128;
        let bytes = bytes_at(rank);
        let refuse = |reason| Error::TooLarge { rank, bytes, reason };
        if bytes > UNCHECKED_BYTES {
            let is_near = |&other: &usize| team.node(other).ok() == team.node(rank).ok();
            let total: u128 = (0..team.size()).filter(is_near).map(bytes_at).sum();
            let available = extend::available_memory().unwrap_or(isize::MAX as u128);
            if total > available {
                return Err(refuse(format!(
                    "its machine has {available} bytes available for {total}"
                )));
            }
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
