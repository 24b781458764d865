//! Requests that wait for their owner's answer.

use slab::Slab;

use crate::{
    backend::Ticket,
    error::{Error, Result},
    wire::{Header, Kind},
};

#[derive(Default)]
pub(crate) struct Replies(Slab<Reply>);

enum Reply {
    Awaited { peer: usize, into: *mut u8, len: usize },
    Arrived(Result<()>),
    Abandoned,
}

// SAFETY: `into` is lent to the table, whichever thread holds it, until the entry changes.
unsafe impl Send for Reply {}

impl Replies {
    /// Awaits `len` bytes from `peer`. Returns a ticket, and the token that the request carries.
    ///
    /// # Safety
    /// `into` must be writable for `len` bytes until the ticket is taken, cancelled or abandoned.
    pub(crate) unsafe fn expect(
        &mut self,
        peer: usize,
        into: *mut u8,
        len: usize,
    ) -> (Ticket, u64) {
        let slot = self.0.insert(Reply::Awaited { peer, into, len });
        (Ticket(slot), slot as u64 + 1)
    }

    pub(super) fn receive(&mut self, header: &Header, payload: &[u8]) -> Result<()> {
        let slot = (header.token as usize).wrapping_sub(1);
        let outcome = match self.0.get(slot) {
            Some(Reply::Abandoned) => {
                self.0.remove(slot);
                return Ok(());
            }
            Some(&Reply::Awaited { peer, into, len }) if peer == header.source() => {
                if header.kind == Kind::Refusal {
                    Err(Error::Remote {
                        rank: peer,
                        reason: String::from_utf8_lossy(payload).into(),
                    })
                } else if payload.len() == len {
                    // SAFETY: the promise given to `expect`.
                    unsafe { into.copy_from_nonoverlapping(payload.as_ptr(), len) };
                    Ok(())
                } else {
                    return Err(header.malformed());
                }
            }
            _ => return Err(header.malformed()),
        };
        self.0[slot] = Reply::Arrived(outcome);
        Ok(())
    }

    /// Whether the answer is in. As with a window's tickets, only `Ok(true)` spends it.
    pub(crate) fn take(&mut self, Ticket(slot): Ticket) -> Result<bool> {
        let Reply::Arrived(outcome) = &self.0[slot] else { return Ok(false) };
        outcome.clone()?;
        self.0.remove(slot);
        Ok(true)
    }

    /// Forgets a request that was never sent.
    pub(crate) fn cancel(&mut self, Ticket(slot): Ticket) {
        self.0.remove(slot);
    }

    pub(crate) fn abandon(&mut self, Ticket(slot): Ticket) {
        match self.0[slot] {
            Reply::Arrived(_) => drop(self.0.remove(slot)),
            _ => self.0[slot] = Reply::Abandoned,
        }
    }
}
