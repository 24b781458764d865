//! Puts and gets.

use std::ffi::c_void;

use transport::{Result, Stride};

use crate::{
    arguments::{Span, read_struct},
    region::{bytes_of, transport_region},
    request::{transport_request, waiting},
    status::transport_status,
};

/// The shape of a strided transfer: one block for each combination of steps through the levels.
#[repr(C)]
pub struct transport_strides {
    /// The sizeof this struct.
    pub size: usize,
    /// The bytes of one block.
    pub block: usize,
    /// The length of each array below. The innermost level comes first.
    pub levels: usize,
    /// How many steps each level takes.
    pub counts: *const usize,
    /// The bytes of each level's step in the caller's buffer.
    pub local: *const usize,
    /// The bytes of each level's step in the region.
    pub remote: *const usize,
}

unsafe fn levels(strides: *const transport_strides) -> Result<Vec<Stride>> {
    // SAFETY: the header's rules.
    unsafe {
        let transport_strides { block, levels, counts, local, remote, .. } =
            read_struct(strides, "strides")?;
        let array = |start, name| Span::<usize>::new(start, levels, name);
        let arrays = [array(counts, "counts")?, array(local, "local")?, array(remote, "remote")?];
        let [counts, local, remote] = arrays.each_ref().map(Span::as_ref);
        let outer = (0..levels).map(|i| Stride::new(counts[i], local[i], remote[i]));
        Ok([Stride::new(block, 1, 1)].into_iter().chain(outer).collect())
    }
}

/// Writes `bytes` bytes to `rank` at `offset`. It ends once `data` is reusable; a flush or a
/// barrier makes it visible.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_put(
    region: Option<&transport_region>,
    rank: usize,
    offset: usize,
    data: *const c_void,
    bytes: usize,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let (region, data) = (bytes_of(region)?, Span::new(data, bytes, "data")?);
            match ending.blocks() {
                true => region.put(rank, offset, data.as_ref()),
                false => ending.complete(region.team(), region.put_async(rank, offset, data)),
            }
        })
    }
}

/// Reads `bytes` bytes from `rank` at `offset`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_get(
    region: Option<&transport_region>,
    rank: usize,
    offset: usize,
    data: *mut c_void,
    bytes: usize,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let (region, mut data) = (bytes_of(region)?, Span::new(data, bytes, "data")?);
            match ending.blocks() {
                true => region.get(rank, offset, data.as_mut()),
                false => ending.complete(region.team(), region.get_async(rank, offset, data)),
            }
        })
    }
}

/// Writes the blocks that `strides` picks from the `bytes` at `data`, starting at `offset`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_put_strided(
    region: Option<&transport_region>,
    rank: usize,
    offset: usize,
    strides: *const transport_strides,
    data: *const c_void,
    bytes: usize,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let (region, data) = (bytes_of(region)?, Span::new(data, bytes, "data")?);
            let levels = levels(strides)?;
            if ending.blocks() {
                return region.put_strided(rank, offset, &levels, data.as_ref());
            }
            let started = region.put_strided_async(rank, offset, &levels, data);
            ending.complete(region.team(), started)
        })
    }
}

/// Reads the blocks that transport_put_strided would write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_get_strided(
    region: Option<&transport_region>,
    rank: usize,
    offset: usize,
    strides: *const transport_strides,
    data: *mut c_void,
    bytes: usize,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let (region, mut data) = (bytes_of(region)?, Span::new(data, bytes, "data")?);
            let levels = levels(strides)?;
            if ending.blocks() {
                return region.get_strided(rank, offset, &levels, data.as_mut());
            }
            let started = region.get_strided_async(rank, offset, &levels, data);
            ending.complete(region.team(), started)
        })
    }
}
