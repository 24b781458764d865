//! Making a window on every member of a team, or on none.

use std::{
    ffi::{c_int, c_void},
    ptr::{self, NonNull},
    sync::{Arc, atomic::Ordering::SeqCst},
};

use transport_core::{
    Error, Result,
    backend::{Startup, Storage, Window},
    limits::Needs,
};

use crate::{
    FLAVOR, Flavor,
    buffer::Buffer,
    capabilities::{Engine, Version},
    ffi::{self, Comm, MPI_Aint, constant},
    library::Mpi,
    teams::{CONTEXTS, Team, TeamLock, Teams},
    window::{MpiWindow, Opened, free},
};

/// Sizes are rounded up to this, so that the parts of an allocation are aligned and do not share
/// a registration.
const GRAIN: usize = 64;

/// One of MPI's ways to make a window.
#[derive(Clone, Copy)]
enum Way {
    /// Gets Open MPI's `osc sm`, whatever its other components bid.
    AllocateShared,
    Allocate,
    Create(*mut u8),
}

pub(crate) struct Windows {
    teams: Arc<Teams>,
    version: Version,
    startup: Startup,
    /// Teams smaller than this get only shared windows. Open MPI 4's `osc rdma` gives the files of
    /// disjoint teams on a node the same name, so it is safe only for all of `MPI_COMM_WORLD`.
    smallest_team: usize,
}

impl Windows {
    pub(crate) fn new(teams: Arc<Teams>, startup: &Startup) -> Result<Self> {
        let (version, mut size) = (Version::get()?, 0);
        if version.is_open_mpi_4() {
            let mpi = teams.library().enter()?;
            // SAFETY: the world communicator is always live.
            unsafe { call!(mpi, MPI_Comm_size(ffi::RSMPI_COMM_WORLD, &mut size)) }?;
        }
        Ok(Self { teams, version, startup: startup.clone(), smallest_team: size as usize })
    }

    /// Finds what runs the world's allocated and attached windows. Open MPI shows that only by
    /// making them, and may fail to. Collective.
    pub(crate) fn probe(&mut self) -> Result<[Option<Engine>; 2]> {
        if FLAVOR == Flavor::Mpich {
            return Ok([Some(Engine::of_window("", &self.version)); 2]);
        }
        let (ranks, me) = ((0..self.startup.size()).collect(), self.startup.rank);
        let (world, memory) = (Team { id: u64::MAX, ranks, me }, Buffer::new(GRAIN));
        let probe = |storage| -> Result<_> {
            // SAFETY: the memory is freed only after the window is closed.
            let window = unsafe { self.expose(world.clone(), GRAIN, storage) }?;
            window.map(|window| window.close().map(|()| window.engine())).transpose()
        };
        let base = NonNull::new(memory.at(0)).expect("a buffer has an address");
        let (allocated, attached) = (probe(Storage::Allocate)?, probe(Storage::Attach(base))?);
        // SAFETY: no window is open.
        unsafe { memory.free() };
        if attached.is_some_and(|engine| engine != Engine::Rdma4) {
            self.smallest_team = 0;
        }
        Ok([allocated, attached])
    }

    /// The ways worth trying, in order. They are the same on every member.
    fn ways(&self, team: &Team, storage: Storage) -> Vec<Way> {
        let one_node = team.ranks.iter().all(|&rank| self.startup.is_local(rank));
        let (shared, general) = match storage {
            Storage::Allocate => (FLAVOR == Flavor::OpenMpi && one_node, Way::Allocate),
            Storage::Attach(base) => (false, Way::Create(base.as_ptr())),
            _ => return Vec::new(),
        };
        let general = (team.ranks.len() >= self.smallest_team).then_some(general);
        shared.then_some(Way::AllocateShared).into_iter().chain(general).collect()
    }

    /// Attached memory must be valid until the window is closed.
    pub(crate) unsafe fn expose(
        &self,
        team: Team,
        bytes: usize,
        storage: Storage,
    ) -> Result<Option<MpiWindow>> {
        let ways = self.ways(&team, storage);
        if ways.is_empty() {
            return Ok(None);
        }
        let willing = matches!(storage, Storage::Attach(_)) || self.fits(bytes, &team);
        let Some(locked) = self.teams.lock_to_create(&team, willing)? else { return Ok(None) };
        let comm = locked.hold_parent()?;
        // SAFETY: the communicator is live, and the caller vouches for attached memory.
        let mut tries = ways.iter().map(|&way| unsafe { self.try_way(&locked, comm, way, bytes) });
        let opened = tries.find_map(Result::transpose).transpose()?;
        if opened.is_none() {
            locked.release_parent()?;
        }
        drop(locked);
        // SAFETY: `sysconf` has no preconditions.
        let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
        // Open MPI yields inside its own waits when ranks outnumber cores.
        let crowded =
            FLAVOR != Flavor::OpenMpi && self.startup.ranks_on_machine as libc::c_long > cores;
        Ok(opened.map(|opened| MpiWindow::new(Arc::clone(&self.teams), team, opened, crowded)))
    }

    /// An allocation that does not fit hangs the other members, or raises SIGBUS later. Both MPIs
    /// back it with a file in /dev/shm. If each member's size would fit for all, their sum does.
    fn fits(&self, bytes: usize, team: &Team) -> bool {
        let sharers = team.ranks.len().min(self.startup.ranks_on_machine) as u128;
        let needed = (bytes as u128 + (1 << 16)) * sharers;
        let room =
            rustix::fs::statvfs("/dev/shm").or_else(|_| rustix::fs::statvfs(std::env::temp_dir()));
        let whole = usize::try_from(needed).unwrap_or(usize::MAX);
        // Open MPI wants a twentieth to spare.
        room.is_ok_and(|room| needed + needed / 16 <= room.f_bavail as u128 * room.f_frsize as u128)
            && Needs { files: 2, shared: whole, file_size: whole, ..Needs::default() }
                .require()
                .is_ok()
    }

    unsafe fn try_way(
        &self,
        locked: &TeamLock<'_>,
        comm: Comm,
        way: Way,
        bytes: usize,
    ) -> Result<Option<Opened>> {
        let library = self.teams.library();
        // SAFETY: the caller vouches for the communicator and the memory.
        let made = unsafe { self.open(&library.enter()?, comm, way, bytes) };
        let made = made.inspect_err(|error| tracing::debug!(%error, "MPI made no window")).ok();
        // A window that only some members have cannot be freed, since that waits for all.
        if !locked.all(made.is_some())? {
            return Ok(None);
        }
        let Some((mut opened, usable)) = made else { return Ok(None) };
        if locked.all(usable)? {
            CONTEXTS.fetch_add(1, SeqCst);
            return Ok(Some(opened));
        }
        // SAFETY: every member has the window, and frees it under this lock.
        unsafe { free(&library.enter()?, &mut opened.handle) }?;
        Ok(None)
    }

    /// Also says whether the window is usable. It is not if the CPU and MPI see two copies of the
    /// memory, since a rank could not store to one part while a peer puts to another. Nor is an
    /// allocation whose start has moved, which peers on this node reach at its old one.
    unsafe fn open(
        &self,
        mpi: &Mpi<'_>,
        comm: Comm,
        way: Way,
        bytes: usize,
    ) -> Result<(Opened, bool)> {
        let (mut handle, info) = (constant!(RSMPI_WIN_NULL), constant!(RSMPI_INFO_NULL));
        let (mut base, mut start, mut has_start) = (ptr::null_mut::<u8>(), ptr::null::<u8>(), 0);
        let (mut model, mut found) = (ptr::null::<c_int>(), 0);
        let (mut name, mut name_len) = ([0; ffi::MPI_MAX_OBJECT_NAME as usize + 1], 0);
        let (size, out) =
            (bytes.next_multiple_of(GRAIN) as MPI_Aint, (&raw mut base).cast::<c_void>());
        // SAFETY: the caller vouches for attached memory, and each attribute is a pointer.
        let unified = unsafe {
            match way {
                Way::AllocateShared => {
                    call!(mpi, MPI_Win_allocate_shared(size, 1, info, *comm, out, &mut handle))?
                }
                Way::Allocate => {
                    call!(mpi, MPI_Win_allocate(size, 1, info, *comm, out, &mut handle))?
                }
                Way::Create(memory) => {
                    base = memory;
                    let size = bytes as MPI_Aint;
                    call!(mpi, MPI_Win_create(base.cast(), size, 1, info, *comm, &mut handle))?;
                }
            }
            call!(mpi, MPI_Win_set_errhandler(handle, ffi::RSMPI_ERRORS_RETURN))?;
            call!(mpi, MPI_Win_get_name(handle, name.as_mut_ptr(), &mut name_len))?;
            let key = ffi::TRANSPORT_MPI_WIN_MODEL;
            call!(mpi, MPI_Win_get_attr(handle, key, (&raw mut model).cast(), &mut found))?;
            let key = ffi::TRANSPORT_MPI_WIN_BASE;
            call!(mpi, MPI_Win_get_attr(handle, key, (&raw mut start).cast(), &mut has_start))?;
            call!(mpi, MPI_Win_lock_all(ffi::TRANSPORT_MPI_MODE_NOCHECK, handle))?;
            found != 0 && *model == ffi::TRANSPORT_MPI_WIN_UNIFIED
        };
        let base =
            NonNull::new(base).ok_or_else(|| Error::library("MPI_Win_allocate", "no memory"))?;
        let attached = matches!(way, Way::Create(_));
        let skew = base.addr().get().checked_sub(start.addr()).filter(|_| has_start != 0);
        let usable = unified && skew.is_some_and(|skew| attached || skew == 0);
        if !attached {
            // SAFETY: MPI allocated these bytes, and no peer uses them before the next vote.
            unsafe {
                mpi.idle();
                base.write_bytes(0, bytes);
                call!(mpi, MPI_Win_sync(handle))?;
            }
        }
        let engine = Engine::of_window(&ffi::text(&name), &self.version);
        Ok((Opened { handle, engine, base, skew: skew.unwrap_or(0), attached }, usable))
    }
}
