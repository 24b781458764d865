//! Registered memory, and the way to the other members' memory.

use std::{
    cell::Cell,
    mem::ManuallyDrop,
    ptr::NonNull,
    rc::Rc,
    sync::{
        Arc, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use transport_core::{
    Error, Result,
    backend::{Atomic, Place, Posted, Reach, Ticket, Window},
    rank_table::RankTable,
    rdma::{PerEndpoint, Unregistered},
};

use crate::{
    atomic::{Native, Operands},
    endpoint::{Endpoint, State},
    registry::Registration,
    rma::Remote,
};

/// Dropping it without closing leaves the memory registered until the endpoint closes.
pub(crate) struct OfiWindow {
    endpoint: Arc<Endpoint>,
    /// The rank's main endpoint, if `endpoint` is a dedicated one.
    main: Option<Arc<Endpoint>>,
    base: NonNull<u8>,
    len: usize,
    me: usize,
    /// The world rank, address and key for peers, or why there are none.
    key: Result<[u64; 3]>,
    unregistered: Unregistered,
    /// Touched only under the endpoint's lock, so a drop must leave this alone.
    registration: ManuallyDrop<Cell<Option<Rc<Registration>>>>,
    members: Arc<Members>,
    /// The same memory through dedicated endpoints.
    views: PerEndpoint<OfiWindow>,
}

/// What a window shares with its views.
#[derive(Default)]
struct Members {
    /// The first byte of each that has connected, with the world's rank as its peer.
    first: RankTable<Remote>,
    closed: AtomicBool,
}

// SAFETY: `base` is never followed, and the endpoint's lock guards the cell.
unsafe impl Send for OfiWindow {}
// SAFETY: as for `Send`.
unsafe impl Sync for OfiWindow {}

impl OfiWindow {
    /// Opens `len` bytes at `base` to the world's `ranks`, of which this one is at position `me`.
    /// If they cannot be registered, peers reach them by messages.
    ///
    /// # Safety
    ///
    /// The memory must be valid until [`Window::close`] succeeds.
    pub(crate) unsafe fn attach(
        endpoint: &Arc<Endpoint>,
        base: NonNull<u8>,
        len: usize,
        ranks: &[usize],
        me: usize,
    ) -> Result<Self> {
        let mut state = endpoint.enter()?;
        // SAFETY: by the contract.
        let registration = unsafe { state.library.registry.region(base.as_ptr(), len) };
        let key = registration
            .as_ref()
            .map(|own| [ranks[me] as u64, own.base, own.key])
            .map_err(Error::clone);
        Ok(Self {
            endpoint: endpoint.clone(),
            main: None,
            base,
            len,
            me,
            unregistered: key
                .as_ref()
                .err()
                .map(|why| Unregistered::because(len, why))
                .unwrap_or_default(),
            key,
            registration: ManuallyDrop::new(Cell::new(registration.ok())),
            members: Arc::default(),
            views: PerEndpoint::default(),
        })
    }

    fn view(&self, dedicated: &Arc<Endpoint>) -> Self {
        Self {
            endpoint: dedicated.clone(),
            main: Some(self.endpoint.clone()),
            key: self.key.clone(),
            unregistered: Unregistered::default(),
            registration: ManuallyDrop::default(),
            members: self.members.clone(),
            views: PerEndpoint::default(),
            ..*self
        }
    }

    pub(crate) fn require_registered(&self) -> Result<()> {
        self.key.clone().map(drop)
    }

    #[inline]
    pub(crate) fn enter(&self, place: Place) -> Result<(MutexGuard<'_, State>, Remote)> {
        let mut state = self.endpoint.enter()?;
        if self.members.closed.load(Relaxed) {
            return Err(Error::Closed("the region has been closed".into()));
        }
        let unknown = || Error::Invalid(format!("member {} has no window", place.member));
        let mut remote = self.members.first.get(place.member).ok_or_else(unknown)?.at(place.offset);
        remote.peer = state.position(remote.peer)?;
        Ok((state, remote))
    }

    #[inline]
    fn post(
        &self,
        place: Place,
        post: impl FnOnce(&mut State, Remote) -> Result<Posted>,
    ) -> Result<Posted> {
        let (mut state, remote) = self.enter(place)?;
        let posted = post(&mut state, remote)?;
        // The rank's progress does not drive a dedicated endpoint.
        if posted == Posted::TryAgain && self.main.is_some() {
            self.endpoint.poll(&mut state)?;
        }
        Ok(posted)
    }
}

fn decode(member: usize, key: &[u8]) -> Result<Remote> {
    let (&[peer, address, key], []) = key.as_chunks() else {
        let len = key.len();
        return Err(Error::Protocol(format!("rank {member} sent a key of {len} bytes, not 24")));
    };
    let [peer, address, key] = [peer, address, key].map(u64::from_le_bytes);
    Ok(Remote { peer: peer as usize, address, key })
}

// SAFETY: the memory is the caller's, and none is mapped. A ticket is done only once its operation
// and all earlier ones to that peer have completed at the target.
unsafe impl Window for OfiWindow {
    fn base(&self) -> NonNull<u8> {
        self.base
    }

    fn key(&self) -> Vec<u8> {
        self.key.as_ref().map(|key| key.map(u64::to_le_bytes).concat()).unwrap_or_default()
    }

    unsafe fn connect(&mut self, member: usize, key: &[u8]) -> Result<Reach> {
        if key.is_empty() {
            self.unregistered.note(member == self.me);
            return Ok(Reach::default());
        }
        let in_use = || Error::Invalid("a window cannot connect once it is in use".into());
        Arc::get_mut(&mut self.members)
            .ok_or_else(in_use)?
            .first
            .push(member, decode(member, key)?);
        Ok(Reach::new(None, true))
    }

    fn can_connect_later(&self) -> bool {
        self.key.is_ok()
    }

    unsafe fn connect_later(&self, member: usize, key: &[u8]) -> Result<()> {
        self.members.first.insert(member, decode(member, key)?);
        Ok(())
    }

    unsafe fn put(&self, to: Place, data: *const u8, len: usize) -> Result<Posted> {
        // SAFETY: the contract is the same.
        self.post(to, |state, to| unsafe { self.endpoint.put(state, to, data, len) })
    }

    unsafe fn get(&self, from: Place, data: *mut u8, len: usize) -> Result<Posted> {
        // SAFETY: the contract is the same.
        self.post(from, |state, from| unsafe { self.endpoint.get(state, from, data, len) })
    }

    unsafe fn atomic(&self, at: Place, atomic: &Atomic) -> Result<Posted> {
        let &Atomic { scalar, op, count, operand, expected, result, .. } = atomic;
        let lacking = || Error::library("fi_atomic", format_args!("there is no {op} for {scalar}"));
        let native = Native::new(scalar, op, !result.is_null()).ok_or_else(lacking)?;
        let operands = Operands { count, operand, expected, result };
        // SAFETY: the contract is the same.
        self.post(at, |state, at| unsafe { self.endpoint.atomic(state, at, native, operands) })
    }

    fn flush(&self, member: usize) -> Result<Posted> {
        self.post(Place { member, offset: 0 }, |state, first| self.endpoint.flush(state, first))
    }

    fn fence(&self, member: usize) -> Result<bool> {
        if self.endpoint.traits.fence {
            let (mut state, first) = self.enter(Place { member, offset: 0 })?;
            state.fence(first);
        }
        Ok(self.endpoint.traits.fence)
    }

    fn on_endpoint(&self, endpoint: usize) -> Option<&dyn Window> {
        let dedicated = self.endpoint.dedicated.get(endpoint)?;
        Some(self.views.get_or_init(endpoint, || self.view(dedicated))?)
    }

    unsafe fn test(&self, ticket: Ticket) -> Result<bool> {
        if self.main.is_some() && !self.endpoint.test(ticket)? {
            self.endpoint.poll(&mut *self.endpoint.enter()?)?;
        }
        self.endpoint.test(ticket)
    }

    unsafe fn abandon(&self, ticket: Ticket) -> bool {
        self.endpoint.abandon(ticket)
    }

    fn close(&self) -> Result<()> {
        let mut state = self.endpoint.enter()?;
        self.members.closed.store(true, Relaxed);
        let (registry, start) = (&mut state.library.registry, self.base.as_ptr());
        self.registration.take().map_or(Ok(()), |own| registry.withdraw(start, self.len, own))
    }
}
