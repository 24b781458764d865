//! How a team gets safely into MPI's blocking calls.
//!
//! The safe layer admits one team of a world at a time. But a blocking call keeps the library's
//! lock, so if two threads made such calls for two worlds, each rank might admit a different one,
//! and both would wait for ever. So a process has one lock, and a team goes ahead only when a
//! vote shows that every member holds its own.

use std::{
    collections::{HashMap, hash_map::Entry},
    ffi::c_int,
    hash::{DefaultHasher, Hash, Hasher},
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use transport_core::{
    Result,
    backend::{Members, lock},
};

use crate::{
    bootstrap::Shared,
    buffer::Buffer,
    capabilities::MAX_CONTEXTS,
    ffi::{self, Comm, constant},
    library::{Guarded, Library},
    messages::Messages,
    receiver::Receiver,
};

pub(crate) const MESSAGE_TAG: c_int = 0;
const CREATION_TAG: c_int = 1;
const FIRST_VOTE_TAG: c_int = 2;

static LOCKED: AtomicBool = AtomicBool::new(false);
/// Our live windows and team communicators, over all worlds.
pub(crate) static CONTEXTS: AtomicUsize = AtomicUsize::new(0);

/// The ranks of a team.
#[derive(Clone)]
pub(crate) struct Team {
    pub(crate) id: u64,
    pub(crate) ranks: Box<[usize]>,
    pub(crate) me: usize,
}

impl From<Members<'_>> for Team {
    fn from(members: Members<'_>) -> Self {
        Self { id: members.team, ranks: members.ranks.into(), me: members.me }
    }
}

/// For each list of ranks that has windows, their communicator and their number.
type Parents = HashMap<Box<[usize]>, (Comm, usize)>;

/// What the teams of one world share.
pub(crate) struct Teams {
    pub(crate) session: Arc<Shared>,
    world: Guarded<Comm>,
    pub(crate) receiver: Receiver,
    size: usize,
    vote_tags: u64,
    /// An entry changes only under a [`TeamLock`] of its ranks, so they agree on it.
    parents: Mutex<Parents>,
    /// Communicators to free later, because a group's drop must not wait for the library's lock.
    retired: Mutex<Vec<Comm>>,
}

impl Teams {
    /// Takes over `world`, which must be live.
    pub(crate) unsafe fn new(
        session: Arc<Shared>,
        world: Comm,
        size: usize,
        messages: Messages,
    ) -> Result<Self> {
        let (mut largest, mut found) = (ptr::null::<c_int>(), 0);
        let (mpi, key) = (session.library.enter()?, ffi::TRANSPORT_MPI_TAG_UB);
        // SAFETY: this attribute is a pointer to an int.
        let largest = unsafe {
            let value = (&raw mut largest).cast();
            call!(mpi, MPI_Comm_get_attr(ffi::RSMPI_COMM_WORLD, key, value, &mut found))?;
            if found != 0 { *largest } else { 32767 }
        };
        drop(mpi);
        let (world, vote_tags) = (Guarded::new(world), (largest - FIRST_VOTE_TAG) as u64);
        let receiver = Receiver::new(messages);
        let (parents, retired) = Default::default();
        Ok(Self { session, world, receiver, size, vote_tags, parents, retired })
    }

    #[inline]
    pub(crate) fn library(&self) -> &Library {
        &self.session.library
    }

    /// Waits until `team` has the lock on all its members. `None` means that one was not `willing`.
    pub(crate) fn lock_team<'a>(
        &'a self,
        team: &'a Team,
        willing: bool,
    ) -> Result<Option<TeamLock<'a>>> {
        const BUSY: u8 = 1;
        const UNWILLING: u8 = 2;
        let mut attempt = 0;
        loop {
            let locked = (!LOCKED.swap(true, SeqCst)).then(|| TeamLock { teams: self, team });
            let busy = if locked.is_some() { 0 } else { BUSY };
            match self.vote(team, busy | if willing { 0 } else { UNWILLING })? {
                0 => return Ok(locked),
                BUSY => drop(locked),
                _ => return Ok(None),
            }
            // Rival teams pause for different times, and the members of one for the same.
            attempt += 1;
            thread::sleep(Duration::from_micros(
                hash((team.id, attempt)) % (100 << attempt.min(8)),
            ));
        }
    }

    /// As [`lock_team`](Self::lock_team), in order to make a window or communicator. MPICH aborts when it
    /// has no context left, so a member that is short of them is not willing.
    pub(crate) fn lock_to_create<'a>(
        &'a self,
        team: &'a Team,
        willing: bool,
    ) -> Result<Option<TeamLock<'a>>> {
        self.free_retired()?;
        self.lock_team(team, willing && CONTEXTS.load(SeqCst) < MAX_CONTEXTS)
    }

    /// The bitwise or of every member's `flags`, by dissemination. It needs no communicator for
    /// the team, as it must run before one is made.
    fn vote(&self, team: &Team, flags: u8) -> Result<u8> {
        const CALL: &str = "the vote on an MPI window or communicator";
        let (library, size, byte) = (self.library(), team.ranks.len(), constant!(RSMPI_UINT8_T));
        let tag = FIRST_VOTE_TAG + (hash(team.id) % self.vote_tags) as c_int;
        let ballots = Buffer::copy_of(&[flags, 0]);
        let (mine, theirs) = (ballots.at::<u8>(0), ballots.at::<u8>(1));
        for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < size) {
            let to = team.ranks[(team.me + distance) % size];
            let from = team.ranks[(team.me + size - distance) % size];
            let [mut send, mut receive] = [constant!(RSMPI_REQUEST_NULL); 2];
            // SAFETY: the ballots are left alone until both requests are done.
            unsafe {
                self.world.with(library, |mpi, world| {
                    let (from, to, world) = (from as c_int, to as c_int, **world);
                    call!(mpi, MPI_Irecv(theirs.cast(), 1, byte, from, tag, world, &mut receive))?;
                    call!(mpi, MPI_Isend(mine.cast(), 1, byte, to, tag, world, &mut send))
                })?;
                library.wait_until(CALL, Some(from), || {
                    self.receiver.set_aside(library)?;
                    library.enter()?.test(&mut receive)
                })?;
                library.wait(CALL, Some(to), send)?;
                *mine |= *theirs;
            }
        }
        // SAFETY: every request is done.
        unsafe {
            let all = *mine;
            ballots.free();
            Ok(all)
        }
    }

    /// Takes back a communicator that is no longer used.
    pub(crate) fn retire(&self, comm: Comm) {
        lock(&self.retired).push(comm);
    }

    fn free_retired(&self) -> Result<()> {
        self.world.with(self.library(), |mpi, _| {
            lock(&self.retired).drain(..).try_for_each(|mut comm| {
                CONTEXTS.fetch_sub(1, SeqCst);
                // SAFETY: its group or its windows have gone, with no collective under way.
                unsafe { call!(mpi, MPI_Comm_free(&mut comm.0)) }
            })
        })
    }

    pub(crate) fn close(&self) -> Result<()> {
        self.free_retired()?;
        let mut world = self.world.close(self.library())?;
        let mpi = self.library().enter()?;
        // SAFETY: the communicator is ours, and was live until now.
        unsafe { call!(mpi, MPI_Comm_free(&mut world.0)) }
    }
}

/// Every member of a team is here, ready to block in MPI.
pub(crate) struct TeamLock<'a> {
    teams: &'a Teams,
    team: &'a Team,
}

impl TeamLock<'_> {
    /// Whether every member says yes.
    pub(crate) fn all(&self, yes: bool) -> Result<bool> {
        Ok(self.teams.vote(self.team, u8::from(!yes))? == 0)
    }

    /// A new communicator for the team, whose errors are returned.
    pub(crate) fn communicator(&self) -> Result<Comm> {
        let ranks: Vec<_> = self.team.ranks.iter().map(|&rank| rank as c_int).collect();
        let [mut all, mut some] = [constant!(RSMPI_GROUP_NULL); 2];
        let mut comm = constant!(RSMPI_COMM_NULL);
        // SAFETY: the ranks are distinct ranks of the world, and each handle is made before its use.
        self.teams.world.with(self.teams.library(), |mpi, world| unsafe {
            call!(mpi, MPI_Comm_group(**world, &mut all))?;
            call!(mpi, MPI_Group_incl(all, ranks.len() as c_int, ranks.as_ptr(), &mut some))?;
            call!(mpi, MPI_Comm_create_group(**world, some, CREATION_TAG, &mut comm))?;
            call!(mpi, MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_RETURN))?;
            call!(mpi, MPI_Group_free(&mut some))?;
            call!(mpi, MPI_Group_free(&mut all))?;
            Ok(Comm(comm))
        })
    }

    /// The communicator to make a window from, until [`release_parent`](Self::release_parent).
    ///
    /// MPICH names a window after that communicator's context, which it gives out again once that
    /// is freed. A later window would then get the operations of a live one.
    pub(crate) fn hold_parent(&self) -> Result<Comm> {
        let Teams { world, size, parents, .. } = self.teams;
        if self.team.ranks.iter().copied().eq(0..*size) {
            return world.with(self.teams.library(), |_, world| Ok(*world));
        }
        let mut parents = lock(parents);
        let (comm, windows) = match parents.entry(self.team.ranks.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let comm = self.communicator()?;
                CONTEXTS.fetch_add(1, SeqCst);
                entry.insert((comm, 0))
            }
        };
        *windows += 1;
        Ok(*comm)
    }

    /// Follows the freeing of a window, or a failure to make it.
    pub(crate) fn release_parent(&self) -> Result<()> {
        let mut parents = lock(&self.teams.parents);
        let Some((comm, windows)) = parents.get_mut(&self.team.ranks) else { return Ok(()) };
        *windows -= 1;
        if *windows > 0 {
            return Ok(());
        }
        self.teams.retire(*comm);
        parents.remove(&self.team.ranks);
        Ok(())
    }
}

impl Drop for TeamLock<'_> {
    fn drop(&mut self) {
        LOCKED.store(false, SeqCst);
    }
}

/// The same on every rank of a build.
fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
