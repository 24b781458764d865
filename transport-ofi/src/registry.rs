//! Memory registration, in every mode.

use std::{
    collections::HashSet,
    ffi::{c_int, c_void},
    ptr,
};

use libfabric_sys::*;
use transport_core::{Error, Result};

use crate::{modes::Modes, status::check};

/// The registrations of one open domain.
pub(crate) struct Registry {
    domain: *mut fid_domain,
    ep: *mut fid_ep,
    modes: Modes,
    last_key: u64,
    live: HashSet<*mut fid_mr>,
}

/// Registered memory. It stays so until it is released, or the library closes.
pub(crate) struct Registration {
    mr: *mut fid_mr,
    /// For local operations.
    pub(crate) desc: *mut c_void,
    /// For peers.
    pub(crate) key: u64,
    /// The address by which peers name the first byte.
    pub(crate) base: u64,
}

// SAFETY: its pointers are only ever used under the endpoint's lock.
unsafe impl Send for Registration {}

impl Registry {
    /// # Safety
    ///
    /// Both objects must be open whenever memory is registered.
    pub(crate) unsafe fn new(domain: *mut fid_domain, ep: *mut fid_ep, modes: Modes) -> Self {
        Self { domain, ep, modes, last_key: 0, live: HashSet::new() }
    }

    pub(crate) fn binds_to_endpoint(&self) -> bool {
        self.modes.has(FI_MR_ENDPOINT)
    }

    /// Registers a buffer of our own operations, if the provider needs that.
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register).
    #[inline]
    pub(crate) unsafe fn local(
        &mut self,
        start: *mut u8,
        len: usize,
        access: u64,
    ) -> Result<Option<Registration>> {
        // SAFETY: by the contract.
        self.modes
            .has(FI_MR_LOCAL)
            .then(|| unsafe { self.register(start, len, access) })
            .transpose()
    }

    /// # Safety
    ///
    /// The memory must allow `access` for as long as it is registered.
    pub(crate) unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: u64,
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
                    0,
                    &mut mr,
                    none,
                )
            };
            if code != -(FI_ENOKEY as c_int) {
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

    pub(crate) fn release(&mut self, registration: Registration) -> Result<()> {
        self.close(registration.mr)
    }

    pub(crate) fn release_all(&mut self) -> Result<()> {
        self.live.clone().into_iter().try_for_each(|mr| self.close(mr))
    }

    fn close(&mut self, mr: *mut fid_mr) -> Result<()> {
        // SAFETY: a registration is listed only while it is open.
        check("fi_close", if self.live.remove(&mr) { unsafe { fi_close(mr.cast()) } } else { 0 })
    }
}
