//! The library's objects, from opening to closing.

use std::{ffi::c_int, os::fd::RawFd, ptr};

use libfabric_sys::*;
use transport_core::{Error, Result};

use crate::{
    info::{Info, Traits},
    load::functions,
    registry::Registry,
    status::{TRY_AGAIN, check},
};

/// What an address vector that is filled on first use has room for before it grows.
const FIRST_ADDRESSES: usize = 256;

/// An enabled endpoint and all that it needs. Nothing may be used after [`close`](Self::close).
pub(crate) struct Library {
    pub(crate) ep: *mut fid_ep,
    pub(crate) cq: *mut fid_cq,
    /// The completion queue's wait object.
    pub(crate) descriptor: Option<RawFd>,
    fabric: *mut fid_fabric,
    av: *mut fid_av,
    pub(crate) registry: Registry,
    opened: Opened,
    closed: Option<Result<()>>,
    /// Some providers keep pointers into it.
    _info: Info,
}

/// Objects in the order of their opening.
#[derive(Default)]
struct Opened(Vec<*mut fid>);

impl Opened {
    fn add<T>(
        &mut self,
        call: &'static str,
        open: impl FnOnce(&mut *mut T) -> c_int,
    ) -> Result<*mut T> {
        let mut object = ptr::null_mut();
        check(call, open(&mut object))?;
        self.0.push(object.cast());
        Ok(object)
    }

    /// Closes the newest object. If that fails the older ones are leaked, for it may use them.
    fn close_last(&mut self) -> Result<()> {
        // SAFETY: every object starts with a `fid`, and is listed only while it is open.
        let code = self.0.pop().map_or(0, |object| unsafe { fi_close(object) });
        check("fi_close", code).inspect_err(|_| self.0.clear())
    }

    fn close_all(&mut self) -> Result<()> {
        (0..self.0.len()).try_for_each(|_| self.close_last())
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Err(error) = self.close_all() {
            tracing::debug!(%error, "leaking libfabric's objects");
        }
    }
}

impl Library {
    /// Opens an endpoint for `peers` ranks and at most `operations` at a time.
    pub(crate) fn open(
        info: Info,
        traits: Traits,
        peers: usize,
        operations: usize,
    ) -> Result<Self> {
        let (functions, entry, none) = (functions()?, info.as_ptr(), ptr::null_mut());
        let mut opened = Opened::default();
        // SAFETY: `entry` came from `fi_getinfo`, and each object is used only once it is open.
        unsafe {
            let count = if traits.serves_strangers { peers.min(FIRST_ADDRESSES) } else { peers };
            let mut addresses = fi_av_attr { count, ..Default::default() };
            addresses.type_ = (*(*entry).domain_attr).av_type;
            // Messages that nobody expects take entries too. The site sizes that queue, through
            // the provider's default.
            let size = if traits.modes.buffers_unexpected { 0 } else { operations };
            let mut completions =
                fi_cq_attr { size, format: FI_CQ_FORMAT_MSG, ..Default::default() };

            let attr = (*entry).fabric_attr;
            let fabric = opened.add("fi_fabric", |new| functions.fi_fabric(attr, new, none))?;
            let domain = opened.add("fi_domain", |new| fi_domain(fabric, entry, new, none))?;
            let av =
                opened.add("fi_av_open", |new| fi_av_open(domain, &mut addresses, new, none))?;
            let mut open_cq = |wait_obj| {
                completions.wait_obj = wait_obj;
                opened.add("fi_cq_open", |new| fi_cq_open(domain, &mut completions, new, none))
            };
            // Without a descriptor, sleeping ranks use a timer.
            let waitable = traits.wakes.then(|| open_cq(FI_WAIT_FD).ok()).flatten();
            let cq = waitable.map_or_else(|| open_cq(FI_WAIT_NONE), Ok)?;
            let descriptor = waitable.and_then(|cq| {
                let mut descriptor: RawFd = -1;
                let code = fi_control(cq.cast(), FI_GETWAIT as c_int, (&raw mut descriptor).cast());
                (code == 0).then_some(descriptor)
            });
            let ep = opened.add("fi_endpoint", |new| fi_endpoint(domain, entry, new, none))?;
            check("fi_ep_bind", fi_bind(ep.cast(), av.cast(), 0))?;
            check("fi_ep_bind", fi_bind(ep.cast(), cq.cast(), FI_SEND | FI_RECV))?;
            check("fi_enable", fi_control(ep.cast(), FI_ENABLE as c_int, none))?;
            let registry = Registry::new(domain, ep, traits.modes);
            Ok(Self { ep, cq, descriptor, fabric, av, registry, opened, closed: None, _info: info })
        }
    }

    /// Clears the [`descriptor`](Self::descriptor), which there must be, and says whether it is
    /// safe to sleep on.
    pub(crate) fn try_wait(&self) -> Result<bool> {
        // SAFETY: both are open, and the queue has a wait object.
        match unsafe { fi_trywait(self.fabric, [self.cq.cast()].as_mut_ptr(), 1) } {
            code if code as isize == TRY_AGAIN => Ok(false),
            code => check("fi_trywait", code).map(|()| true),
        }
    }

    /// The address at which peers reach this endpoint.
    pub(crate) fn name(&self) -> Result<Vec<u8>> {
        let mut name = vec![0_u8; 1024];
        let mut len = name.len();
        // SAFETY: the endpoint is open, and `name` has room for `len` bytes.
        check("fi_getname", unsafe { fi_getname(self.ep, name.as_mut_ptr().cast(), &mut len) })?;
        name.truncate(len);
        Ok(name)
    }

    /// Learns a peer's name. This makes no connection.
    pub(crate) fn insert(&mut self, name: &[u8]) -> Result<fi_addr_t> {
        // The provider reads as much as its format needs, or up to a NUL, whatever the peer sent.
        let mut padded = name.to_vec();
        padded.resize(name.len() + 1024, 0);
        let mut address = FI_ADDR_NOTAVAIL;
        // SAFETY: the table is open, and `padded` is longer than any name.
        let inserted = unsafe {
            fi_av_insert(self.av, padded.as_ptr().cast(), 1, &mut address, 0, ptr::null_mut())
        };
        check("fi_av_insert", inserted)?;
        if inserted == 0 || address == FI_ADDR_NOTAVAIL {
            return Err(Error::library("fi_av_insert", "a rank's address was refused"));
        }
        Ok(address)
    }

    /// Closes everything, dropping any operation that is still in flight. Later calls only repeat
    /// the outcome.
    pub(crate) fn close(&mut self) -> Result<()> {
        let close = || {
            // An endpoint cannot close while memory is bound to it. Otherwise it goes first,
            // because its posted buffers are registered.
            if self.registry.binds_to_endpoint() {
                self.registry.release_all()?;
            }
            self.opened.close_last()?;
            self.registry.release_all()?;
            self.opened.close_all()
        };
        self.closed.get_or_insert_with(close).clone()
    }
}
