//! The contract's operations as MPI calls.

use std::{
    ffi::{c_int, c_void},
    num::NonZeroUsize,
    ptr::NonNull,
    sync::atomic::Ordering::{Acquire, Relaxed, SeqCst},
};

use transport_core::{
    AtomicOp, Error, Ops, Result, Scalar,
    backend::{Atomic, Place, Posted, Reach, Ticket, Window},
    rdma::is_writable,
};

use super::{Effect, MAX_STAGED, MpiWindow, free};
use crate::{
    atomic::{datatype, operator},
    capabilities::Engine,
    ffi::constant,
    library::Mpi,
    teams::CONTEXTS,
};

// SAFETY: MPI touches only the bytes that an operation names; a buffer is reported free only once
// it has been copied, its request is complete, or its target flushed.
unsafe impl Window for MpiWindow {
    fn base(&self) -> NonNull<u8> {
        self.base
    }

    fn key(&self) -> Vec<u8> {
        self.targets[self.team.me].skew.to_le_bytes().into()
    }

    unsafe fn connect(&mut self, member: usize, key: &[u8]) -> Result<Reach> {
        let Ok(skew) = key.try_into().map(usize::from_le_bytes) else {
            return Err(Error::Protocol(format!("member {member} sent a malformed window key")));
        };
        self.targets[member].skew = skew;
        Ok(Reach::new(None, true))
    }

    fn can_mix(&self, scalar: Scalar, ops: Ops) -> bool {
        self.engine.can_mix(scalar, ops)
    }

    unsafe fn put(&self, to: Place, data: *const u8, len: usize) -> Result<Posted> {
        let ((rank, at), n, byte) = (self.locate(to), len as c_int, constant!(RSMPI_UINT8_T));
        // SAFETY: the caller vouches for the data and the target.
        unsafe {
            if len <= MAX_STAGED || self.engine == Engine::Shared {
                return self.post_copy(to.member, (data, len), |mpi, window, data| {
                    call!(mpi, MPI_Put(data, n, byte, rank, at, n, byte, window))
                });
            }
            // The libraries under MPI register a source for writing.
            if self.engine.may_use_rdma() && !is_writable(data) {
                return Ok(Posted::Split(const { NonZeroUsize::new(MAX_STAGED).unwrap() }));
            }
            if !self.engine.completes_requests() {
                return self.post_and_complete(to.member, Effect::Unflushed, |mpi, window| {
                    call!(mpi, MPI_Put(data.cast(), n, byte, rank, at, n, byte, window))
                });
            }
            self.post_request(to.member, Effect::Unflushed, |mpi, window, request| {
                call!(mpi, MPI_Rput(data.cast(), n, byte, rank, at, n, byte, window, request))
            })
        }
    }

    unsafe fn get(&self, from: Place, data: *mut u8, len: usize) -> Result<Posted> {
        let ((rank, at), n, byte) = (self.locate(from), len as c_int, constant!(RSMPI_UINT8_T));
        // SAFETY: the caller vouches for the data and the target.
        unsafe {
            let get = |mpi: &Mpi<'_>, window| {
                call!(mpi, MPI_Get(data.cast(), n, byte, rank, at, n, byte, window))
            };
            if self.engine == Engine::Shared {
                return self.at_once(from.member, get);
            }
            if !self.engine.completes_requests() {
                return self.post_and_complete(from.member, Effect::Settled, get);
            }
            self.post_request(from.member, Effect::Settled, |mpi, window, request| {
                call!(mpi, MPI_Rget(data.cast(), n, byte, rank, at, n, byte, window, request))
            })
        }
    }

    unsafe fn atomic(&self, place: Place, atomic: &Atomic) -> Result<Posted> {
        let unlisted = || Error::Invalid(format!("MPI has no {} on {}", atomic.op, atomic.scalar));
        let (member, (rank, at)) = (place.member, self.locate(place));
        let (ty, n) = (datatype(atomic.scalar).ok_or_else(unlisted)?, atomic.count as c_int);
        let (new, old) = (atomic.operand.cast::<c_void>(), atomic.result.cast::<c_void>());
        let (shared, loads) = (self.engine == Engine::Shared, atomic.op == AtomicOp::Load);
        // SAFETY: the caller vouches for the buffers and the cells.
        unsafe {
            if atomic.op == AtomicOp::CompareSwap {
                // It has no form with a request.
                return self.post_and_flush(member, |mpi, epoch| {
                    self.mark_dirty(epoch, member);
                    let (expected, window) = (atomic.expected.cast(), epoch.handle);
                    call!(mpi, MPI_Compare_and_swap(new, expected, old, ty, rank, at, window))
                });
            }
            let op = operator(atomic.op).ok_or_else(unlisted)?;
            let operands = if loads { 0 } else { n };
            if old.is_null() {
                let operand = (atomic.operand, atomic.count * atomic.scalar.size());
                self.post_copy(member, operand, |mpi, window, new| {
                    call!(mpi, MPI_Accumulate(new, n, ty, rank, at, n, ty, op, window))
                })
            } else if shared {
                self.at_once(member, |mpi, window| match n {
                    1 => call!(mpi, MPI_Fetch_and_op(new, old, ty, rank, at, op, window)),
                    _ => call!(
                        mpi,
                        MPI_Get_accumulate(
                            new, operands, ty, old, n, ty, rank, at, n, ty, op, window
                        )
                    ),
                })
            } else {
                let settled =
                    loads || self.engine.applies_on_answering(self.attached, atomic.count);
                let effect = if settled { Effect::Settled } else { Effect::FlushFirst };
                self.post_request(member, effect, |mpi, window, request| {
                    call!(
                        mpi,
                        MPI_Rget_accumulate(
                            new, operands, ty, old, n, ty, rank, at, n, ty, op, window, request
                        )
                    )
                })
            }
        }
    }

    fn flush(&self, member: usize) -> Result<Posted> {
        if !self.targets[member].dirty.load(Acquire) {
            return Ok(Posted::Done);
        }
        self.post_and_flush(member, |_, _| Ok(()))
    }

    unsafe fn test(&self, ticket: Ticket) -> Result<bool> {
        self.epoch.with(self.teams.library(), |mpi, epoch| self.is_done(mpi, epoch, ticket))
    }

    fn sync(&self) -> Result<()> {
        // SAFETY: the window is in its epoch.
        self.epoch.with(self.teams.library(), |mpi, epoch| unsafe {
            call!(mpi, MPI_Win_sync(epoch.handle))
        })
    }

    fn close(&self) -> Result<()> {
        let library = self.teams.library();
        let mut epoch = self.epoch.close(library)?;
        // So that a late flush reaches the closed epoch, and fails.
        self.targets.iter().for_each(|target| target.dirty.store(true, Relaxed));
        for entry in epoch.requests.entries() {
            library.wait_until("closing a region", None, || entry.test(&library.enter()?))?;
        }
        let locked = self.teams.lock_team(&self.team, true)?;
        // SAFETY: every member frees the window under this lock, which completes what was staged.
        unsafe {
            free(&library.enter()?, &mut epoch.handle)?;
            epoch.stage.into_iter().for_each(|stage| stage.free());
        }
        CONTEXTS.fetch_sub(1, SeqCst);
        locked.map_or(Ok(()), |locked| locked.release_parent())
    }
}
