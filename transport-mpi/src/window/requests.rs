//! A window's pending operations.

use transport_core::{
    Result,
    backend::{Posted, Ticket},
};

use crate::{
    ffi::{MPI_Request, constant},
    library::Mpi,
};

const CAPACITY: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// Null once complete.
    request: MPI_Request,
    /// A member that must be flushed before the operation is done.
    pub(crate) then_flush: Option<usize>,
}

/// A ring of the latest requests. A ticket is a serial number, and one that has left the ring is
/// done, so a caller may hold any number of tickets while MPI holds few requests.
#[derive(Default)]
pub(crate) struct Requests {
    ring: Vec<Entry>,
    issued: usize,
}

impl Requests {
    pub(crate) fn issued(&self) -> usize {
        self.issued
    }

    /// The ticket whose place the next one takes.
    pub(crate) fn oldest(&self) -> Option<Ticket> {
        self.issued.checked_sub(CAPACITY).map(Ticket)
    }

    /// Adds a live request. The [`oldest`](Self::oldest) must be done.
    pub(crate) fn push(&mut self, request: MPI_Request, then_flush: Option<usize>) -> Posted {
        let done = Entry { request: constant!(RSMPI_REQUEST_NULL), then_flush: None };
        self.ring.resize(CAPACITY, done);
        self.ring[self.issued % CAPACITY] = Entry { request, then_flush };
        self.issued += 1;
        Posted::Pending(Ticket(self.issued - 1))
    }

    /// The entry of `ticket`, unless it has left the ring.
    pub(crate) fn entry(&mut self, Ticket(serial): Ticket) -> Option<&mut Entry> {
        (self.issued - serial <= CAPACITY).then(|| &mut self.ring[serial % CAPACITY])
    }

    pub(crate) fn entries(&mut self) -> &mut [Entry] {
        &mut self.ring
    }
}

impl Entry {
    pub(crate) fn test(&mut self, mpi: &Mpi<'_>) -> Result<bool> {
        // SAFETY: the request is live or null.
        Ok(self.request == constant!(RSMPI_REQUEST_NULL) || unsafe { mpi.test(&mut self.request) }?)
    }
}
