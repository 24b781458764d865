//! Finding memory for a segment, and a window on it, so that a failure anywhere is one everywhere.

use std::ptr::{NonNull, null_mut};

use super::Element;
use crate::{
    backend::{Exposure, Storage, Window},
    collective::{CollectiveOp, TeamState},
    error::{Error, Result},
    memory::{Keeper, Segment, Skew},
    pages::Pages,
};

/// Allocated parts start on a cache line, and no type needs more of attached ones.
pub(super) const LINE: usize = 64;

pub(super) enum Source {
    Allocate,
    Attach(NonNull<u8>, Option<Keeper>),
}

// SAFETY: the pointer is to memory that is about to be shared with every thread.
unsafe impl Send for Source {}
// SAFETY: as for `Send`.
unsafe impl Sync for Source {}

impl Source {
    pub(super) fn owned<T: Element>(mut data: Vec<T>) -> Self {
        let start = NonNull::new(data.as_mut_ptr()).unwrap_or(NonNull::dangling());
        Self::Attach(start.cast(), Some(Box::new(data)))
    }
}

/// This rank's side of a segment that has not connected to the others yet.
pub(super) struct Exposed {
    pub(super) segment: Segment,
    /// This member's vote in the next agreement.
    pub(super) vote: Result<()>,
    /// Whether the memory is not the window's.
    pub(super) attached: bool,
    pub(super) skew: Skew,
    /// What the segment's start is a multiple of, up to what was asked for.
    pub(super) align: usize,
}

/// Finds `bytes` of memory, and a window on them if the backend makes one, unless any member has an
/// error for its `vote`. All must have just agreed on this collective.
///
/// # Safety
/// Attached memory must be valid for `bytes` until it is withdrawn.
pub(super) async unsafe fn expose(
    collective: &mut CollectiveOp<'_>,
    vote: Result<()>,
    source: Source,
    (bytes, align): (usize, usize),
) -> Exposed {
    let allocates = matches!(source, Source::Allocate);
    let padding = if allocates || bytes == 0 { align } else { 0 };
    let mut backing = Backing { bytes: bytes + padding, window: None, own: None };
    let source = (bytes > 0).then_some(source);
    // SAFETY: the caller's promise.
    let vote = unsafe { backing.register(collective, vote, allocates, source) }.await;

    let (attached, Backing { window, own, .. }) = (backing.own.is_some(), backing);
    let (base, keeper) = match (own, &window) {
        (Some(Source::Attach(start, keeper)), _) => (start.as_ptr(), keeper),
        (_, Some(window)) => (window.base().as_ptr(), None),
        _ => (null_mut(), None),
    };
    let skew = base.addr().next_multiple_of(padding.max(1)) - base.addr();
    let start = base.wrapping_add(skew);
    let align = 1 << (start.addr() | align).trailing_zeros();
    let segment = Segment::new(window, keeper, start);
    Exposed { segment, vote, attached, skew: skew as Skew, align }
}

struct Backing {
    bytes: usize,
    window: Option<Box<dyn Window>>,
    /// Set unless the window has allocated.
    own: Option<Source>,
}

impl Backing {
    /// An error is this member's vote in the next agreement.
    ///
    /// # Safety
    /// As for [`expose`].
    async unsafe fn register(
        &mut self,
        collective: &mut CollectiveOp<'_>,
        mut vote: Result<()>,
        allocates: bool,
        source: Option<Source>,
    ) -> Result<()> {
        let team = collective.team;
        if team.engine.backend.never_blocks() {
            vote.and_then(|()| if allocates { self.allocate(team) } else { Ok(()) })?;
            self.find(team, source)?;
            // SAFETY: the caller's promise.
            return unsafe { self.attach(team) };
        }
        let mut none_allocated = [1];
        if allocates {
            let blocking = collective.agree_to_block(vote).await?;
            let asked = self.allocate(team);
            drop(blocking);
            none_allocated[0] = self.window.is_none().into();
            collective.agree_on(asked, &mut none_allocated).await?;
            vote = Ok(());
        }
        let found = vote.and_then(|()| self.find(team, source));
        if none_allocated == [0] {
            return found;
        }
        let _blocking = collective.agree_to_block(found).await?;
        // SAFETY: the caller's promise.
        unsafe { self.attach(team) }
    }

    /// # Safety
    /// Attached memory must outlive the window.
    unsafe fn ask_backend(&mut self, team: &TeamState, storage: Storage) -> Result<()> {
        let exposure = Exposure { members: team.members(), bytes: self.bytes, storage };
        // SAFETY: the caller's promise.
        let window = unsafe { team.engine.backend.expose(&exposure) };
        window.map(|window| self.window = window).map_err(|error| self.blame(team, error))
    }

    fn allocate(&mut self, team: &TeamState) -> Result<()> {
        // SAFETY: nothing is attached.
        unsafe { self.ask_backend(team, Storage::Allocate) }
    }

    /// Takes the memory of `source`, or else maps some, unless the window has allocated.
    fn find(&mut self, team: &TeamState, source: Option<Source>) -> Result<()> {
        self.own = match source {
            _ if self.window.is_some() => None,
            Some(source @ Source::Attach(..)) => Some(source),
            _ => {
                let pages =
                    Pages::huge(self.bytes).map_err(|error| self.blame(team, error.into()))?;
                Some(Source::Attach(pages.start(), Some(Box::new(pages))))
            }
        };
        Ok(())
    }

    /// # Safety
    /// As for [`expose`].
    unsafe fn attach(&mut self, team: &TeamState) -> Result<()> {
        let Some(Source::Attach(start, _)) = self.own else { return Ok(()) };
        // SAFETY: the memory is the caller's, or pages that outlive the window.
        unsafe { self.ask_backend(team, Storage::Attach(start)) }
    }

    fn blame(&self, team: &TeamState, error: Error) -> Error {
        match error {
            Error::Library { .. } | Error::Other(_) => {
                let (bytes, reason) = (self.bytes as u128, error.to_string());
                Error::TooLarge { rank: team.me, bytes, reason }
            }
            error => error,
        }
    }
}
