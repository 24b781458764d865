//! The keys of a segment, each fetched when its member is first used.
//!
//! Every member writes its key to the same slot of a segment that all have connected to. A get
//! reads it from there, so the first operation needs its target's help no more than later ones do.

use std::{collections::HashMap, sync::Mutex};

use super::{Extent, Skew};
use crate::{
    backend::{Place, Posted, Ticket, Window, cpu, lock},
    error::{Error, Result},
    rank_table::RankTable,
};

pub(crate) const KEY_SLOT: usize = 256;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Slot {
    skew: Skew,
    len: u16,
    key: [u8; KEY_SLOT - 4],
}

struct Fetch {
    /// From `Box::into_raw`, since the library writes to it.
    slot: *mut Slot,
    ticket: Option<Ticket>,
}

// SAFETY: the slot is this one's alone, but for the get that its ticket stands for.
unsafe impl Send for Fetch {}

impl Drop for Fetch {
    fn drop(&mut self) {
        // Only a failed world leaves a get pending, and then the slot is leaked.
        if self.ticket.is_none() {
            // SAFETY: it came from a box, and the library has left it.
            drop(unsafe { Box::from_raw(self.slot) });
        }
    }
}

pub(crate) struct RemoteKeys {
    pub(super) slot: Extent,
    /// The members that the window has connected to.
    known: RankTable<Skew>,
    fetches: Mutex<HashMap<usize, Fetch>>,
}

impl RemoteKeys {
    pub(crate) const MAX_KEY: usize = KEY_SLOT - 4;

    /// # Safety
    /// `slot` must have [`KEY_SLOT`] bytes that nothing else uses, and the library reach every
    /// member's. No [`skew`](Self::skew) may be asked for until all have published their keys.
    pub(crate) unsafe fn new(slot: Extent) -> Self {
        Self { slot, known: RankTable::default(), fetches: Mutex::default() }
    }

    /// Writes this rank's key, of at most [`MAX_KEY`](Self::MAX_KEY) bytes, for the others.
    pub(crate) fn publish(&self, skew: Skew, key: &[u8]) -> Result<()> {
        let mut slot = Slot { skew, len: key.len() as u16, key: [0; Self::MAX_KEY] };
        slot.key[..key.len()].copy_from_slice(key);
        let Extent { segment, offset, .. } = &self.slot;
        segment.sync()?;
        // SAFETY: by the promise to `new`.
        unsafe { cpu::write(segment.start.add(*offset), bytemuck::bytes_of(&slot)) };
        segment.sync()
    }

    pub(crate) fn note_connected(&self, member: usize, skew: Skew) -> Skew {
        *self.known.insert(member, skew)
    }

    /// `None` until `window` has connected to `member`. The caller drives progress and asks again.
    #[inline(always)]
    pub(super) fn skew(&self, window: Option<&dyn Window>, member: usize) -> Result<Option<Skew>> {
        self.known.get(member).map_or_else(|| self.fetch(window, member), |&skew| Ok(Some(skew)))
    }

    #[cold]
    fn fetch(&self, window: Option<&dyn Window>, member: usize) -> Result<Option<Skew>> {
        let unreadable = || Error::Protocol(format!("the key of rank {member} cannot be read"));
        let Extent { segment, offset, .. } = &self.slot;
        let (window, directory) = window.zip(segment.window.as_deref()).ok_or_else(unreadable)?;
        let mut fetches = lock(&self.fetches);
        if let Some(&skew) = self.known.get(member) {
            return Ok(Some(skew));
        }
        let fetch = fetches.entry(member).or_insert_with(|| Fetch {
            slot: Box::into_raw(Box::new(bytemuck::Zeroable::zeroed())),
            ticket: None,
        });
        let offset = usize::from(segment.skew(member)?.ok_or_else(unreadable)?) + offset;
        // SAFETY: the slot is in bounds there, the buffer stays while a ticket does, and a ticket
        // is forgotten as soon as it is spent.
        let posted = unsafe {
            match fetch.ticket {
                None => directory.get(Place { member, offset }, fetch.slot.cast(), KEY_SLOT)?,
                Some(ticket) if directory.test(ticket)? => Posted::Done,
                Some(ticket) => Posted::Pending(ticket),
            }
        };
        fetch.ticket = if let Posted::Pending(ticket) = posted { Some(ticket) } else { None };
        match posted {
            Posted::Done | Posted::Visible => {}
            Posted::Pending(_) | Posted::TryAgain => return Ok(None),
            Posted::Split(_) => return Err(unreadable()),
        }
        // SAFETY: the get is done.
        let Slot { skew, len, key } = unsafe { *fetch.slot };
        fetches.remove(&member);
        // SAFETY: that member has published this key, for this window.
        unsafe { window.connect_later(member, key.get(..len.into()).ok_or_else(unreadable)?) }?;
        Ok(Some(self.note_connected(member, skew)))
    }
}
