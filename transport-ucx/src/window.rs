//! A region's memory and the operations on it.

use std::{
    cell::{RefCell, RefMut},
    ptr::{NonNull, null_mut},
    sync::Arc,
};

use transport_core::{
    Error, Ops, Result, Scalar,
    backend::{Atomic, Place, Posted, Reach, Ticket, Window, warn},
};
use ucx_sys::*;

use crate::{
    atomic,
    memory::{Key, Memory},
    pool::{Buffers, Operation},
    worker::{BOUNCE_BYTES, Shared, Worker},
};

pub(crate) struct UcxWindow {
    shared: Arc<Shared>,
    base: NonNull<u8>,
    key: Vec<u8>,
    ranks: Box<[usize]>,
    me: usize,
    /// Whether to map the members on this node.
    mapped: bool,
    /// The atomics that work.
    ops: Ops,
    /// Borrowed only with the worker locked.
    state: RefCell<State>,
}

struct State {
    memory: Option<Memory>,
    /// One for each member that has connected.
    keys: Box<[Option<Key>]>,
    closed: bool,
}

// SAFETY: the worker's lock guards the state and UCX's handles in it, and the rest never changes.
unsafe impl Send for UcxWindow {}
// SAFETY: as for `Send`.
unsafe impl Sync for UcxWindow {}

/// What one call into UCX needs.
struct Route {
    ucp: &'static Ucp,
    endpoint: ucp_ep_h,
    key: ucp_rkey_h,
    address: u64,
    /// The slot's buffer.
    bounce: *mut u8,
}

impl UcxWindow {
    /// Opens `memory` to the world's `ranks`, of which this one is at position `me`.
    pub(crate) fn open(
        shared: &Arc<Shared>,
        memory: Memory,
        ranks: &[usize],
        me: usize,
        mapped: bool,
        ops: Ops,
    ) -> Result<Self> {
        let worker = shared.lock();
        let key = match memory.key(&worker.library) {
            Ok(key) => key,
            Err(error) => return memory.release(&worker.library).and(Err(error)),
        };
        drop(worker);
        memory.zero_if_allocated();
        let (base, keys) = (memory.base, ranks.iter().map(|_| None).collect());
        let state = RefCell::new(State { memory: Some(memory), keys, closed: false });
        Ok(Self { shared: shared.clone(), base, key, ranks: ranks.into(), me, mapped, ops, state })
    }

    /// The state. Only the holder of the lock can show a worker.
    #[inline]
    fn state(&self, _locked: &Worker) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// Runs `issue` with a slot. The caller must wait unless the `buffers` are free.
    ///
    /// # Safety
    ///
    /// `issue` must return what UCX did for one operation that uses memory as `buffers` says, and
    /// that memory must stay valid until the operation is done or abandoned.
    #[inline]
    unsafe fn post(
        &self,
        call: &'static str,
        at: Place,
        buffers: Buffers,
        issue: impl FnOnce(Route) -> Result<ucs_status_ptr_t>,
    ) -> Result<Posted> {
        let worker = &mut *self.shared.enter()?;
        let mut state = self.state(worker);
        let key = state.key(at.member)?;
        let vacancy = worker.operations.vacancy(key.rank).filter(|_| !worker.must_read());
        let Some(bounce) = vacancy else { return Ok(Posted::TryAgain) };
        let endpoint = worker.peers.unpack(&worker.library, key)?;
        let (ucp, address) = (worker.library.ucp, key.base + at.offset as u64);
        let returned = issue(Route { ucp, endpoint, key: key.unpacked, address, bounce })?;
        let operation = Operation { call, peer: key.rank, key: key.unpacked, buffers };
        // SAFETY: the caller's promise.
        let ticket = unsafe { worker.operations.launch(&worker.library, operation, returned) }?;
        if let Buffers::Free = buffers {
            worker.unread_posts += 1;
            return Ok(Posted::Done);
        }
        Ok(ticket.map_or(Posted::Done, Posted::Pending))
    }
}

impl State {
    #[inline]
    fn key(&mut self, member: usize) -> Result<&mut Key> {
        if self.closed {
            return Err(Error::Closed("the region has been closed".into()));
        }
        let unknown = || Error::Invalid(format!("member {member} has no UCX window"));
        self.keys.get_mut(member).and_then(Option::as_mut).ok_or_else(unknown)
    }
}

// SAFETY: keys and allocated memory are kept until the drop, so every mapping is. UCX is done with
// a buffer when its request completes, and with the target when an endpoint's flush does.
unsafe impl Window for UcxWindow {
    fn base(&self) -> NonNull<u8> {
        self.base
    }

    fn key(&self) -> Vec<u8> {
        self.key.clone()
    }

    unsafe fn connect(&mut self, member: usize, key: &[u8]) -> Result<Reach> {
        let worker = &mut *self.shared.enter()?;
        // SAFETY: the caller's promise.
        let key = unsafe { Key::decode(self.ranks[member], key) }?;
        let key = self.state.get_mut().keys[member].insert(key);
        let mapped = match self.mapped && worker.peers.is_local(key.rank) {
            true if member == self.me => Some(self.base),
            true => worker.peers.map(&worker.library, key)?,
            false => None,
        };
        Ok(Reach::new(mapped, true))
    }

    // The capabilities of mapped memory list every operation, since the CPU has them all.
    fn can_mix(&self, scalar: Scalar, ops: Ops) -> bool {
        (atomic::supported(scalar) & self.ops).contains(ops)
    }

    unsafe fn put(&self, to: Place, data: *const u8, len: usize) -> Result<Posted> {
        let small = len <= BOUNCE_BYTES;
        let buffers = if small { Buffers::Free } else { Buffers::Lent };
        // SAFETY: the caller vouches for `data` and the target, and a small put fits its slot.
        unsafe {
            self.post("ucp_put_nbx", to, buffers, |route| {
                let Route { ucp, endpoint, key, address, bounce } = route;
                let mut from = data;
                if small {
                    bounce.copy_from_nonoverlapping(data, len);
                    from = bounce;
                }
                Ok(ucp.ucp_put_nbx(endpoint, from.cast(), len, address, key, &Default::default()))
            })
        }
    }

    unsafe fn get(&self, from: Place, data: *mut u8, len: usize) -> Result<Posted> {
        let small = len <= BOUNCE_BYTES;
        let buffers = if small { Buffers::CopyOut { to: data, len } } else { Buffers::Lent };
        // SAFETY: as in `put`.
        unsafe {
            self.post("ucp_get_nbx", from, buffers, |route| {
                let Route { ucp, endpoint, key, address, bounce } = route;
                let to = if small { bounce } else { data };
                Ok(ucp.ucp_get_nbx(endpoint, to.cast(), len, address, key, &Default::default()))
            })
        }
    }

    unsafe fn atomic(&self, at: Place, atomic: &Atomic) -> Result<Posted> {
        let (to, len) = (atomic.result, atomic.scalar.size());
        let buffers = if to.is_null() { Buffers::Free } else { Buffers::CopyOut { to, len } };
        // SAFETY: the caller vouches for the cell and the buffers, of which UCX sees only copies.
        unsafe {
            self.post("ucp_atomic_op_nbx", at, buffers, |route| {
                let Route { ucp, endpoint, key, address, bounce } = route;
                let atomic::Staged { opcode, operand, param } = atomic::stage(atomic, bounce)?;
                Ok(ucp.ucp_atomic_op_nbx(endpoint, opcode, operand.cast(), 1, address, key, &param))
            })
        }
    }

    fn flush(&self, member: usize) -> Result<Posted> {
        let worker = &mut *self.shared.enter()?;
        let mut state = self.state(worker);
        let &mut Key { rank: peer, unpacked, .. } = state.key(member)?;
        // Nothing has been posted with a key that is still packed.
        if unpacked.is_null() {
            return Ok(Posted::Done);
        }
        if worker.operations.vacancy(peer).is_none() {
            return Ok(Posted::TryAgain);
        }
        let endpoint = worker.peers.endpoint(&worker.library, peer)?;
        let call = "ucp_ep_flush_nbx";
        let operation = Operation { call, peer, key: null_mut(), buffers: Buffers::Free };
        // SAFETY: the endpoint is live, and a flush has no buffers.
        let ticket = unsafe {
            let returned = worker.library.ucp.ucp_ep_flush_nbx(endpoint, &Default::default());
            worker.operations.launch(&worker.library, operation, returned)
        }?;
        // The wait for this flush reads the peer's answers.
        worker.unread_posts = 0;
        Ok(ticket.map_or(Posted::Done, Posted::Pending))
    }

    unsafe fn test(&self, ticket: Ticket) -> Result<bool> {
        Ok(!self.shared.enter()?.operations.is_pending(ticket))
    }

    unsafe fn abandon(&self, ticket: Ticket) -> bool {
        self.shared.lock().abandon(ticket)
    }

    fn close(&self) -> Result<()> {
        let worker = self.shared.lock();
        let mut state = self.state(&worker);
        state.closed = true;
        let attached = state.memory.take_if(|memory| !memory.is_allocated());
        attached.map_or(Ok(()), |memory| memory.release(&worker.library))
    }
}

impl Drop for UcxWindow {
    fn drop(&mut self) {
        let worker = &mut *self.shared.lock();
        let State { memory, keys, closed } = self.state.get_mut();
        // No peer writes before every member has connected, this one included.
        let exposed = !*closed && keys.iter().any(Option::is_some);
        if exposed || keys.iter().flatten().any(|key| worker.operations.uses(key.unpacked)) {
            // The memory and keys are leaked, so the worker that they belong to must be too.
            return std::mem::forget(self.shared.clone());
        }
        for key in keys.iter_mut().flatten() {
            // SAFETY: no operation uses the key, and its mapping was promised only until now.
            unsafe { worker.peers.forget(&worker.library, key) };
        }
        if let Some(Err(error)) = memory.take().map(|memory| memory.release(&worker.library)) {
            warn(error);
        }
    }
}
