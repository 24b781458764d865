//! Messages, with bounded queues at both ends.
//!
//! MPI queues eager messages at a slow receiver without limit. So after every [`BURST`] messages
//! a sender adds an empty synchronous one, a *mark*, and stops at the next until the receiver has
//! matched it. Messages do not overtake each other, so those before the mark are matched too.

use std::{
    ffi::c_int,
    mem, ptr, slice,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use transport_core::{Error, Result, backend::lock};

use crate::{
    buffer::Buffer,
    capabilities::MAX_MESSAGE,
    ffi::{self, Comm, MPI_Request, MPI_Status, constant},
    library::{Guarded, Library, Mpi},
    teams::MESSAGE_TAG as TAG,
};

const RECEIVES: usize = 8;
const SENDS: usize = 64;
/// So that one slow peer cannot hold every slot.
const SENDS_TO_ONE: usize = 16;
const BURST: u32 = 64;

pub(crate) struct Messages {
    queues: Guarded<Queues>,
    /// Held while messages are delivered, so that their buffers stay put.
    delivering: Mutex<()>,
    /// For each peer, the slots that it holds. Written under the library's lock.
    in_flight: Box<[AtomicUsize]>,
}

struct Queues {
    comm: Comm,
    inbox: Buffer,
    /// Persistent requests, one for each part of the inbox.
    receives: [MPI_Request; RECEIVES],
    outbox: Buffer,
    /// Null where the slot is free.
    sends: [MPI_Request; SENDS],
    destinations: [usize; SENDS],
    free: Vec<usize>,
    peers: Box<[Peer]>,
}

#[derive(Clone, Copy)]
struct Peer {
    since_mark: u32,
    mark: MPI_Request,
}

impl Messages {
    /// `comm` must stay live until [`close`](Self::close).
    pub(crate) unsafe fn open(library: &Library, comm: Comm, size: usize) -> Result<Self> {
        let (null, byte) = (constant!(RSMPI_REQUEST_NULL), constant!(RSMPI_UINT8_T));
        let (inbox, mut receives) = (Buffer::new(RECEIVES * MAX_MESSAGE), [null; RECEIVES]);
        let (mpi, any) = (library.enter()?, constant!(RSMPI_ANY_SOURCE));
        for (slot, request) in receives.iter_mut().enumerate() {
            let (room, len) = (inbox.at(slot * MAX_MESSAGE), MAX_MESSAGE as c_int);
            // SAFETY: the inbox is freed only after the requests are.
            unsafe {
                call!(mpi, MPI_Recv_init(room, len, byte, any, TAG, *comm, request))?;
                call!(mpi, MPI_Start(request))?;
            }
        }
        let queues = Guarded::new(Queues {
            comm,
            inbox,
            receives,
            outbox: Buffer::new(SENDS * MAX_MESSAGE),
            sends: [null; SENDS],
            destinations: [0; SENDS],
            free: (0..SENDS).collect(),
            peers: vec![Peer { since_mark: 0, mark: null }; size].into(),
        });
        let in_flight = (0..size).map(|_| AtomicUsize::new(0)).collect();
        Ok(Self { queues, delivering: Mutex::default(), in_flight })
    }

    pub(crate) fn send(&self, library: &Library, peer: usize, parts: &[&[u8]]) -> Result<bool> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        if !(1..=MAX_MESSAGE).contains(&len) {
            let limit = format!("a message has {len} bytes, not from 1 to {MAX_MESSAGE}");
            return Err(Error::Invalid(limit));
        }
        self.queues.with(library, |mpi, queues| {
            if self.in_flight[peer].load(Relaxed) == SENDS_TO_ONE
                || queues.peers[peer].since_mark == BURST && !queues.mark(mpi, peer)?
            {
                return Ok(false);
            }
            let Some(&slot) = queues.free.last() else { return Ok(false) };
            let (start, request) =
                (queues.outbox.at::<u8>(slot * MAX_MESSAGE), &mut queues.sends[slot]);
            let (byte, comm) = (constant!(RSMPI_UINT8_T), *queues.comm);
            // SAFETY: the parts fit the slot, which is free now and taken until the send is done.
            let done = unsafe {
                let mut end = start;
                for part in parts {
                    ptr::copy_nonoverlapping(part.as_ptr(), end, part.len());
                    end = end.add(part.len());
                }
                let (len, peer) = (len as c_int, peer as c_int);
                call!(mpi, MPI_Isend(start.cast(), len, byte, peer, TAG, comm, request))?;
                mpi.test(request)
            };
            queues.peers[peer].since_mark += 1;
            if !matches!(done, Ok(true)) {
                queues.free.pop();
                queues.destinations[slot] = peer;
                self.in_flight[peer].fetch_add(1, Relaxed);
            }
            done.map(|_| true)
        })
    }

    pub(crate) fn sending(&self, peer: usize) -> bool {
        self.in_flight[peer].load(Relaxed) > 0
    }

    pub(crate) fn progress(
        &self,
        library: &Library,
        deliver: &mut dyn FnMut(&[u8]),
    ) -> Result<bool> {
        let _delivering = lock(&self.delivering);
        let (mut slots, mut messages) = ([0; RECEIVES], [(ptr::null::<u8>(), 0); RECEIVES]);
        library.give_way();
        let (sent, arrived) = self.queues.with(library, |mpi, queues| {
            let sent = queues.free.len() < SENDS && self.reap(mpi, queues)?;
            // SAFETY: a status is plain data, and there is one for each request.
            unsafe {
                let mut statuses: [MPI_Status; RECEIVES] = mem::zeroed();
                let done = test_some(mpi, &mut queues.receives, &mut slots, statuses.as_mut_ptr())?;
                for ((&slot, status), message) in done.iter().zip(&statuses).zip(&mut messages) {
                    message.0 = queues.inbox.at(slot as usize * MAX_MESSAGE);
                    call!(mpi, MPI_Get_count(status, ffi::RSMPI_UINT8_T, &mut message.1))?;
                }
                Ok((sent, done.len()))
            }
        })?;
        if arrived == 0 {
            return Ok(sent);
        }
        for &(start, len) in messages[..arrived].iter().filter(|(_, len)| *len > 0) {
            // SAFETY: MPI wrote these bytes, and leaves them alone until the request restarts.
            deliver(unsafe { slice::from_raw_parts(start, len as usize) });
        }
        self.queues.with(library, |mpi, queues| {
            for &slot in &slots[..arrived] {
                // SAFETY: the request is inactive, and its buffer no longer borrowed.
                unsafe { call!(mpi, MPI_Start(&mut queues.receives[slot as usize])) }?;
            }
            Ok(true)
        })
    }

    /// Frees the slots of completed sends.
    fn reap(&self, mpi: &Mpi<'_>, queues: &mut Queues) -> Result<bool> {
        let (mut slots, ignore) = ([0; SENDS], constant!(RSMPI_STATUSES_IGNORE));
        // SAFETY: each request is live or null.
        let done = unsafe { test_some(mpi, &mut queues.sends, &mut slots, ignore) }?;
        for &slot in done {
            self.in_flight[queues.destinations[slot as usize]].fetch_sub(1, Relaxed);
            queues.free.push(slot as usize);
        }
        Ok(!done.is_empty())
    }

    /// Leaves no message in MPI, where a later communicator might find it. Collective.
    pub(crate) fn close(&self, library: &Library) -> Result<()> {
        const CALL: &str = "finalize";
        let drain_until = |peer, done: &mut dyn FnMut(&Mpi<'_>, &mut Queues) -> Result<bool>| {
            library.wait_until(CALL, peer, || {
                self.progress(library, &mut |_| ())?;
                self.queues.with(library, &mut *done)
            })
        };
        for peer in 0..self.in_flight.len() {
            drain_until(Some(peer), &mut |mpi, queues| {
                let marked = queues.peers[peer].since_mark == 0 || queues.mark(mpi, peer)?;
                // SAFETY: the mark is live or null.
                Ok(marked
                    && unsafe { mpi.test(&mut queues.peers[peer].mark) }?
                    && !self.sending(peer))
            })?;
        }
        let mut barrier = constant!(RSMPI_REQUEST_NULL);
        // SAFETY: the requests are live, and the buffers outlast them.
        unsafe {
            self.queues.with(library, |mpi, queues| {
                call!(mpi, MPI_Ibarrier(*queues.comm, &mut barrier))
            })?;
            drain_until(None, &mut |mpi, _| mpi.test(&mut barrier))?;

            let _delivering = lock(&self.delivering);
            let mut queues = self.queues.close(library)?;
            let mpi = library.enter()?;
            for request in &mut queues.receives {
                call!(mpi, MPI_Cancel(request))?;
                call!(mpi, MPI_Wait(request, ffi::RSMPI_STATUS_IGNORE))?;
                call!(mpi, MPI_Request_free(request))?;
            }
            queues.inbox.free();
            queues.outbox.free();
        }
        Ok(())
    }
}

impl Queues {
    /// Sends `peer` a mark, unless it has yet to match the last one.
    fn mark(&mut self, mpi: &Mpi<'_>, peer: usize) -> Result<bool> {
        let (Peer { since_mark, mark }, byte) = (&mut self.peers[peer], constant!(RSMPI_UINT8_T));
        // SAFETY: the mark is live or null, and has no data.
        unsafe {
            if !mpi.test(mark)? {
                return Ok(false);
            }
            call!(mpi, MPI_Issend(ptr::null(), 0, byte, peer as c_int, TAG, *self.comm, mark))?;
        }
        *since_mark = 0;
        Ok(true)
    }
}

/// The positions of the `requests` that have completed. `statuses` has room for all, or is ignored.
unsafe fn test_some<'a, const N: usize>(
    mpi: &Mpi<'_>,
    requests: &mut [MPI_Request; N],
    done: &'a mut [c_int; N],
    statuses: *mut MPI_Status,
) -> Result<&'a [c_int]> {
    let (requests, mut count) = (requests.as_mut_ptr(), 0);
    // SAFETY: the caller vouches for the requests and the statuses.
    unsafe {
        call!(mpi, MPI_Testsome(N as c_int, requests, &mut count, done.as_mut_ptr(), statuses))
    }?;
    // With no request active, the count is MPI_UNDEFINED, which is negative.
    Ok(&done[..count.max(0) as usize])
}
