//! A fixed set of slots for operations in flight, each with a buffer.

use std::{mem::MaybeUninit, ptr::NonNull};

use transport_core::{Result, backend::Ticket};
use ucx_sys::*;

use crate::{library::Library, status};

/// What a pool remembers of an operation.
#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub(crate) call: &'static str,
    pub(crate) peer: usize,
    /// The key that it uses, or null.
    pub(crate) key: ucp_rkey_h,
    pub(crate) buffers: Buffers,
}

/// How an operation involves the caller's memory.
#[derive(Clone, Copy)]
pub(crate) enum Buffers {
    /// Not at all, once it is posted.
    Free,
    /// Its first `len` bytes go from the slot's buffer to `to` when it completes.
    CopyOut { to: *mut u8, len: usize },
    /// UCX has the caller's own pointer.
    Lent,
}

struct Flight {
    ticket: Ticket,
    request: ucs_status_ptr_t,
    operation: Operation,
}

pub(crate) struct Pool {
    /// Words, so that buffers are aligned for atomics. Pages that are never used cost nothing.
    storage: NonNull<[MaybeUninit<u64>]>,
    buffer_bytes: usize,
    /// A ticket is its slot plus a multiple of the slot count, so an old one is never mistaken.
    tickets: Box<[Ticket]>,
    free: Vec<usize>,
    flights: Vec<Flight>,
}

impl Pool {
    /// `slots` must be a power of two.
    pub(crate) fn new(slots: usize, buffer_bytes: usize) -> Self {
        let storage = Box::new_uninit_slice(slots * buffer_bytes / 8);
        Self {
            storage: Box::leak(storage).into(),
            buffer_bytes,
            tickets: (0..slots).map(Ticket).collect(),
            free: (0..slots).collect(),
            flights: Vec::with_capacity(slots),
        }
    }

    fn slot(&self, ticket: Ticket) -> usize {
        ticket.0 & (self.tickets.len() - 1)
    }

    fn buffer(&self, slot: usize) -> *mut u8 {
        self.storage.as_ptr().cast::<u8>().wrapping_add(slot * self.buffer_bytes)
    }

    /// How many operations to `peer` are in flight.
    pub(crate) fn count(&self, peer: usize) -> usize {
        self.flights.iter().filter(|flight| flight.operation.peer == peer).count()
    }

    pub(crate) fn uses(&self, key: ucp_rkey_h) -> bool {
        !key.is_null() && self.flights.iter().any(|flight| flight.operation.key == key)
    }

    /// The buffer of the slot that the next [`launch`](Self::launch) takes, if `peer` may have it.
    /// A peer gets no more slots than it leaves, so that a busy one cannot hold up the others.
    #[inline]
    pub(crate) fn vacancy(&self, peer: usize) -> Option<*mut u8> {
        let &slot = self.free.last()?;
        let fair = self.flights.len() < self.free.len() || self.count(peer) < self.free.len();
        fair.then(|| self.buffer(slot))
    }

    /// Takes what UCX `returned` for `operation`, and gives a ticket unless it has completed.
    ///
    /// # Safety
    ///
    /// The operation must have been posted just after a [`vacancy`](Self::vacancy), and its
    /// `buffers` must stay valid until it completes or is disowned.
    #[inline]
    pub(crate) unsafe fn launch(
        &mut self,
        library: &Library,
        operation: Operation,
        returned: ucs_status_ptr_t,
    ) -> Result<Option<Ticket>> {
        let slot = self.free[self.free.len() - 1];
        // SAFETY: UCX has just returned this.
        if let Some(status) = unsafe { library.collect(returned) } {
            return self.land(library, slot, operation, status).map(|()| None);
        }
        self.free.pop();
        let ticket = self.tickets[slot];
        self.flights.push(Flight { ticket, request: returned, operation });
        Ok(Some(ticket))
    }

    fn land(
        &self,
        library: &Library,
        slot: usize,
        op: Operation,
        status: ucs_status_t,
    ) -> Result<()> {
        if status != UCS_OK {
            return Err(status::failure(library.ucp, op.call, op.peer, status));
        }
        if let Buffers::CopyOut { to, len } = op.buffers {
            // SAFETY: UCX has filled the buffer, and the caller of `launch` vouched for `to`.
            unsafe { to.copy_from_nonoverlapping(self.buffer(slot), len) };
        }
        Ok(())
    }

    /// Frees the slots of all completed operations, and says whether there were any.
    #[inline]
    pub(crate) fn reap(&mut self, library: &Library) -> Result<bool> {
        let mut outcome = Ok(false);
        for index in (0..self.flights.len()).rev() {
            // SAFETY: a flight's request is live.
            let Some(status) = (unsafe { library.collect(self.flights[index].request) }) else {
                continue;
            };
            let Flight { ticket, operation, .. } = self.flights.swap_remove(index);
            let slot = self.slot(ticket);
            self.tickets[slot] = Ticket(ticket.0.wrapping_add(self.tickets.len()));
            self.free.push(slot);
            outcome = outcome.and(self.land(library, slot, operation, status)).map(|()| true);
        }
        outcome
    }

    pub(crate) fn is_pending(&self, ticket: Ticket) -> bool {
        self.tickets[self.slot(ticket)] == ticket
    }

    /// Stops an operation from touching the caller's memory. If UCX has that memory, this cannot,
    /// and gives the operation's peer.
    pub(crate) fn disown(&mut self, ticket: Ticket) -> Option<usize> {
        let operation = &mut self.flights.iter_mut().find(|f| f.ticket == ticket)?.operation;
        if let Buffers::Lent = operation.buffers {
            return Some(operation.peer);
        }
        operation.buffers = Buffers::Free;
        None
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.flights.is_empty() {
            // SAFETY: the storage came from a box, and UCX holds none of it.
            drop(unsafe { Box::from_raw(self.storage.as_ptr()) });
        }
    }
}
