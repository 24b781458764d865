//! Puts, gets and atomics in one passive epoch, which lasts as long as the window.
//!
//! On `osc sm` a flush is only a fence, so each operation is flushed under the lock that posted
//! it, and the caller's own flush finds nothing to do. Elsewhere small operands are copied to a
//! stage, and the rest become requests.

use std::{
    ffi::{c_int, c_void},
    ptr::{self, NonNull},
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Relaxed, Release, SeqCst},
        },
    },
};

use transport_core::{
    AtomicOp, Error, Ops, Result, Scalar,
    backend::{Atomic, Place, Posted, Reach, Ticket, Window},
};

use crate::{
    atomic::{datatype, operator},
    buffer::Buffer,
    capabilities::{Engine, MAX_ATOMIC_COUNT},
    expose::{self, Opened},
    ffi::{MPI_Aint, MPI_Request, MPI_Win, constant},
    library::{Guarded, Mpi},
    requests::Requests,
    teams::{CONTEXTS, Team, Teams},
};

const MAX_STAGED: usize = 8 * MAX_ATOMIC_COUNT;
/// Each operand takes whole lines, so this also bounds the operations that MPI holds unflushed.
const STAGE: usize = 1024 * LINE;
/// The stage's first line receives the answers to knocks.
const LINE: usize = 64;

pub(crate) struct MpiWindow {
    teams: Arc<Teams>,
    team: Team,
    engine: Engine,
    /// Ranks outnumber cores, and the library's waits spin.
    crowded: bool,
    base: NonNull<u8>,
    targets: Box<[Target]>,
    epoch: Guarded<Epoch>,
}

// SAFETY: `base` is only handed out, and the rest is shared safely.
unsafe impl Send for MpiWindow {}
// SAFETY: as for `Send`.
unsafe impl Sync for MpiWindow {}

#[derive(Default)]
struct Target {
    skew: u8,
    /// Whether a flush has work to do. Written under the library's lock.
    dirty: AtomicBool,
}

struct Epoch {
    handle: MPI_Win,
    requests: Requests,
    stage: Option<Buffer>,
    staged: usize,
    dirty_targets: usize,
}

impl Epoch {
    fn stage(&mut self) -> &Buffer {
        self.stage.get_or_insert_with(|| Buffer::new(STAGE))
    }
}

impl MpiWindow {
    pub(crate) fn new(teams: Arc<Teams>, team: Team, opened: Opened, crowded: bool) -> Self {
        let Opened { handle, engine, base, skew } = opened;
        let mut targets: Box<[_]> = team.ranks.iter().map(|_| Target::default()).collect();
        targets[team.me].skew = skew;
        let requests = Requests::default();
        let epoch = Epoch { handle, requests, stage: None, staged: LINE, dirty_targets: 0 };
        Self { teams, team, engine, crowded, base, targets, epoch: Guarded::new(epoch) }
    }

    pub(crate) fn engine(&self) -> Engine {
        self.engine
    }

    #[inline]
    fn locate(&self, place: Place) -> (c_int, MPI_Aint) {
        let offset = place.offset + usize::from(self.targets[place.member].skew);
        (place.member as c_int, offset as MPI_Aint)
    }

    /// Runs `post` on `osc sm`, and completes it.
    #[inline]
    fn at_once(
        &self,
        member: usize,
        post: impl FnOnce(&Mpi<'_>, MPI_Win) -> Result<()>,
    ) -> Result<Posted> {
        self.epoch.with(self.teams.library(), |mpi, epoch| {
            post(mpi, epoch.handle)?;
            // SAFETY: the window is in its epoch.
            unsafe { call!(mpi, MPI_Win_flush(member as c_int, epoch.handle)) }?;
            Ok(Posted::Done)
        })
    }

    /// Runs `post`, which reads `len` bytes at `data` and completes at a flush, on a copy of them.
    unsafe fn post_copy(
        &self,
        member: usize,
        (data, len): (*const u8, usize),
        post: impl FnOnce(&Mpi<'_>, MPI_Win, *const c_void) -> Result<()>,
    ) -> Result<Posted> {
        if self.engine == Engine::Shared {
            return self.at_once(member, |mpi, window| post(mpi, window, data.cast()));
        }
        self.epoch.with(self.teams.library(), |mpi, epoch| {
            mpi.awaiting(self.team.ranks[member]);
            if epoch.staged + len > STAGE {
                (0..self.targets.len())
                    .try_for_each(|member| self.flush_dirty(mpi, epoch, member))?;
            }
            let start = epoch.staged;
            let copy = epoch.stage().at::<u8>(start);
            // SAFETY: this part of the stage is free, and the caller vouches for the data.
            unsafe { ptr::copy_nonoverlapping(data, copy, len) };
            epoch.staged += len.next_multiple_of(LINE);
            self.soil(epoch, member);
            post(mpi, epoch.handle, copy.cast()).map(|()| Posted::Done)
        })
    }

    /// Runs `post`, which makes a request, if there is room for one.
    fn post_request(
        &self,
        member: usize,
        writes: bool,
        post: impl FnOnce(&Mpi<'_>, MPI_Win, &mut MPI_Request) -> Result<()>,
    ) -> Result<Posted> {
        self.epoch.with(self.teams.library(), |mpi, epoch| {
            if !self.has_room(mpi, epoch)? {
                return Ok(Posted::TryAgain);
            }
            if writes {
                self.soil(epoch, member);
            }
            let mut request = constant!(RSMPI_REQUEST_NULL);
            mpi.awaiting(self.team.ranks[member]);
            post(mpi, epoch.handle, &mut request)?;
            Ok(epoch.requests.push(request, None))
        })
    }

    fn has_room(&self, mpi: &Mpi<'_>, epoch: &mut Epoch) -> Result<bool> {
        epoch.requests.oldest().map_or(Ok(true), |ticket| self.is_done(mpi, epoch, ticket))
    }

    fn is_done(&self, mpi: &Mpi<'_>, epoch: &mut Epoch, ticket: Ticket) -> Result<bool> {
        let Some(entry) = epoch.requests.entry(ticket) else { return Ok(true) };
        if !entry.test(mpi)? {
            return Ok(false);
        }
        if let Some(member) = entry.then_flush.take() {
            self.flush_dirty(mpi, epoch, member)?;
        }
        Ok(true)
    }

    fn soil(&self, epoch: &mut Epoch, member: usize) {
        let dirty = &self.targets[member].dirty;
        epoch.dirty_targets += usize::from(!dirty.load(Relaxed));
        dirty.store(true, Relaxed);
    }

    fn flush_dirty(&self, mpi: &Mpi<'_>, epoch: &mut Epoch, member: usize) -> Result<()> {
        let dirty = &self.targets[member].dirty;
        if dirty.load(Relaxed) {
            mpi.awaiting(self.team.ranks[member]);
            // SAFETY: the window is in its epoch.
            unsafe { call!(mpi, MPI_Win_flush(member as c_int, epoch.handle)) }?;
            dirty.store(false, Release);
            epoch.dirty_targets -= 1;
            if epoch.dirty_targets == 0 {
                epoch.staged = LINE;
            }
        }
        Ok(())
    }

    /// Runs `post`, and flushes `member`.
    ///
    /// On a crowded machine a flush would spin away the time that the target needs to answer. So
    /// we *knock* first, with a get that can be polled, and flush once the target has answered it.
    fn post_and_flush(
        &self,
        member: usize,
        post: impl FnOnce(&Mpi<'_>, &mut Epoch) -> Result<()>,
    ) -> Result<Posted> {
        self.epoch.with(self.teams.library(), |mpi, epoch| {
            if self.crowded && !self.has_room(mpi, epoch)? {
                return Ok(Posted::TryAgain);
            }
            post(mpi, epoch)?;
            if !self.crowded {
                return self.flush_dirty(mpi, epoch, member).map(|()| Posted::Done);
            }
            let (rank, offset) = self.locate(Place { member, offset: 0 });
            let (answer, byte) = (epoch.stage().at(0), constant!(RSMPI_UINT8_T));
            let mut request = constant!(RSMPI_REQUEST_NULL);
            // SAFETY: no member's part is empty, and nothing reads the answer.
            unsafe {
                call!(
                    mpi,
                    MPI_Rget(answer, 1, byte, rank, offset, 1, byte, epoch.handle, &mut request)
                )
            }?;
            Ok(epoch.requests.push(request, Some(member)))
        })
    }
}

// SAFETY: MPI touches only the bytes that an operation names; a buffer is reported free only once
// it has been copied, its request is complete, or its target flushed.
unsafe impl Window for MpiWindow {
    fn base(&self) -> NonNull<u8> {
        self.base
    }

    fn key(&self) -> Vec<u8> {
        vec![self.targets[self.team.me].skew]
    }

    unsafe fn connect(&mut self, member: usize, key: &[u8]) -> Result<Reach> {
        let &[skew] = key else {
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
            self.post_request(to.member, true, |mpi, window, request| {
                call!(mpi, MPI_Rput(data.cast(), n, byte, rank, at, n, byte, window, request))
            })
        }
    }

    unsafe fn get(&self, from: Place, data: *mut u8, len: usize) -> Result<Posted> {
        let ((rank, at), n, byte) = (self.locate(from), len as c_int, constant!(RSMPI_UINT8_T));
        // SAFETY: the caller vouches for the data and the target.
        unsafe {
            if self.engine == Engine::Shared {
                return self.at_once(from.member, |mpi, window| {
                    call!(mpi, MPI_Get(data.cast(), n, byte, rank, at, n, byte, window))
                });
            }
            self.post_request(from.member, false, |mpi, window, request| {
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
                    self.soil(epoch, member);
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
                self.post_request(member, !loads, |mpi, window, request| {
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
        let _turn = self.teams.turn(&self.team, true)?;
        // SAFETY: every member frees the window in this turn, which completes what was staged.
        unsafe {
            expose::free(&library.enter()?, &mut epoch.handle)?;
            epoch.stage.into_iter().for_each(|stage| stage.free());
        }
        CONTEXTS.fetch_sub(1, SeqCst);
        Ok(())
    }
}
