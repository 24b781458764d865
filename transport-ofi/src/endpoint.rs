//! Posting operations and reaping their completions.
//!
//! 1. The library and [`State`] are touched only under the lock, and only until the first failure.
//! 2. Block `i` of the buffers belongs to slot `i`. The blocks after the slots' receive messages.
//! 3. A receive block belongs to the library while it is posted, then to the one thread that
//!    delivers it, which holds no lock.

use std::{
    collections::VecDeque,
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    num::NonZeroUsize,
    ptr,
    rc::Rc,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
};

use libfabric_sys::*;
use transport_core::{
    Error, Result,
    backend::{Posted, Ticket, lock},
    rdma::{PerEndpoint, RankMap},
};

use crate::{
    buffers::{BUFFER, Buffers, SMALL},
    info::{Offer, Traits},
    library::Library,
    peers::{Names, Peer},
    registry::Registration,
    select::Medium,
    slots::{MAX_SLOTS, Slots, Tickets},
    status::{TRY_AGAIN, failure},
};

const MAX_RECEIVES: usize = 64;
/// The most completions that one poll reads.
const BATCH: usize = 32;

pub(crate) struct Endpoint {
    state: Mutex<State>,
    tickets: Tickets,
    failed: AtomicBool,
    pub(crate) buffers: Buffers,
    pub(crate) traits: Traits,
    pub(crate) medium: Medium,
    /// The further endpoints of the rank, if this is its main one.
    pub(crate) dedicated: PerEndpoint<Arc<Endpoint>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// It carries messages and serves the peers among `ranks`.
    Main { ranks: usize },
    /// It only initiates, with at most `slots` operations.
    Dedicated { slots: usize },
}

// SAFETY: by the rules above. `FI_THREAD_DOMAIN` lets any thread call, one at a time.
unsafe impl Send for Endpoint {}
// SAFETY: as for `Send`.
unsafe impl Sync for Endpoint {}

pub(crate) struct State {
    pub(crate) library: Library,
    pub(crate) slots: Slots,
    /// In the order of their first use.
    pub(crate) peers: Vec<Peer>,
    /// Where each rank is in `peers`.
    pub(crate) positions: RankMap<usize>,
    pub(crate) names: Option<Names>,
    /// The block and length of each message that waits for delivery.
    pub(crate) arrived: VecDeque<(usize, usize)>,
    /// The receive blocks that wait to be posted.
    pub(crate) vacant: Vec<usize>,
    flights: Vec<Option<Flight>>,
    /// The descriptor of the buffers.
    desc: *mut c_void,
    failure: Option<Error>,
}

/// The two queues to a peer. A flush must not wait for messages.
#[derive(Clone, Copy)]
pub(crate) enum TxQueue {
    Messages(usize),
    Memory(usize),
}

impl TxQueue {
    fn peer(self) -> usize {
        self.index() / 2
    }

    pub(crate) fn index(self) -> usize {
        match self {
            Self::Messages(peer) => 2 * peer,
            Self::Memory(peer) => 2 * peer + 1,
        }
    }
}

/// What an operation still needs of its caller's memory after it is posted.
#[derive(Clone, Copy)]
pub(crate) enum UserBuffer {
    Unused,
    /// On completion we copy a result there, from `offset` in the buffer.
    Result {
        to: *mut u8,
        offset: usize,
        len: usize,
    },
    /// The library uses it directly.
    Direct {
        start: *mut u8,
        len: usize,
        access: u64,
    },
}

impl UserBuffer {
    /// What to tell the caller of a post that was `posted`.
    #[inline]
    pub(crate) fn answer(self, posted: Posted) -> Posted {
        match (posted, self) {
            (Posted::Pending(_), Self::Unused) => Posted::Done,
            _ => posted,
        }
    }
}

struct Flight {
    call: &'static str,
    peer: usize,
    user_buffer: UserBuffer,
    registration: Option<Rc<Registration>>,
}

/// The arguments that every posting call takes.
pub(crate) struct Post {
    pub(crate) ep: *mut fid_ep,
    pub(crate) address: fi_addr_t,
    pub(crate) context: *mut c_void,
    /// The slot's buffer, or the caller's memory under [`UserBuffer::Direct`].
    pub(crate) buffer: *mut u8,
    pub(crate) desc: *mut c_void,
}

impl Endpoint {
    pub(crate) fn open(offer: Offer, role: Role) -> Result<Self> {
        let Offer { info, interface, mut traits } = offer;
        traits.wakes &= matches!(role, Role::Main { .. });
        let (size, most, receives) = match role {
            Role::Main { ranks } => (ranks, MAX_SLOTS, traits.receive_queue.clamp(1, MAX_RECEIVES)),
            Role::Dedicated { slots } => (0, slots.min(MAX_SLOTS), 0),
        };
        let transmits = traits.transmit_queue.clamp(1, most);
        let blocks = transmits + receives;
        let library = Library::open(info, traits, size.max(1), blocks)?;
        let slots = Slots::new(transmits, 0);
        let buffers = Buffers::new(blocks)?;
        let endpoint = Self {
            tickets: slots.tickets(),
            state: Mutex::new(State {
                library,
                slots,
                peers: Vec::new(),
                positions: RankMap::default(),
                names: None,
                arrived: VecDeque::with_capacity(blocks),
                vacant: (transmits..blocks).collect(),
                flights: (0..transmits).map(|_| None).collect(),
                desc: ptr::null_mut(),
                failure: None,
            }),
            failed: AtomicBool::new(false),
            buffers,
            traits,
            medium: interface.medium(),
            dedicated: PerEndpoint::default(),
        };
        let mut state = endpoint.enter()?;
        let (start, len) = endpoint.buffers.extent();
        // SAFETY: the buffers are freed only after the library has closed.
        state.desc = unsafe { state.library.registry.buffers(start, len) }?;
        endpoint.post_receives(&mut state)?;
        drop(state);
        Ok(endpoint)
    }

    /// Takes the lock, unless the endpoint has failed or closed.
    #[inline]
    pub(crate) fn enter(&self) -> Result<MutexGuard<'_, State>> {
        let state = lock(&self.state);
        state.failure.clone().map_or(Ok(state), Err)
    }

    /// Posts with `issue`, unless a queue is full or the caller's memory cannot be registered.
    ///
    /// # Safety
    ///
    /// `issue` must make one posting call and give its code. `user_buffer` must be valid
    /// until the ticket is done or abandoned.
    #[inline]
    pub(crate) unsafe fn post(
        &self,
        state: &mut State,
        call: &'static str,
        queue: TxQueue,
        user_buffer: UserBuffer,
        issue: impl FnOnce(Post) -> isize,
    ) -> Result<Posted> {
        let Some(slot) = state.slots.vacancy(queue.index()) else { return Ok(Posted::TryAgain) };
        let Peer { address, rank, .. } = state.peers[queue.peer()];
        let (mut buffer, mut desc, mut registration) =
            (self.buffers.buffer(slot), state.desc, None);
        if let UserBuffer::Direct { start, len, access } = user_buffer {
            let registry = &mut state.library.registry;
            if registry.needs_local() {
                // SAFETY: it is released when the operation ends, until when the buffer is valid.
                let Some(lent) = (unsafe { registry.lend(start, len, access) }) else {
                    return Ok(Posted::Split(const { NonZeroUsize::new(SMALL).unwrap() }));
                };
                desc = registration.insert(lent).desc;
            }
            buffer = start;
        }
        let (ep, peer) = (state.library.ep, rank as usize);
        let code = issue(Post { ep, address, context: self.buffers.context(slot), buffer, desc });
        if code == 0 {
            state.flights[slot] = Some(Flight { call, peer, user_buffer, registration });
            return Ok(Posted::Pending(state.slots.occupy(queue.index())));
        }
        registration.map_or(Ok(()), |unused| state.library.registry.release(unused))?;
        if code == TRY_AGAIN {
            Ok(Posted::TryAgain)
        } else {
            Err(failure(call, code as c_int, Some(peer)))
        }
    }

    /// `FI_INJECT`, if the provider can put `len` bytes in the command itself.
    #[inline]
    pub(crate) fn inject(&self, len: usize) -> u64 {
        if len <= self.traits.max_inject { FI_INJECT } else { 0 }
    }

    #[inline]
    pub(crate) fn post_receives(&self, state: &mut State) -> Result<()> {
        while let Some(&block) = state.vacant.last() {
            let (buffer, context) =
                (self.buffers.buffer(block).cast(), self.buffers.context(block));
            // SAFETY: the endpoint is open, and nobody else has a vacant block.
            match unsafe {
                fi_recv(state.library.ep, buffer, BUFFER, state.desc, FI_ADDR_UNSPEC, context)
            } {
                0 => state.vacant.pop(),
                TRY_AGAIN => break,
                code => return Err(failure("fi_recv", code as c_int, None)),
            };
        }
        Ok(())
    }

    /// Drives the library, and says whether anything completed. Messages wait in `arrived`.
    #[inline]
    pub(crate) fn poll(&self, state: &mut State) -> Result<bool> {
        self.reap(state).inspect_err(|error| self.fail(state, error.clone()))
    }

    #[inline]
    fn reap(&self, state: &mut State) -> Result<bool> {
        self.post_receives(state)?;
        let mut entries = [const { MaybeUninit::<fi_cq_msg_entry>::uninit() }; BATCH];
        // SAFETY: the queue is open, has this format, and fills as many entries as it says.
        let entries = unsafe {
            match fi_cq_read(state.library.cq, entries.as_mut_ptr().cast(), BATCH) {
                TRY_AGAIN | 0 => return Ok(false),
                code if code == -(FI_EAVAIL as isize) => return Err(self.read_error(state)),
                code @ ..0 => return Err(failure("fi_cq_read", code as c_int, None)),
                count => std::slice::from_raw_parts(entries.as_ptr().cast(), count as usize),
            }
        };
        entries.iter().try_for_each(|entry| self.complete(state, entry))?;
        Ok(true)
    }

    #[inline]
    fn complete(&self, state: &mut State, entry: &fi_cq_msg_entry) -> Result<()> {
        let stray = || Error::library("fi_cq_read", "a completion matches no operation");
        let block = self.buffers.index(entry.op_context).ok_or_else(stray)?;
        let Some(flight) = state.flights.get_mut(block) else {
            state.arrived.push_back((block, entry.len.min(BUFFER)));
            return Ok(());
        };
        let flight = flight.take().ok_or_else(stray)?;
        if let UserBuffer::Result { to, offset, len } = flight.user_buffer {
            // SAFETY: `to` is valid until the slot retires, and the library has left the slot.
            unsafe { to.copy_from_nonoverlapping(self.buffers.buffer(block).add(offset), len) };
        }
        flight.registration.map_or(Ok(()), |used| state.library.registry.release(used))?;
        state.slots.complete(block);
        Ok(())
    }

    #[cold]
    fn read_error(&self, state: &mut State) -> Error {
        // Later libraries have a longer entry.
        let mut entries: [fi_cq_err_entry; 2] = Default::default();
        // SAFETY: the queue is open, and there is room for an entry.
        let code = unsafe { fi_cq_readerr(state.library.cq, entries.as_mut_ptr(), 0) };
        if code < 0 {
            return failure("fi_cq_readerr", code as c_int, None);
        }
        let [entry, _] = entries;
        tracing::debug!(entry.err, entry.prov_errno, "an operation failed");
        match self.buffers.index(entry.op_context).map(|block| state.flights.get(block)) {
            Some(Some(Some(flight))) => failure(flight.call, entry.err, Some(flight.peer)),
            Some(None) => failure("fi_recv", entry.err, None),
            _ => failure("fi_cq_read", entry.err, None),
        }
    }

    fn fail(&self, state: &mut State, error: Error) {
        state.failure.get_or_insert(error);
        self.failed.store(true, Ordering::Release);
    }

    #[inline]
    pub(crate) fn test(&self, ticket: Ticket) -> Result<bool> {
        let done = self.tickets.is_done(ticket);
        if !done && self.failed.load(Ordering::Acquire) {
            drop(self.enter()?);
        }
        Ok(done)
    }

    /// Gives up the user buffer of `ticket`, and says whether that is certain to be left alone.
    pub(crate) fn abandon(&self, ticket: Ticket) -> bool {
        let mut state = lock(&self.state);
        let flight = self.tickets.holder(ticket).and_then(|slot| state.flights[slot].as_mut());
        match flight.map(|flight| &mut flight.user_buffer) {
            // Sockets stop with their endpoint. An adapter, or a process on this node, may not.
            Some(UserBuffer::Direct { .. }) => {
                self.medium == Medium::Sockets && self.shut(&mut state).is_ok()
            }
            Some(user_buffer) => {
                *user_buffer = UserBuffer::Unused;
                true
            }
            None => true,
        }
    }

    pub(crate) fn close(&self) -> Result<()> {
        let others = self.dedicated.iter().map(|endpoint| endpoint.close());
        others.fold(Ok(()), Result::and).and(self.shut(&mut lock(&self.state)))
    }

    fn shut(&self, state: &mut State) -> Result<()> {
        self.fail(state, Error::Closed("libfabric has been shut down".into()));
        state.library.close()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let idle = lock(&self.state).slots.is_idle();
        match self.close() {
            // SAFETY: the library is closed, and no peer was still to copy from or to a buffer.
            Ok(()) if idle => unsafe { self.buffers.free() },
            outcome => tracing::debug!(?outcome, "leaking the buffers of operations in flight"),
        }
    }
}
