//! Asking the library what it offers.

use std::{
    ffi::{CString, c_int},
    net::IpAddr,
    ptr::{self, NonNull},
};

use libfabric_sys::*;
use transport_core::{Error, Result, rdma};

use crate::{
    buffers::BUFFER,
    load::{functions, text},
    modes::Modes,
    options::Options,
    select::{Addressing, Interface},
    status::check,
};

/// A list of `fi_info` that we must free.
pub(crate) struct Info(NonNull<fi_info>, &'static Functions);

// SAFETY: the list is plain memory, of which this is the only owner.
unsafe impl Send for Info {}

impl Info {
    /// # Safety
    ///
    /// `original` must be valid, or null for an empty entry.
    unsafe fn copy(original: *const fi_info) -> Result<Self> {
        let functions = functions()?;
        // SAFETY: by the contract.
        let copy = NonNull::new(unsafe { functions.fi_dupinfo(original) });
        Ok(Self(copy.ok_or_else(|| Error::library("fi_dupinfo", "out of memory"))?, functions))
    }

    pub(crate) fn as_ptr(&self) -> *mut fi_info {
        self.0.as_ptr()
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the library allocated the list, and we own it.
        unsafe { self.1.fi_freeinfo(self.as_ptr()) }
    }
}

/// One way to open an endpoint.
pub(crate) struct Offer {
    pub(crate) info: Info,
    pub(crate) interface: Interface,
    pub(crate) traits: Traits,
}

impl Offer {
    pub(crate) fn try_clone(&self) -> Result<Self> {
        // SAFETY: we own the entry.
        let info = unsafe { Info::copy(self.info.as_ptr()) }?;
        Ok(Self { info, interface: self.interface.clone(), traits: self.traits })
    }
}

impl AsRef<Interface> for Offer {
    fn as_ref(&self) -> &Interface {
        &self.interface
    }
}

/// The sizes and habits of an endpoint.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Traits {
    pub(crate) modes: Modes,
    pub(crate) max_inject: usize,
    pub(crate) max_transfer: usize,
    pub(crate) transmit_queue: usize,
    pub(crate) receive_queue: usize,
    pub(crate) auto_progress: bool,
    /// The completion queue's descriptor shows all traffic that needs progress.
    pub(crate) wakes: bool,
    pub(crate) text_addresses: bool,
    /// It serves an initiator that is not in the target's address vector.
    pub(crate) serves_strangers: bool,
    /// Whether to use `FI_FENCE`.
    pub(crate) fence: bool,
}

pub(crate) fn library_version() -> Result<u32> {
    // SAFETY: it has no precondition.
    Ok(unsafe { functions()?.fi_version() })
}

/// The library's name and version.
pub(crate) fn library_name() -> Result<String> {
    let version = library_version()?;
    Ok(format!("libfabric {}.{}", version >> 16, version & 0xffff))
}

/// What `provider`, or any, offers us, in the library's order. Offers with atomics come first.
pub(crate) fn offers(provider: Option<&str>, options: &Options) -> Result<Vec<Offer>> {
    let mut offers = Vec::new();
    if options.wants_atomics() {
        offers = query_with_fence(provider, options, FI_ATOMIC)?;
    }
    offers.extend(query_with_fence(provider, options, 0)?);
    offers.retain(|Offer { interface, traits, .. }| {
        // `ofi_rxd` crashes in 1.17, and invents completions in 2.6. `efa-direct` limits a message
        // to one packet, and the plain `efa` fabric is offered beside it.
        let unfit = interface.provider.ends_with("ofi_rxd") || interface.fabric == "efa-direct";
        !unfit && traits.max_transfer >= BUFFER
    });
    Ok(offers)
}

/// Puts `cxi`'s offers with a fence before its plain ones, since it has a fence only if asked.
///
/// `sockets` has `FI_FENCE` too, but deadlocks when two ranks fence towards each other. The ordering
/// bits are no substitute, since they order data only at the same address.
fn query_with_fence(provider: Option<&str>, options: &Options, caps: u64) -> Result<Vec<Offer>> {
    let is_cxi = |offer: &Offer| offer.interface.core() == "cxi";
    let mut offers = query(provider, options, caps)?;
    let library = library_version()?;
    // Before 2.1, asking takes PCIe's relaxed ordering away from every put.
    if let Some(first) = offers.iter().position(is_cxi).filter(|_| library >= version(2, 1)) {
        let mut fenced = query(provider, options, caps | FI_FENCE)?;
        fenced.retain(is_cxi);
        fenced.iter_mut().for_each(|offer| offer.traits.fence = true);
        offers.splice(first..first, fenced);
    }
    Ok(offers)
}

fn query(provider: Option<&str>, options: &Options, caps: u64) -> Result<Vec<Offer>> {
    let functions = functions()?;
    let (hints, atomics) = (hints(provider, options, caps)?, caps & FI_ATOMIC != 0);
    let mut first = ptr::null_mut();
    // SAFETY: the hints are complete, and no address is given.
    let code = unsafe {
        // From interface 1.18, `efa` uses the adapter's RDMA by default.
        let version = functions.fi_version().min(version(1, 18));
        functions.fi_getinfo(version, ptr::null(), ptr::null(), 0, hints.as_ptr(), &mut first)
    };
    if code != -libc::ENODATA {
        check("fi_getinfo", code)?;
    }
    let _list = NonNull::new(first).map(|first| Info(first, functions));
    // SAFETY: the entries live as long as `_list`.
    let next = |entry: &NonNull<fi_info>| NonNull::new(unsafe { entry.as_ref() }.next);
    // SAFETY: as above.
    let offer =
        |entry: NonNull<_>| Ok(read(unsafe { Info::copy(entry.as_ptr()) }?, options, atomics));
    std::iter::successors(NonNull::new(first), next).map(offer).collect()
}

fn hints(provider: Option<&str>, options: &Options, caps: u64) -> Result<Info> {
    let name = provider.map(CString::new).transpose();
    let name = name.map_err(|_| Error::Invalid("a provider's name cannot hold a NUL".into()))?;
    // SAFETY: an empty entry has all its attributes allocated. It will `free` the name.
    unsafe {
        let owner = Info::copy(ptr::null())?;
        let hints = &mut *owner.as_ptr();
        hints.caps = FI_MSG | FI_RMA | caps;
        hints.mode = FI_CONTEXT | FI_CONTEXT2;
        (*hints.ep_attr).type_ = FI_EP_RDM;
        (*hints.tx_attr).op_flags = FI_DELIVERY_COMPLETE;
        let domain = &mut *hints.domain_attr;
        domain.mr_mode = Modes::hint(options.forced) as c_int;
        domain.resource_mgmt = FI_RM_ENABLED;
        (domain.threading, domain.data_progress) = match options.auto_progress {
            true => (FI_THREAD_SAFE, FI_PROGRESS_AUTO),
            false => (FI_THREAD_DOMAIN, FI_PROGRESS_MANUAL),
        };
        if let Some(name) = name {
            (*hints.fabric_attr).prov_name = libc::strdup(name.as_ptr());
        }
        Ok(owner)
    }
}

fn read(info: Info, options: &Options, atomics: bool) -> Offer {
    // SAFETY: an entry from `fi_getinfo` has all its attributes; only the adapter's may be null.
    unsafe {
        let entry = &*info.as_ptr();
        let (domain, fabric) = (&*entry.domain_attr, &*entry.fabric_attr);
        let link = entry.nic.as_ref().and_then(|nic| nic.link_attr.as_ref());
        let interface = Interface {
            provider: text(fabric.prov_name),
            fabric: text(fabric.name),
            device: text(domain.name),
            atomics,
            addressing: match entry.addr_format {
                FI_SOCKADDR_IN6 => Addressing::Ipv6,
                FI_SOCKADDR_IB => Addressing::Gid,
                _ => Addressing::Usual,
            },
            subnet: source_address(entry).and_then(rdma::subnet),
            down: link.is_some_and(|link| link.state == FI_LINK_DOWN),
        };
        let traits = Traits {
            modes: Modes::new(
                interface.core(),
                domain.mr_mode as u64,
                domain.mr_key_size,
                options.forced,
            ),
            max_inject: (*entry.tx_attr).inject_size,
            // Providers claim no limit, but hand lengths to system calls that stop short of 2 GiB.
            max_transfer: (*entry.ep_attr).max_msg_size.min(1 << 30),
            transmit_queue: (*entry.tx_attr).size,
            receive_queue: (*entry.rx_attr).size,
            auto_progress: domain.data_progress == FI_PROGRESS_AUTO,
            // Others may give one that only their own progress signals, or start a thread for it.
            wakes: options.sleeps
                && matches!(interface.core(), "tcp" | "net" | "sockets" | "verbs"),
            text_addresses: entry.addr_format == FI_ADDR_STR,
            serves_strangers: interface.provider.ends_with("ofi_rxm")
                || matches!(interface.core(), "tcp" | "net" | "sockets" | "cxi"),
            fence: false,
        };
        Offer { info, interface, traits }
    }
}

/// # Safety
///
/// `entry` must come from `fi_getinfo`.
unsafe fn source_address(entry: &fi_info) -> Option<IpAddr> {
    let (address, len) = (NonNull::new(entry.src_addr)?, entry.src_addrlen);
    // SAFETY: the address has the entry's format and length.
    unsafe {
        match entry.addr_format {
            FI_SOCKADDR_IN if len >= size_of::<libc::sockaddr_in>() => {
                let own = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(own.sin_addr.s_addr.to_ne_bytes().into())
            }
            FI_SOCKADDR_IN6 if len >= size_of::<libc::sockaddr_in6>() => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}
