//! Making, describing and ending regions.

use std::ffi::c_void;

use transport::{Key, Region, Result, bytemuck};

use crate::{
    arguments::{Out, Span, given},
    erased::Cells,
    request::{transport_request, waiting},
    status::{call, free, transport_status},
    team::{team_of, transport_team},
};

/// The length of a key to shared memory.
pub const TRANSPORT_KEY_BYTES: usize = 64;

/// Bytes on each rank of a team, which all of them can write and read.
pub struct transport_region {
    pub(crate) bytes: Region<u8>,
    pub(crate) cells: Option<Box<dyn Cells>>,
}

impl From<Region<u8>> for transport_region {
    fn from(bytes: Region<u8>) -> Self {
        Self { bytes, cells: None }
    }
}

#[inline]
pub(crate) fn bytes_of(handle: Option<&transport_region>) -> Result<&Region<u8>> {
    given(handle, "region").map(|handle| &handle.bytes)
}

/// Makes a region with `bytes` zeroed bytes on this rank, aligned to 64. Collective; sizes may differ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_region_create(
    team: Option<&transport_team>,
    bytes: usize,
    region: *mut *mut transport_region,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let (out, team) = (Out::handle(region, "region")?, team_of(team)?);
            ending.deliver(team, team.region_async(bytes), move |region| out.give(region.into()))
        })
    }
}

/// Makes a region of each rank's own memory. Collective; sizes may differ. The memory must stay valid
/// until transport_region_detach or transport_finalize has succeeded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_region_attach(
    team: Option<&transport_team>,
    start: *mut c_void,
    bytes: usize,
    region: *mut *mut transport_region,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules, and the caller's promise above.
    unsafe {
        waiting(request, |ending| {
            let (out, team) = (Out::handle(region, "region")?, team_of(team)?);
            let started = team.attach_raw_async(start.cast::<u8>(), bytes);
            ending.deliver(team, started, move |region| out.give(region.into()))
        })
    }
}

/// As transport_region_attach, but on this rank alone. Writes TRANSPORT_KEY_BYTES to `key`, for
/// other ranks to open. Everyone addresses the memory as rank 0, and needs the owner's progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_region_share(
    team: Option<&transport_team>,
    start: *mut c_void,
    bytes: usize,
    key: *mut c_void,
    region: *mut *mut transport_region,
) -> transport_status {
    // SAFETY: the header's rules, and the caller's promise as for attaching.
    call(|| unsafe {
        let out = Out::handle(region, "region")?;
        let key = Span::new(key, TRANSPORT_KEY_BYTES, "key")?;
        let region = team_of(team)?.share_raw(start.cast::<u8>(), bytes)?;
        let mut padded = [0; TRANSPORT_KEY_BYTES];
        padded[..size_of::<Key>()].copy_from_slice(bytemuck::bytes_of(&region.key()?));
        key.fill(&padded)?;
        out.give(region.into())
    })
}

/// Makes a handle to the memory that a rank has shared under `key`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_region_open(
    team: Option<&transport_team>,
    key: *const c_void,
    region: *mut *mut transport_region,
) -> transport_status {
    // SAFETY: the header's rules.
    call(|| unsafe {
        let (out, key) = (Out::handle(region, "region")?, Span::new(key, size_of::<Key>(), "key")?);
        out.give(team_of(team)?.open(bytemuck::pod_read_unaligned(key.as_ref()))?.into())
    })
}

/// Takes attached or shared memory back. Collective, unless it was shared. This must be the rank's
/// only handle to the region. It loses its atomics, and must still be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_region_detach(
    region: Option<&mut transport_region>,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| {
            let region = given(region, "region")?;
            region.cells = None;
            let started = region.bytes.detach_async();
            ending.complete(region.bytes.team(), started)
        })
    }
}

/// The start of this rank's part. Other ranks may write there at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_region_local(
    region: Option<&transport_region>,
    start: *mut *mut c_void,
) -> transport_status {
    // SAFETY: the header's rules.
    call(|| unsafe { Out::new(start, "start") }?.set(bytes_of(region)?.local_ptr().cast()))
}

/// How many bytes `rank` holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_region_size(
    region: Option<&transport_region>,
    rank: usize,
    bytes: *mut usize,
) -> transport_status {
    // SAFETY: the header's rules.
    call(|| unsafe { Out::new(bytes, "bytes") }?.set(bytes_of(region)?.len_at(rank)?))
}

/// Frees the handle. Once every rank has freed its last, the memory goes at the team's next region
/// creation or transport_reclaim, or at the end.
#[unsafe(no_mangle)]
pub extern "C" fn transport_region_free(region: Option<Box<transport_region>>) -> transport_status {
    free(region)
}

/// Releases the team's regions that every rank has freed. Collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn transport_reclaim(
    team: Option<&transport_team>,
    request: *mut *mut transport_request,
) -> transport_status {
    // SAFETY: the header's rules.
    unsafe {
        waiting(request, |ending| ending.complete(team_of(team)?, team_of(team)?.reclaim_async()))
    }
}
