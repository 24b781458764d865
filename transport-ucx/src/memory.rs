//! Memory that UCX has registered, and the keys to it.

use std::{
    ptr::{NonNull, null_mut},
    slice,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use transport_core::{
    Error, Result,
    bytemuck::{self, Pod, Zeroable},
    limits::Needs,
};
use ucx_sys::*;

use crate::{
    library::Library,
    status::{check, failure},
};

/// A registration. Dropping it without [`release`](Self::release) leaks it.
pub(crate) struct Memory {
    pub(crate) handle: ucp_mem_h,
    pub(crate) base: NonNull<u8>,
    pub(crate) bytes: usize,
    pub(crate) allocated: bool,
    /// Never used again in this process, unlike what UCX packs.
    serial: u64,
}

impl Memory {
    /// Memory that UCX chooses, which is shared memory where a transport can use that.
    pub(crate) fn allocate(library: &Library, bytes: usize) -> Result<Self> {
        // Once the node's System V segments are used up, it is a file that stays open.
        Needs { files: 4, shared: bytes, file_size: bytes, ..Needs::default() }.require()?;
        let handle = map(library, null_mut(), bytes, UCP_MEM_MAP_ALLOCATE)?;
        let mut memory = Self {
            handle,
            base: NonNull::dangling(),
            bytes,
            allocated: true,
            serial: next_serial(),
        };
        let field_mask = UCP_MEM_ATTR_FIELD_ADDRESS.into();
        let mut attr = ucp_mem_attr_t { field_mask, ..Default::default() };
        // SAFETY: the handle is live.
        let status = unsafe { library.ucp.ucp_mem_query(handle, &mut attr) };
        check(library.ucp, "ucp_mem_query", status)?;
        let base = NonNull::new(attr.address.cast());
        memory.base = base.ok_or_else(|| Error::library("ucp_mem_query", "it gave no address"))?;
        Ok(memory)
    }

    /// Keeps the caller's pointer as the base, because UCX may round the registration down.
    ///
    /// # Safety
    ///
    /// The memory must stay valid until it is released.
    pub(crate) unsafe fn attach(
        library: &Library,
        base: NonNull<u8>,
        bytes: usize,
    ) -> Result<Self> {
        Ok(Self {
            handle: map(library, base.as_ptr(), bytes, 0)?,
            base,
            bytes,
            allocated: false,
            serial: next_serial(),
        })
    }

    /// What [`Key::decode`] reads, for a region of `rank` that starts at `base` in this memory.
    pub(crate) fn key(&self, library: &Library, rank: usize, base: NonNull<u8>) -> Result<Vec<u8>> {
        let (ucp, mut packed, mut len) = (library.ucp, null_mut(), 0);
        let shared = if self.allocated { self.bytes as u64 } else { 0 };
        let (rank, base) = (rank as u64, base.addr().get() as u64);
        let header = KeyHeader { rank, base, serial: self.serial, shared };
        let mut key = bytemuck::bytes_of(&header).to_vec();
        // SAFETY: the handles are live, and success leaves `len` bytes at `packed`, to release.
        unsafe {
            let status =
                ucp.ucp_rkey_pack(library.context.handle, self.handle, &mut packed, &mut len);
            check(ucp, "ucp_rkey_pack", status)?;
            key.extend(slice::from_raw_parts(packed.cast::<u8>(), len));
            ucp.ucp_rkey_buffer_release(packed);
        }
        Ok(key)
    }

    pub(crate) fn release(self, library: &Library) -> Result<()> {
        // SAFETY: the handle is live, and this consumes it.
        let status = unsafe { library.ucp.ucp_mem_unmap(library.context.handle, self.handle) };
        check(library.ucp, "ucp_mem_unmap", status)
    }
}

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

fn map(library: &Library, address: *mut u8, length: usize, flags: u32) -> Result<ucp_mem_h> {
    let fields = UCP_MEM_MAP_PARAM_FIELD_ADDRESS
        | UCP_MEM_MAP_PARAM_FIELD_LENGTH
        | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    let params = ucp_mem_map_params_t {
        field_mask: fields.into(),
        address: address.cast(),
        length,
        flags,
        ..Default::default()
    };
    let mut handle = null_mut();
    // SAFETY: the context is live, and the address is null or vouched for by `attach`'s caller.
    let status = unsafe { library.ucp.ucp_mem_map(library.context.handle, &params, &mut handle) };
    check(library.ucp, "ucp_mem_map", status).map(|()| handle)
}

/// What precedes the key that UCX has packed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "bytemuck")]
#[repr(C)]
pub(crate) struct KeyHeader {
    rank: u64,
    /// The address of the region in its owner's process.
    pub(crate) base: u64,
    /// Regions in the same memory have the same.
    pub(crate) serial: u64,
    /// How many bytes a rank on the same node maps by unpacking the key.
    pub(crate) shared: u64,
}

/// The way to one rank's part of a region.
pub(crate) struct Key {
    pub(crate) rank: usize,
    pub(crate) header: KeyHeader,
    pub(crate) packed: Box<[u8]>,
}

impl Key {
    /// # Safety
    ///
    /// `bytes` must come from [`Memory::key`] on `member`: UCX does not check what it unpacks.
    pub(crate) unsafe fn decode(member: usize, bytes: &[u8]) -> Result<Self> {
        let Some((header, packed @ [_, ..])) = bytes.split_at_checked(size_of::<KeyHeader>())
        else {
            return Err(Error::Protocol(format!("rank {member} sent a malformed memory key")));
        };
        let header: KeyHeader = bytemuck::pod_read_unaligned(header);
        Ok(Self { rank: header.rank as usize, header, packed: packed.into() })
    }

    /// The memory in this process, if UCX can map it. It stays for as long as `unpacked` does.
    ///
    /// # Safety
    ///
    /// `unpacked` must be live, and be this key's.
    pub(crate) unsafe fn map(
        &self,
        library: &Library,
        unpacked: ucp_rkey_h,
    ) -> Result<Option<NonNull<u8>>> {
        let mut address = null_mut();
        // SAFETY: the caller's promise.
        match unsafe { library.ucp.ucp_rkey_ptr(unpacked, self.header.base, &mut address) } {
            UCS_OK => Ok(NonNull::new(address.cast())),
            UCS_ERR_UNREACHABLE | UCS_ERR_UNSUPPORTED => Ok(None),
            status => Err(failure(library.ucp, "ucp_rkey_ptr", self.rank, status)),
        }
    }
}
