//! A region's memory and the operations on it.

use std::{
    cell::{RefCell, RefMut},
    mem::ManuallyDrop,
    num::NonZeroUsize,
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use transport_core::{
    Error, Ops, Result, Scalar,
    backend::{Atomic, Place, Posted, Reach, Ticket, Window, warn},
    pages::Pages,
    rank_table::RankTable,
    rdma::{PerEndpoint, RankMap, Unregistered},
};
use ucx_sys::*;

use crate::{
    atomic::{self, Working},
    memory::Key,
    pool::{Buffers, Operation},
    registry::Span,
    worker::{Shared, Worker},
};

pub(crate) struct UcxWindow {
    shared: Arc<Shared>,
    base: NonNull<u8>,
    /// Empty if the memory is not registered.
    key: Vec<u8>,
    unregistered: Unregistered,
    /// What was allocated in place of memory that UCX could not pin.
    _pages: Option<Pages>,
    me: usize,
    /// Whether to map the members on this node.
    mapped: bool,
    atomics: Working,
    members: Arc<Members>,
    /// Whether this is another window's memory through a dedicated worker.
    is_view: bool,
    views: PerEndpoint<UcxWindow>,
    /// Borrowed only with the worker locked.
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// Its count of users, too, may change only with the worker locked.
    memory: ManuallyDrop<Option<Span>>,
    /// By member, the keys that this window's worker has used.
    unpacked: RankMap<ucp_rkey_h>,
}

/// What a window shares with its views.
#[derive(Default)]
struct Members {
    /// One for each member that has connected.
    keys: RankTable<Key>,
    any_connected: bool,
    closed: AtomicBool,
}

// SAFETY: the worker's lock guards the state and UCX's handles in it, and the rest never changes.
unsafe impl Send for UcxWindow {}
// SAFETY: as for `Send`.
unsafe impl Sync for UcxWindow {}

/// The caller's side of an operation.
#[derive(Clone, Copy)]
enum Local {
    Source(*const u8, usize),
    Destination(*mut u8, usize),
    /// UCX sees only copies.
    Copied(Buffers),
}

/// What one call into UCX needs.
struct Route {
    ucp: &'static Ucp,
    endpoint: ucp_ep_h,
    key: ucp_rkey_h,
    address: u64,
    /// The slot's buffer with any source copied in, or else the caller's memory.
    buffer: *mut u8,
    param: ucp_request_param_t,
}

impl UcxWindow {
    /// Opens `bytes` to the world's `ranks`, of which this one is at position `me`. They are
    /// allocated unless they are `attached`. If they cannot be pinned, peers reach them by messages.
    ///
    /// # Safety
    ///
    /// Attached memory must be valid until the window is closed.
    pub(crate) unsafe fn open(
        shared: &Arc<Shared>,
        attached: Option<NonNull<u8>>,
        bytes: usize,
        (ranks, me): (&[usize], usize),
        mapped: bool,
        atomics: Working,
    ) -> Result<Self> {
        let mut worker = shared.enter()?;
        let Worker { library, registry, .. } = &mut *worker;
        let (mut key, mut unregistered, mut pages) = Default::default();
        // SAFETY: the caller's promise.
        let (base, memory) = match unsafe { registry.region(library, attached, bytes) } {
            Ok(span) => {
                key = match span.memory.key(library, ranks[me], span.base) {
                    Ok(key) => key,
                    Err(error) => return registry.withdraw(library, span).and(Err(error)),
                };
                (span.base, Some(span))
            }
            Err(error) if attached.is_some() || registry.pins => {
                unregistered = Unregistered::because(bytes, error);
                let allocate =
                    || Pages::huge(bytes).map(|own| Option::insert(&mut pages, own).start());
                (attached.map_or_else(allocate, Ok)?, None)
            }
            Err(error) => return Err(Error::other(error)),
        };
        let is_new = memory.as_ref().is_some_and(|span| span.memory.allocated);
        let memory = ManuallyDrop::new(memory);
        drop(worker);
        // UCX may take memory from the heap, and does not say when.
        // SAFETY: the allocation has this size, and nobody else knows of it yet.
        unsafe { base.write_bytes(0, if is_new { bytes } else { 0 }) };
        let state = RefCell::new(State { memory, unpacked: RankMap::default() });
        Ok(Self {
            shared: shared.clone(),
            base,
            key,
            unregistered,
            _pages: pages,
            me,
            mapped,
            atomics,
            members: Arc::default(),
            is_view: false,
            views: PerEndpoint::default(),
            state,
        })
    }

    fn view(&self, dedicated: &Arc<Shared>) -> Self {
        Self {
            shared: dedicated.clone(),
            key: Vec::new(),
            unregistered: Unregistered::default(),
            _pages: None,
            members: self.members.clone(),
            is_view: true,
            views: PerEndpoint::default(),
            state: RefCell::default(),
            ..*self
        }
    }

    /// The rank's progress does not drive a dedicated worker, so whoever waits for one must.
    #[inline]
    fn drive_view(&self, worker: &mut Worker) -> Result<()> {
        if self.is_view {
            worker.advance();
        }
        worker.check()
    }

    /// The key of `member`, which is unpacked on first use.
    #[inline]
    fn unpack(&self, worker: &mut Worker, member: usize, key: &Key) -> Result<ucp_rkey_h> {
        let mut state = self.state(worker);
        if let Some(&known) = state.unpacked.get(&member) {
            return Ok(known);
        }
        let unpacked = worker.peers.unpack(&worker.library, key)?;
        state.unpacked.insert(member, unpacked);
        Ok(unpacked)
    }

    /// The state. Only the holder of the lock can show a worker.
    #[inline]
    fn state(&self, _locked: &Worker) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// Runs `issue` with a slot.
    ///
    /// # Safety
    ///
    /// `issue` must return what UCX did for one operation on the route's buffer, and the memory of
    /// `local` must stay valid until the operation is done or abandoned.
    #[inline]
    unsafe fn post(
        &self,
        call: &'static str,
        at: Place,
        local: Local,
        issue: impl FnOnce(Route) -> Result<ucs_status_ptr_t>,
    ) -> Result<Posted> {
        let worker = &mut *self.shared.enter()?;
        let key = self.members.key(at.member)?;
        let vacancy = worker.operations.vacancy(key.rank).filter(|_| !worker.must_read());
        let Some(bounce) = vacancy else {
            return self.drive_view(worker).map(|()| Posted::TryAgain);
        };
        let endpoint = worker.peers.endpoint(&worker.library, key.rank)?;
        let unpacked = self.unpack(worker, at.member, key)?;
        let most = worker.operations.buffer_bytes;
        let (buffers, buffer, len) = match local {
            Local::Copied(buffers) => (buffers, bounce, 0),
            Local::Source(from, len) if len <= most => {
                // SAFETY: the caller vouches for the source, and it fits the slot.
                unsafe { bounce.copy_from_nonoverlapping(from, len) };
                (Buffers::Free, bounce, len)
            }
            Local::Destination(to, len) if len <= most => {
                (Buffers::CopyOut { to, len }, bounce, len)
            }
            Local::Source(from, len) => (Buffers::Lent, from.cast_mut(), len),
            Local::Destination(to, len) => (Buffers::Lent, to, len),
        };
        let mut operation = Operation::new(call, key.rank, unpacked, buffers);
        let mut param = ucp_request_param_t::default();
        if len > most && worker.registry.pins {
            let is_source = matches!(local, Local::Source(..));
            // SAFETY: it is released when the operation ends, until when the buffer is valid.
            let lent = unsafe { worker.registry.lend(&worker.library, buffer, len, is_source) };
            let Some(lent) = lent else {
                return Ok(Posted::Split(NonZeroUsize::new(most).unwrap_or(NonZeroUsize::MIN)));
            };
            (param.op_attr_mask, param.memh) = (UCP_OP_ATTR_FIELD_MEMH, lent.handle);
            operation.lent = Some(lent);
        }
        let (ucp, address) = (worker.library.ucp, key.header.base + at.offset as u64);
        let returned = issue(Route { ucp, endpoint, key: unpacked, address, buffer, param })?;
        // SAFETY: the caller's promise.
        let ticket = unsafe { worker.operations.launch(&worker.library, operation, returned) }?;
        if let Buffers::Free = buffers {
            worker.unread_posts += 1;
            return Ok(Posted::Done);
        }
        Ok(ticket.map_or(Posted::Done, Posted::Pending))
    }
}

impl Members {
    #[inline]
    fn key(&self, member: usize) -> Result<&Key> {
        if self.closed.load(Relaxed) {
            return Err(Error::Closed("the region has been closed".into()));
        }
        let unknown = || Error::Invalid(format!("member {member} has no UCX window"));
        self.keys.get(member).ok_or_else(unknown)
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
        if key.is_empty() {
            self.unregistered.note(member == self.me);
            return Ok(Reach::default());
        }
        let worker = &mut *self.shared.enter()?;
        // SAFETY: the caller's promise.
        let key = unsafe { Key::decode(member, key) }?;
        let in_use = || Error::Invalid("a window cannot connect once it is in use".into());
        let members = Arc::get_mut(&mut self.members).ok_or_else(in_use)?;
        members.keys.push(member, key);
        members.any_connected = true;
        let key = self.members.key(member)?;
        let mapped = match self.mapped && worker.peers.is_local(key.rank) {
            true if member == self.me => Some(self.base),
            true => {
                let unpacked = self.unpack(worker, member, key)?;
                // SAFETY: it stays unpacked until the window is dropped.
                unsafe { key.map(&worker.library, unpacked) }?
            }
            false => None,
        };
        Ok(Reach::new(mapped, true))
    }

    fn can_connect_later(&self) -> bool {
        !self.key.is_empty()
    }

    unsafe fn connect_later(&self, member: usize, key: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.members.keys.insert(member, unsafe { Key::decode(member, key) }?);
        Ok(())
    }

    // The capabilities of mapped memory list every operation, since the CPU has them all.
    fn can_mix(&self, scalar: Scalar, ops: Ops) -> bool {
        self.atomics.on(scalar).contains(ops)
    }

    unsafe fn put(&self, to: Place, data: *const u8, len: usize) -> Result<Posted> {
        // SAFETY: the caller vouches for `data` and the target.
        unsafe {
            self.post("ucp_put_nbx", to, Local::Source(data, len), |route| {
                let Route { ucp, endpoint, key, address, buffer, param } = route;
                Ok(ucp.ucp_put_nbx(endpoint, buffer.cast(), len, address, key, &param))
            })
        }
    }

    unsafe fn get(&self, from: Place, data: *mut u8, len: usize) -> Result<Posted> {
        // SAFETY: as in `put`.
        unsafe {
            self.post("ucp_get_nbx", from, Local::Destination(data, len), |route| {
                let Route { ucp, endpoint, key, address, buffer, param } = route;
                Ok(ucp.ucp_get_nbx(endpoint, buffer.cast(), len, address, key, &param))
            })
        }
    }

    unsafe fn atomic(&self, at: Place, atomic: &Atomic) -> Result<Posted> {
        let (to, len) = (atomic.result, atomic.scalar.size());
        let buffers = if to.is_null() { Buffers::Free } else { Buffers::CopyOut { to, len } };
        // SAFETY: the caller vouches for the cell and the buffers, of which UCX sees only copies.
        unsafe {
            self.post("ucp_atomic_op_nbx", at, Local::Copied(buffers), |route| {
                let Route { ucp, endpoint, key, address, buffer, .. } = route;
                let atomic::Staged { opcode, operand, param } = atomic::stage(atomic, buffer)?;
                Ok(ucp.ucp_atomic_op_nbx(endpoint, opcode, operand.cast(), 1, address, key, &param))
            })
        }
    }

    fn flush(&self, member: usize) -> Result<Posted> {
        let worker = &mut *self.shared.enter()?;
        let &Key { rank: peer, header, .. } = self.members.key(member)?;
        // Nothing has been posted with a key that is still packed.
        let Some(&unpacked) = self.state(worker).unpacked.get(&member) else {
            return Ok(Posted::Done);
        };
        if worker.operations.vacancy(peer).is_none() {
            return self.drive_view(worker).map(|()| Posted::TryAgain);
        }
        let endpoint = worker.peers.endpoint(&worker.library, peer)?;
        let mut operation = Operation::new("ucp_ep_flush_nbx", peer, unpacked, Buffers::Free);
        operation.read_back = worker.registry.pins.then_some((endpoint, header.base));
        // SAFETY: the endpoint is live, and a flush has no buffers.
        let ticket = unsafe {
            let returned = worker.library.ucp.ucp_ep_flush_nbx(endpoint, &Default::default());
            worker.operations.launch(&worker.library, operation, returned)
        }?;
        // The wait for this flush reads the peer's answers.
        worker.unread_posts = 0;
        Ok(ticket.map_or(Posted::Done, Posted::Pending))
    }

    // There is no `fence`. `ucp_worker_fence` either orders each lane by itself, though atomics
    // may take another lane than puts, or blocks until the peers have answered a flush.

    fn on_endpoint(&self, endpoint: usize) -> Option<&dyn Window> {
        let dedicated = self.shared.dedicated.get(endpoint)?;
        Some(self.views.get_or_init(endpoint, || self.view(dedicated))?)
    }

    unsafe fn test(&self, ticket: Ticket) -> Result<bool> {
        let worker = &mut *self.shared.enter()?;
        if worker.operations.is_pending(ticket) {
            self.drive_view(worker)?;
        }
        Ok(!worker.operations.is_pending(ticket))
    }

    unsafe fn abandon(&self, ticket: Ticket) -> bool {
        self.shared.lock().abandon(ticket)
    }

    fn close(&self) -> Result<()> {
        let worker = &mut *self.shared.lock();
        let mut state = self.state(worker);
        self.members.closed.store(true, Relaxed);
        let attached = state.memory.take_if(|span| !span.memory.allocated);
        attached.map_or(Ok(()), |memory| worker.registry.withdraw(&worker.library, memory))
    }
}

impl Drop for UcxWindow {
    fn drop(&mut self) {
        let worker = &mut *self.shared.lock();
        let (State { memory, unpacked }, Members { keys, any_connected, closed }) =
            (self.state.get_mut(), &*self.members);
        let used = || unpacked.iter().filter_map(|(&member, &own)| Some((keys.get(member)?, own)));
        // No peer writes before every member has connected, this one included.
        let exposed = !self.is_view && !closed.load(Relaxed) && *any_connected;
        let in_use = |(key, own)| worker.operations.uses(own) && worker.peers.is_last_user(key);
        if exposed || used().any(in_use) {
            // The memory and keys are leaked, so the worker that they belong to must be too.
            return std::mem::forget(self.shared.clone());
        }
        for (key, _) in used() {
            // SAFETY: no operation needs the key, and its mapping was promised only until now.
            unsafe { worker.peers.forget(&worker.library, key) };
        }
        if let Some(Err(error)) =
            memory.take().map(|memory| worker.registry.withdraw(&worker.library, memory))
        {
            warn(error);
        }
    }
}
