//! Memory registration, in every mode.

use std::{
    collections::HashSet,
    ffi::{c_int, c_void},
    ptr,
    rc::Rc,
};

use libfabric_sys::*;
use transport_core::{
    Error, Result,
    rdma::{PinBudget, Registrations, is_writable},
};

use crate::{modes::Modes, queues, status::check};

/// The `verbs` provider's own flag for passing over its cache, which `ofi_rxm` hands down.
///
/// The cache gives every range within a cached one the same key, even if that one was registered
/// long ago for other data. `ofi_rxm` files registrations by key: it refuses the second, and then
/// forgets the first, whose atomics fail from then on. So a region must have a key of its own.
const VERBS_UNCACHED: u64 = 1 << 60;

/// The registrations of one open domain.
pub(crate) struct Registry {
    domain: *mut fid_domain,
    ep: *mut fid_ep,
    modes: Modes,
    last_key: u64,
    live: HashSet<*mut fid_mr>,
    regions: Registrations<Rc<Registration>>,
    budget: PinBudget,
}

/// Registered memory. It stays so until its last user releases it, or the library closes.
pub(crate) struct Registration {
    mr: *mut fid_mr,
    /// For local operations.
    pub(crate) desc: *mut c_void,
    /// For peers.
    pub(crate) key: u64,
    /// The address by which peers name the first byte.
    pub(crate) base: u64,
}

impl Registry {
    /// # Safety
    ///
    /// Both objects must be open whenever memory is registered.
    pub(crate) unsafe fn new(domain: *mut fid_domain, ep: *mut fid_ep, modes: Modes) -> Self {
        let ((live, regions), budget) = (Default::default(), PinBudget::new(queues::GROWTH));
        Self { domain, ep, modes, last_key: 0, live, regions, budget }
    }

    pub(crate) fn binds_to_endpoint(&self) -> bool {
        self.modes.has(FI_MR_ENDPOINT)
    }

    /// Whether the buffers of our own operations must be registered.
    #[inline]
    pub(crate) fn needs_local(&self) -> bool {
        self.modes.has(FI_MR_LOCAL)
    }

    /// Registers our bounce buffers until the library closes, and gives their descriptor.
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register).
    pub(crate) unsafe fn buffers(&mut self, start: *mut u8, len: usize) -> Result<*mut c_void> {
        if !self.needs_local() {
            return Ok(ptr::null_mut());
        }
        let access = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
        // SAFETY: by the contract.
        Ok(unsafe { self.register(start, len, access, self.uncached()) }?.desc)
    }

    /// Registers a region, for peers and for our own transfers.
    ///
    /// # Safety
    ///
    /// The memory must be valid until [`withdraw`](Self::withdraw).
    pub(crate) unsafe fn region(&mut self, start: *mut u8, len: usize) -> Result<Rc<Registration>> {
        if self.modes.verbs && !self.take(len) {
            return Err(self.budget.refusal(len));
        }
        let access = FI_REMOTE_READ | FI_REMOTE_WRITE | FI_READ | FI_WRITE;
        // SAFETY: by the contract.
        let registration = Rc::new(unsafe { self.register(start, len, access, self.uncached()) }?);
        self.regions.insert(start, len, registration.clone());
        Ok(registration)
    }

    /// Undoes [`region`](Self::region).
    pub(crate) fn withdraw(
        &mut self,
        start: *mut u8,
        len: usize,
        own: Rc<Registration>,
    ) -> Result<()> {
        // Another region's, if two are on the very same memory.
        let listed = self.regions.remove(start, len);
        listed.into_iter().chain([own]).try_for_each(|registration| self.release(registration))
    }

    /// A registration for one transfer from or to the caller's buffer, if that can be had.
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register).
    pub(crate) unsafe fn lend(
        &mut self,
        start: *mut u8,
        len: usize,
        access: u64,
    ) -> Option<Rc<Registration>> {
        if let Some(region) = self.regions.containing(start, len) {
            return Some(region.clone());
        }
        // A failure would first make the provider empty its cache.
        if self.modes.verbs && !((access == FI_READ || is_writable(start)) && self.take(len)) {
            return None;
        }
        // SAFETY: by the contract.
        let registered = unsafe {
            self.register(start, len, access, 0).or_else(|error| match self.uncached() {
                0 => Err(error),
                // Another transfer may hold the same key.
                flags => self.register(start, len, access, flags),
            })
        };
        registered
            .inspect_err(|error| tracing::debug!(%error, len, "registration failed"))
            .ok()
            .map(Rc::new)
    }

    /// Takes room to pin `len` bytes, if need be from the idle entries of the provider's cache.
    fn take(&mut self, len: usize) -> bool {
        static READ_ONLY: u8 = 1;
        self.budget.take(len) || {
            // Only a registration that fails makes the provider empty its cache.
            // SAFETY: the byte lives for good, and is only a source.
            let unexpected =
                unsafe { self.register((&raw const READ_ONLY).cast_mut(), 1, FI_WRITE, 0) };
            unexpected.map_or(Ok(()), |registration| self.close(registration.mr)).is_ok()
                && self.budget.take(len)
        }
    }

    fn uncached(&self) -> u64 {
        if self.modes.verbs { VERBS_UNCACHED } else { 0 }
    }

    /// # Safety
    ///
    /// The memory must allow `access` for as long as it is registered.
    unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: u64,
        flags: u64,
    ) -> Result<Registration> {
        let (mut mr, none) = (ptr::null_mut(), ptr::null_mut());
        let mut code = 0;
        // Short keys wrap around, and at worst every live one is met before a free one.
        for _ in 0..=self.live.len() {
            self.last_key = self.last_key % self.modes.max_key() + 1;
            // SAFETY: the domain is open, and the caller vouches for the memory.
            code = unsafe {
                fi_mr_reg(
                    self.domain,
                    start.cast(),
                    len,
                    access,
                    0,
                    self.last_key,
                    flags,
                    &mut mr,
                    none,
                )
            };
            if code != -(FI_ENOKEY as c_int) || self.modes.has(FI_MR_PROV_KEY) {
                break;
            }
        }
        check("fi_mr_reg", code)?;
        self.live.insert(mr);

        let base = if self.modes.has(FI_MR_VIRT_ADDR) { start.addr() as u64 } else { 0 };
        // SAFETY: `mr` has just been opened.
        match unsafe { self.enable(mr, access) } {
            Ok((desc, key)) => Ok(Registration { mr, desc, key, base }),
            Err(error) => self.close(mr).and(Err(error)),
        }
    }

    /// Gives the descriptor and the key, which under `FI_MR_ENDPOINT` exist only once the memory
    /// is bound and enabled.
    unsafe fn enable(&self, mr: *mut fid_mr, access: u64) -> Result<(*mut c_void, u64)> {
        let lacking =
            |code: c_int| self.modes.forced && matches!(-code, libc::ENOSYS | libc::EINVAL);
        let allow = |code| if lacking(code) { 0 } else { code };
        // SAFETY: the registration and the endpoint are open.
        let (desc, key) = unsafe {
            if self.binds_to_endpoint() {
                check("fi_mr_bind", allow(fi_bind(mr.cast(), self.ep.cast(), 0)))?;
                let enabled = fi_control(mr.cast(), FI_ENABLE as c_int, ptr::null_mut());
                check("fi_mr_enable", allow(enabled))?;
            }
            ((*mr).mem_desc, (*mr).key)
        };
        if key == FI_KEY_NOTAVAIL && access & FI_REMOTE_WRITE != 0 {
            return Err(Error::library("fi_mr_key", "the provider gave no key"));
        }
        Ok((desc, key))
    }

    pub(crate) fn release(&mut self, registration: Rc<Registration>) -> Result<()> {
        Rc::into_inner(registration).map_or(Ok(()), |last| self.close(last.mr))
    }

    pub(crate) fn release_all(&mut self) -> Result<()> {
        self.live.clone().into_iter().try_for_each(|mr| self.close(mr))
    }

    fn close(&mut self, mr: *mut fid_mr) -> Result<()> {
        // SAFETY: a registration is listed only while it is open.
        check("fi_close", if self.live.remove(&mr) { unsafe { fi_close(mr.cast()) } } else { 0 })
    }
}
