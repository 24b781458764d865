//! Memory that peers reach through a backend.

use std::{
    num::NonZeroUsize,
    ptr::{self, NonNull},
};

use super::{AtomicOp, Members, Scalar};
use crate::{
    error::{Error, Result},
    op::Ops,
};

/// The arguments of a window creation: which memory a team is to register.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
#[doc(alias("window", "registration"))]
pub struct Exposure<'a> {
    /// Who takes part.
    pub members: Members<'a>,
    /// This rank's size, which is never zero. Members may differ.
    pub bytes: usize,
    /// Where the memory comes from. All members ask for the same kind.
    pub storage: Storage,
}

/// Where a window's memory comes from. A backend declines kinds that it does not know.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Storage {
    /// The backend allocates it, zeroed, at any alignment.
    Allocate,
    /// It exists already, at this address.
    Attach(NonNull<u8>),
}

/// The routes to one member's memory: a mapping, the library's RMA, or else messages.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
#[doc(alias("route", "mapping"))]
pub struct Reach {
    /// The member's base in this process, at the same offset within a page as in its own.
    pub mapped: Option<NonNull<u8>>,
    /// Whether the window's `put`, `get`, `atomic` and `flush` work for this member.
    pub library: bool,
}

impl Reach {
    /// Sets both fields.
    pub fn new(mapped: Option<NonNull<u8>>, library: bool) -> Self {
        Self { mapped, library }
    }
}

/// A remote address: a member, and a displacement in its window.
#[derive(Debug, Clone, Copy)]
#[doc(alias("displacement", "remote address"))]
pub struct Place {
    /// The position of its owner in the team.
    pub member: usize,
    /// Bytes from the owner's [`Window::base`].
    pub offset: usize,
}

/// The answer to a post.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Posted {
    /// The caller's buffers are free again, and any result is in them.
    Done,
    /// [`Done`](Self::Done), and a write is visible at its target, so it needs no flush.
    Visible,
    /// The buffers will be free once [`Window::test`] says true.
    Pending(Ticket),
    /// A queue is full and nothing was posted. The caller drives progress and posts again.
    TryAgain,
    /// The buffer of a put or get cannot be registered, and nothing was posted. The caller posts it
    /// again in pieces of at most this many bytes, which the backend copies.
    Split(NonZeroUsize),
}

/// A backend's request handle for a pending operation, such as a slot or an `MPI_Request`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(alias("request", "handle"))]
pub struct Ticket(pub usize);

/// One atomic operation on each of `count` adjacent cells. The buffers are aligned for the type
/// and do not overlap.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Atomic {
    /// The type of the cells.
    pub scalar: Scalar,
    /// What to do.
    pub op: AtomicOp,
    /// From 1 to [`Capabilities::max_atomic_count`](super::Capabilities::max_atomic_count), and
    /// always 1 for compare-swap.
    pub count: usize,
    /// `count` operands, or null for a load.
    pub operand: *const u8,
    /// The expected value of a compare-swap, else null.
    pub expected: *const u8,
    /// Room for `count` old values, or null if they are not wanted. Never null for load, swap and
    /// compare-swap, and always null for store.
    pub result: *mut u8,
}

impl Atomic {
    /// An operation whose buffers are all still null.
    pub fn new(scalar: Scalar, op: AtomicOp, count: usize) -> Self {
        let (operand, expected, result) = (ptr::null(), ptr::null(), ptr::null_mut());
        Self { scalar, op, count, operand, expected, result }
    }
}

// SAFETY: this only describes an operation; whoever posts it vouches for the pointers.
unsafe impl Send for Atomic {}
// SAFETY: as for `Send`.
unsafe impl Sync for Atomic {}

/// One rank's part of a region or of several small ones, and its way to the other parts.
///
/// Posts must not allocate in the steady state. Small puts and non-fetching atomics should copy
/// their data and answer [`Posted::Done`], because the caller waits for anything else before it
/// posts the next. Operations may take effect in any order until a flush.
///
/// Dropping a window must not wait for other ranks. One that was not closed may still be written
/// to by peers, so its memory must then be leaked unless that is harmless.
///
/// # Safety
///
/// - [`base`](Self::base) is valid for the exposed size until `close`. Each
///   [`Reach::mapped`] is valid for its member's size until the window is *dropped*, even after
///   `close` and [`finalize`](super::Transport::finalize).
/// - An operation touches only the bytes it names, leaves the caller's buffers alone once it is
///   reported done, and leaves the target alone once a later flush is.
pub unsafe trait Window: Send + Sync {
    /// The start of this rank's memory.
    fn base(&self) -> NonNull<u8>;

    /// What the other members need in order to [`connect`](Self::connect) to this one.
    fn key(&self) -> Vec<u8>;

    /// Learns one member's key. Called for every member in order, this rank included, except those
    /// that declined the window.
    ///
    /// # Safety
    ///
    /// `key` must come from that member's window of the same exposure.
    unsafe fn connect(&mut self, member: usize, key: &[u8]) -> Result<Reach>;

    /// Whether a member's key may come later, through [`connect_later`](Self::connect_later).
    ///
    /// If every member of a large team says so, [`connect`](Self::connect) is called only for
    /// those on this node, and the library must then reach all the others.
    fn can_connect_later(&self) -> bool {
        false
    }

    /// Learns the key of a member that has not been connected, before the first post, flush or
    /// fence for it. Other threads may be using the window.
    ///
    /// # Safety
    ///
    /// As for [`connect`](Self::connect).
    unsafe fn connect_later(&self, _member: usize, _key: &[u8]) -> Result<()> {
        Err(declined("connect_later"))
    }

    /// Called once every member has connected.
    fn connected(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether `ops`, each of which the capabilities list, stay atomic when mixed on one cell.
    fn can_mix(&self, _scalar: Scalar, _ops: Ops) -> bool {
        true
    }

    /// Writes `len` bytes, at most [`Capabilities::max_transfer`](super::Capabilities).
    ///
    /// # Safety
    ///
    /// The target must be in bounds and `data` readable until the operation is done or
    /// [abandoned](Self::abandon). `data` is ordinary, unregistered memory.
    unsafe fn put(&self, _to: Place, _data: *const u8, _len: usize) -> Result<Posted> {
        Err(declined("put"))
    }

    /// Reads `len` bytes.
    ///
    /// # Safety
    ///
    /// As for [`put`](Self::put), with `data` writable.
    unsafe fn get(&self, _from: Place, _data: *mut u8, _len: usize) -> Result<Posted> {
        Err(declined("get"))
    }

    /// Runs an atomic that the capabilities list. A fetching one has taken effect once it is done.
    ///
    /// # Safety
    ///
    /// As for [`put`](Self::put), for each buffer of `atomic`; and the cells must be aligned.
    unsafe fn atomic(&self, _at: Place, _atomic: &Atomic) -> Result<Posted> {
        Err(declined("atomic"))
    }

    /// Done once every put and atomic that any thread posted to `member` before this call is
    /// visible in its memory. It may block if the library has no other way, provided that the
    /// library serves peers meanwhile.
    fn flush(&self, _member: usize) -> Result<Posted> {
        Err(declined("flush"))
    }

    /// Orders without waiting: each put and atomic that was posted to `member`'s rank before this
    /// call, and is done, takes effect before any that is posted afterwards, through whichever
    /// window on this endpoint. And later ones get there without a flush. Declines with `false`,
    /// and then the caller flushes.
    fn fence(&self, _member: usize) -> Result<bool> {
        Ok(false)
    }

    /// The same memory through an endpoint from [`open_endpoint`](super::Transport::open_endpoint),
    /// or `None` to use this window. The answer for one endpoint never changes.
    ///
    /// Only posts, `flush`, `fence`, `test` and `abandon` are called on the result. They cover its
    /// own operations alone, and its `test` drives its endpoint, as does a post or flush that
    /// answers [`Posted::TryAgain`]. Its atomics are atomic with respect to this window's.
    fn on_endpoint(&self, _endpoint: usize) -> Option<&dyn Window> {
        None
    }

    /// Whether a pending operation is done. The caller drives progress between tests.
    ///
    /// # Safety
    ///
    /// `ticket` must be this window's, and not spent. It is spent by `Ok(true)` and by
    /// [`abandon`](Self::abandon), which the caller uses after an error.
    unsafe fn test(&self, _ticket: Ticket) -> Result<bool> {
        Err(declined("test"))
    }

    /// Gives up on a pending operation after a failure, and says whether the library is certain
    /// to leave the caller's buffers alone. If not, they are leaked, or the job is aborted.
    ///
    /// # Safety
    ///
    /// As for [`test`](Self::test).
    unsafe fn abandon(&self, _ticket: Ticket) -> bool {
        false
    }

    /// Reconciles this rank's memory with what the library has seen of it, in both directions.
    /// Called before and after the CPU touches memory that the library also does.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Who wants to hear of the CPU's atomics on this rank's memory, for a backend that checks them.
    fn auditor(&self) -> Option<&dyn Auditor> {
        None
    }

    /// Withdraws the memory. Every member calls this after flushing and passing a barrier, and
    /// closes its windows in the same order, so it may block on them.
    fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// Hears what the CPU does to a window's memory, other than through [`Reach::mapped`].
pub trait Auditor {
    /// The CPU is about to run atomics on the `len` bytes at `address`.
    fn cpu_atomic(&self, address: usize, len: usize);

    /// An exclusive phase begins, so no earlier operation can overlap a later one.
    fn exclusive_phase(&self);
}

fn declined(call: &'static str) -> Error {
    Error::library(call, "the backend promised this operation but does not implement it")
}
