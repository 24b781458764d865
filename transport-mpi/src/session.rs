//! One world's hold on MPI, which is also how its ranks find each other.

use std::{fmt, mem, sync::Arc, thread};

use transport_core::{
    Error, Result, Settings,
    backend::{Bootstrap, Startup, Transport},
};

use crate::{
    backend::Backend,
    bootstrap::Shared,
    ffi::{self, Comm, constant},
    library::{Guarded, Library, Mpi, wrong_thread},
    process::{self, Lease},
    watchdog::Limits,
};

/// The ranks of an MPI communicator, ready to start a world. Making one is collective.
///
/// It talks on private copies of the communicator, so it never sees the host's messages.
pub struct Session(Arc<Shared>);

impl Session {
    /// Joins `MPI_COMM_WORLD`.
    ///
    /// If MPI is not running, this starts it and has it finalized when the process exits, so one
    /// world can follow another. If the host started it, this is [`adopt`](Self::adopt).
    pub fn init(settings: &Settings) -> Result<Self> {
        process::start(Limits::read(settings)?)?;
        // SAFETY: the world communicator is always live.
        unsafe { Self::open(settings, !process::is_ours(), || constant!(RSMPI_COMM_WORLD)) }
    }

    /// Joins the host's communicator, named by its Fortran handle (`MPI_Comm_c2f`). MPI is
    /// neither started nor finalized, and the host may free the communicator afterwards.
    ///
    /// Below `MPI_THREAD_SERIALIZED`, calls from any thread but MPI's main one are errors. Below
    /// `MPI_THREAD_MULTIPLE`, a progress thread is refused, as it would race with the host.
    ///
    /// # Safety
    ///
    /// The handle must name a live communicator, or `MPI_COMM_NULL`. The host must not finalize
    /// MPI before the world has ended, and below `MPI_THREAD_MULTIPLE` must not call MPI while
    /// another thread is in a call on this world.
    pub unsafe fn adopt(fortran_comm_handle: i32, settings: &Settings) -> Result<Self> {
        // SAFETY: `open` calls this under the lock with MPI running; the caller vouches for the rest.
        unsafe { Self::open(settings, true, || ffi::RSMPI_Comm_f2c(fortran_comm_handle)) }
    }

    /// A `guest` shares MPI with a host that calls it too.
    unsafe fn open(
        settings: &Settings,
        guest: bool,
        comm: impl FnOnce() -> ffi::MPI_Comm,
    ) -> Result<Self> {
        let mut library = Library::new(Limits::read(settings)?)?;
        if !process::is_running(&library)? {
            return Err(Error::Invalid("call MPI_Init before adopting a communicator".into()));
        }
        let lease = Lease::new();
        let (mpi, mut inter, mut rank, mut size) = (library.enter()?, 0, 0, 0);
        let (any_thread, unattended) = check_thread_level(&mpi, settings, guest)?;
        let host = comm();
        // SAFETY: zero is a valid value of every MPI's handle, and Open MPI's for an unknown one.
        if host == constant!(RSMPI_COMM_NULL) || host == unsafe { mem::zeroed() } {
            return Err(Error::Invalid("cannot adopt a null MPI communicator".into()));
        }
        // SAFETY: the caller vouches for the communicator.
        unsafe {
            call!(mpi, MPI_Comm_test_inter(host, &mut inter))?;
            call!(mpi, MPI_Comm_rank(host, &mut rank))?;
            call!(mpi, MPI_Comm_size(host, &mut size))?;
        }
        drop(mpi);
        if inter != 0 {
            return Err(Error::Invalid("cannot adopt an MPI intercommunicator".into()));
        }
        library.only_thread = (!any_thread).then(|| thread::current().id());
        library.is_unattended = unattended;
        // SAFETY: as above.
        let comm = Guarded::new(unsafe { library.duplicate(Comm(host)) }?);
        let (rank, size) = (rank as usize, size as usize);
        tracing::debug!(rank, size, any_thread, "joined an MPI communicator");
        Ok(Self(Arc::new(Shared { library, lease, comm, rank, size })))
    }

    /// The channel between the ranks, from which any backend can start.
    pub fn bootstrap(&self) -> Arc<dyn Bootstrap> {
        self.0.clone()
    }

    /// Starts the MPI backend, with a `startup` made from [`bootstrap`](Self::bootstrap).
    /// Collective.
    pub fn start(&self, startup: &Startup) -> Result<Box<dyn Transport>> {
        let Shared { library, comm, rank, size, .. } = &*self.0;
        if (startup.rank, startup.size()) != (*rank, *size) {
            return Err(Error::Invalid(format!(
                "{startup:?} does not match MPI, where this is rank {rank} of {size}"
            )));
        }
        let comm = comm.with(library, |_, comm| Ok(*comm))?;
        // SAFETY: the communicator is live until the bootstrap is finalized.
        Ok(Box::new(unsafe { Backend::start(Arc::clone(&self.0), comm, startup) }?))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session(rank {} of {})", self.0.rank, self.0.size)
    }
}

/// Refuses what MPI's thread level forbids, and says whether any thread may call.
fn check_thread_level(mpi: &Mpi<'_>, settings: &Settings, guest: bool) -> Result<(bool, bool)> {
    let (mut level, mut main) = (0, 0);
    // SAFETY: any thread may ask these at any level.
    unsafe {
        call!(mpi, MPI_Query_thread(&mut level))?;
        call!(mpi, MPI_Is_thread_main(&mut main))?;
    }
    let any_thread = level >= constant!(RSMPI_THREAD_SERIALIZED);
    if !any_thread && main == 0 {
        return Err(wrong_thread());
    }
    let unattended = level == constant!(RSMPI_THREAD_MULTIPLE) || !guest && any_thread;
    if !unattended && settings.text("TRANSPORT_PROGRESS") == Some("thread") {
        return Err(Error::Invalid(
            "TRANSPORT_PROGRESS=thread would call MPI while the host does: have MPI_Init_thread \
             provide MPI_THREAD_MULTIPLE, or drive progress from the host"
                .into(),
        ));
    }
    Ok((any_thread, unattended))
}
