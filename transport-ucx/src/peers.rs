//! Endpoints and unpacked keys, each made on first use.

use std::{
    cell::Cell,
    collections::{BTreeMap, btree_map::Entry},
    ffi::c_void,
    ptr::null_mut,
    rc::Rc,
    sync::Arc,
};

use transport_core::{
    Error, Result,
    backend::{Directory, Startup},
    limits::Needs,
    rdma::RankMap,
};
use ucx_sys::*;

use crate::{address::WorkerAddress, library::Library, memory::Key, status};

#[derive(Default)]
pub(crate) struct Peers {
    /// Shared by all workers, once the ranks have met.
    ranks: Option<Arc<Ranks>>,
    used: RankMap<Peer>,
    /// The first endpoint that UCX gave up on, and why. Its callback writes here.
    broken: Rc<Cell<Option<(ucp_ep_h, ucs_status_t)>>>,
}

/// How an endpoint is closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closing {
    /// After its operations have ended.
    Flush,
    /// At once, cancelling them. UCX allows that only for a watched peer, whose own end then fails.
    Force,
}

struct Ranks {
    startup: Startup,
    addresses: Directory,
    /// Whether UCX reports a peer's failure. Both ends must agree.
    watched: bool,
}

#[derive(Default)]
struct Peer {
    /// Null once it is closed.
    endpoint: ucp_ep_h,
    /// The endpoint's unpacked keys by their memory's serial, with how many regions use each.
    keys: BTreeMap<u64, (ucp_rkey_h, usize)>,
}

impl Peer {
    #[cold]
    fn unpack(&mut self, library: &Library, key: &Key, local: bool) -> Result<ucp_rkey_h> {
        let (unpacked, users) = match self.keys.entry(key.header.serial) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                if local && key.header.shared > 0 {
                    // UCX 1.13 crashes if it cannot map the memory.
                    Needs { files: 2, shared: key.header.shared as usize, ..Needs::default() }
                        .require()?;
                }
                let (ucp, packed, mut unpacked) = (library.ucp, key.packed.as_ptr(), null_mut());
                // SAFETY: the endpoint is live, and leads to the rank that packed the key.
                match unsafe { ucp.ucp_ep_rkey_unpack(self.endpoint, packed.cast(), &mut unpacked) }
                {
                    UCS_OK => new.insert((unpacked, 0)),
                    status => {
                        return Err(status::failure(ucp, "ucp_ep_rkey_unpack", key.rank, status));
                    }
                }
            }
        };
        *users += 1;
        Ok(*unpacked)
    }
}

impl Peers {
    pub(crate) fn introduce(&mut self, startup: &Startup, addresses: Directory, watched: bool) {
        self.ranks = Some(Arc::new(Ranks { startup: startup.clone(), addresses, watched }));
    }

    /// The same ranks, for another worker.
    pub(crate) fn unconnected(&self) -> Self {
        Self { ranks: self.ranks.clone(), ..Self::default() }
    }

    pub(crate) fn is_local(&self, rank: usize) -> bool {
        self.ranks.as_ref().is_some_and(|ranks| ranks.startup.is_local(rank))
    }

    pub(crate) fn address(&self, rank: usize) -> Result<WorkerAddress> {
        let unknown = || Error::Invalid(format!("rank {rank} has not given its address yet"));
        WorkerAddress::decode(&self.ranks.as_ref().ok_or_else(unknown)?.addresses.get(rank)?)
    }

    #[inline]
    pub(crate) fn endpoint(&mut self, library: &Library, rank: usize) -> Result<ucp_ep_h> {
        let endpoint = self.used.get(&rank).map_or(null_mut(), |peer| peer.endpoint);
        if endpoint.is_null() { self.connect(library, rank) } else { Ok(endpoint) }
    }

    #[cold]
    fn connect(&mut self, library: &Library, rank: usize) -> Result<ucp_ep_h> {
        let worker = self.address(rank)?;
        let address = if self.is_local(rank) { worker.address } else { worker.network_address };
        let mut params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS.into(),
            address: address.as_ptr().cast(),
            ..Default::default()
        };
        if self.is_watched(rank) {
            params.field_mask |=
                u64::from(UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER);
            params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
            let arg = Rc::as_ptr(&self.broken).cast_mut().cast();
            params.err_handler = ucp_err_handler_t { cb: Some(on_failure), arg };
        }
        let mut endpoint = null_mut();
        // SAFETY: the address is that of a worker of this job.
        match unsafe { library.ucp.ucp_ep_create(library.worker, &params, &mut endpoint) } {
            UCS_OK => self.used.entry(rank).or_default().endpoint = endpoint,
            status => return Err(status::failure(library.ucp, "ucp_ep_create", rank, status)),
        }
        Ok(endpoint)
    }

    /// Unpacks `key` for the endpoint to its rank, until [`forget`](Self::forget).
    pub(crate) fn unpack(&mut self, library: &Library, key: &Key) -> Result<ucp_rkey_h> {
        self.endpoint(library, key.rank)?;
        let local = self.is_local(key.rank);
        self.used.entry(key.rank).or_default().unpack(library, key, local)
    }

    /// Undoes [`unpack`](Self::unpack).
    ///
    /// # Safety
    ///
    /// No operation in flight may use the key if this is its last user, and its mapping must not be used again.
    pub(crate) unsafe fn forget(&mut self, library: &Library, key: &Key) {
        if let Some(peer) = self.used.get_mut(&key.rank)
            && let Entry::Occupied(mut known) = peer.keys.entry(key.header.serial)
        {
            known.get_mut().1 -= 1;
            if known.get().1 == 0 {
                // SAFETY: the caller's promise, for the last region that had the key.
                unsafe { library.ucp.ucp_rkey_destroy(known.remove().0) };
            }
        }
    }

    /// The first peer that UCX has given up on.
    #[inline]
    pub(crate) fn check(&self, library: &Library) -> Result<()> {
        let Some((endpoint, status)) = self.broken.get() else { return Ok(()) };
        let rank = self.used.iter().find(|(_, peer)| peer.endpoint == endpoint);
        rank.map_or(Ok(()), |(&rank, _)| Err(status::lost(library.ucp, rank, status)))
    }

    /// The ranks whose endpoints can be closed, which keys must not outlive.
    pub(crate) fn without_keys(&self) -> Vec<usize> {
        self.used.iter().filter(|(_, peer)| peer.keys.is_empty()).map(|(&rank, _)| rank).collect()
    }

    /// Whether `key` is the last region's that keeps its unpacked form alive.
    pub(crate) fn is_last_user(&self, key: &Key) -> bool {
        let known = self.used.get(&key.rank).and_then(|peer| peer.keys.get(&key.header.serial));
        known.is_some_and(|&(_, users)| users == 1)
    }

    pub(crate) fn is_watched(&self, rank: usize) -> bool {
        // UCX's transport from a rank to itself has no error handling.
        self.ranks.as_ref().is_some_and(|ranks| ranks.watched && rank != ranks.startup.rank)
    }

    /// Starts to close the endpoint to `rank`, and gives what UCX returned.
    pub(crate) fn close(
        &mut self,
        library: &Library,
        rank: usize,
        how: Closing,
    ) -> ucs_status_ptr_t {
        let Some(peer) = self.used.get_mut(&rank) else { return null_mut() };
        let endpoint = std::mem::replace(&mut peer.endpoint, null_mut());
        if endpoint.is_null() {
            return null_mut();
        }
        let param = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS,
            flags: if how == Closing::Force { UCP_EP_CLOSE_FLAG_FORCE } else { 0 },
            ..Default::default()
        };
        // SAFETY: the endpoint was live, and we have forgotten it.
        unsafe { library.ucp.ucp_ep_close_nbx(endpoint, &param) }
    }
}

unsafe extern "C" fn on_failure(broken: *mut c_void, endpoint: ucp_ep_h, status: ucs_status_t) {
    // SAFETY: this is `Peers::broken`. UCX calls back only inside calls on the worker, whose owner
    // also owns the `Peers`.
    let broken = unsafe { &*broken.cast::<Cell<Option<(ucp_ep_h, ucs_status_t)>>>() };
    broken.set(broken.get().or(Some((endpoint, status))));
}
