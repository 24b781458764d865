//! The way into MPI: one lock for the process, the host's thread level, and waits that can end.

use std::{
    cell::UnsafeCell,
    ffi::c_int,
    hint,
    sync::atomic::{
        AtomicBool, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release},
    },
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use transport_core::{Error, Result};

use crate::{
    ffi::{self, Comm, constant},
    watchdog::{Limits, WaitTimer, Watchdog},
};

/// Not a `Mutex`, whose unlocking is a second atomic exchange: that is a large part of an 8-byte
/// put on shared memory.
static LOCKED: AtomicBool = AtomicBool::new(false);
static QUEUED: AtomicUsize = AtomicUsize::new(0);

const NAP: Duration = Duration::from_micros(50);

/// One session's access to MPI.
pub(crate) struct Library {
    /// Set if the host's thread level lets only this thread call MPI.
    pub(crate) only_thread: Option<ThreadId>,
    /// Whether it may be called at any time, also while the host calls it.
    pub(crate) is_unattended: bool,
    pub(crate) limits: Limits,
    watchdog: Watchdog,
}

impl Library {
    pub(crate) fn new(limits: Limits) -> Result<Self> {
        Ok(Self {
            only_thread: None,
            is_unattended: false,
            limits,
            watchdog: Watchdog::start(limits)?,
        })
    }

    /// Takes the lock.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Mpi<'_>> {
        if self.only_thread.is_some() {
            self.check_thread()?;
        }
        if LOCKED.swap(true, Acquire) {
            queue(None);
        }
        Ok(Mpi(&self.watchdog))
    }

    /// Takes the lock, unless its holder seems stuck or this thread may not call MPI.
    pub(crate) fn try_enter(&self, timeout: Duration) -> Option<Mpi<'_>> {
        self.check_thread().ok()?;
        queue(Some(Instant::now() + timeout)).then(|| Mpi(&self.watchdog))
    }

    /// Keeps a thread that polls from starving those that wait for the lock.
    #[inline]
    pub(crate) fn give_way(&self) {
        if QUEUED.load(Relaxed) > 0 {
            thread::yield_now();
        }
    }

    fn check_thread(&self) -> Result<()> {
        match self.only_thread {
            Some(only) if only != thread::current().id() => Err(wrong_thread()),
            _ => Ok(()),
        }
    }

    /// Polls `done` without the lock held, within the session's limits.
    pub(crate) fn wait_until(
        &self,
        call: &'static str,
        peer: Option<usize>,
        mut done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let mut timer = WaitTimer::new(self.limits);
        while !done()? {
            if timer.check(call, peer)? < 100 * NAP {
                thread::yield_now();
            } else {
                thread::sleep(NAP);
            }
        }
        Ok(())
    }

    /// Waits for `request`, which must be live or null. `MPI_Wait` would keep the lock and spin.
    pub(crate) unsafe fn wait(
        &self,
        call: &'static str,
        peer: Option<usize>,
        mut request: ffi::MPI_Request,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the request.
        self.wait_until(call, peer, || unsafe { self.enter()?.test(&mut request) })
    }

    /// A private copy of `comm`, which must be live, whose errors are returned. Collective.
    pub(crate) unsafe fn duplicate(&self, comm: Comm) -> Result<Comm> {
        // MPI may write the new handle as late as the request's completion.
        let copy = Box::into_raw(Box::new(constant!(RSMPI_COMM_NULL)));
        let mut request = constant!(RSMPI_REQUEST_NULL);
        // SAFETY: the handle's box is freed only once the request is complete.
        unsafe {
            let mpi = self.enter()?;
            call!(mpi, MPI_Comm_idup(*comm, copy, &mut request))?;
            drop(mpi);
            self.wait("MPI_Comm_idup", None, request)?;
            let (mpi, copy) = (self.enter()?, *Box::from_raw(copy));
            call!(mpi, MPI_Comm_set_errhandler(copy, ffi::RSMPI_ERRORS_RETURN))?;
            Ok(Comm(copy))
        }
    }
}

pub(crate) fn wrong_thread() -> Error {
    Error::Invalid(
        "the host started MPI below MPI_THREAD_SERIALIZED, so only the thread that started it may \
         communicate: ask MPI_Init_thread for more"
            .into(),
    )
}

#[cold]
fn queue(deadline: Option<Instant>) -> bool {
    QUEUED.fetch_add(1, Relaxed);
    let mut tries = 0_u32;
    let locked = loop {
        if !LOCKED.load(Relaxed) && !LOCKED.swap(true, Acquire) {
            break true;
        }
        tries = tries.saturating_add(1);
        match tries {
            0..64 => hint::spin_loop(),
            64..256 => thread::yield_now(),
            _ if deadline.is_some_and(|end| Instant::now() > end) => break false,
            _ => thread::sleep(NAP),
        }
    };
    QUEUED.fetch_sub(1, Relaxed);
    locked
}

/// Proof that this thread holds the lock.
pub(crate) struct Mpi<'a>(&'a Watchdog);

impl Mpi<'_> {
    #[inline]
    pub(crate) fn calling(&self, call: &'static &'static str) {
        self.0.calling(call);
    }

    /// Names the world rank that the next calls wait for.
    #[inline]
    pub(crate) fn awaiting(&self, peer: usize) {
        self.0.awaiting(peer);
    }

    /// Tells the watchdog that what follows is not a call.
    pub(crate) fn idle(&self) {
        self.0.returned();
    }

    /// Whether `request`, which must be live or null, is complete. If so it is null now.
    #[inline]
    pub(crate) unsafe fn test(&self, request: &mut ffi::MPI_Request) -> Result<bool> {
        let mut done: c_int = 0;
        // SAFETY: the caller vouches for the request.
        unsafe { call!(self, MPI_Test(request, &mut done, ffi::RSMPI_STATUS_IGNORE)) }?;
        Ok(done != 0)
    }
}

impl Drop for Mpi<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.returned();
        LOCKED.store(false, Release);
    }
}

/// State that the lock protects, so that it needs none of its own. It is gone once closed.
pub(crate) struct Guarded<T>(UnsafeCell<Option<T>>);

// SAFETY: each `T` in this crate is plain data and MPI handles, which any thread may use under
// the lock.
unsafe impl<T> Send for Guarded<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub(crate) fn new(state: T) -> Self {
        Self(UnsafeCell::new(Some(state)))
    }

    #[inline]
    pub(crate) fn with<R>(
        &self,
        library: &Library,
        work: impl FnOnce(&Mpi<'_>, &mut T) -> Result<R>,
    ) -> Result<R> {
        let mpi = library.enter()?;
        // SAFETY: we hold the one lock, which is not reentrant.
        let state = unsafe { &mut *self.0.get() };
        work(&mpi, state.as_mut().ok_or_else(closed)?)
    }

    pub(crate) fn close(&self, library: &Library) -> Result<T> {
        let _mpi = library.enter()?;
        // SAFETY: as in `with`.
        unsafe { &mut *self.0.get() }.take().ok_or_else(closed)
    }
}

#[cold]
fn closed() -> Error {
    Error::Closed("this MPI window or communicator has been closed".into())
}
