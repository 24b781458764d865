//! One rank's incoming messages, as they lie in shared memory.

use std::{
    cell::UnsafeCell,
    ptr, slice,
    sync::atomic::{
        AtomicU32,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use transport_core::{Error, Result};

use crate::{
    node::Node,
    queue::{Queue, Stamp},
    segment::Segment,
    wake::SleepFlag,
    watch::Sweeps,
};

/// 64 KiB, and room for the headers of the layers above.
pub(crate) const MAX_MESSAGE: usize = (64 << 10) + 256;

const LINE: usize = 64;
const SLOTS: u32 = 256;
const LINES: u32 = 8192;
/// A message up to this size lies in its slot, and takes no lines.
const INLINE: usize = 120;

#[repr(C, align(128))]
struct Slot {
    stamp: Stamp,
    len: AtomicU32,
    bytes: UnsafeCell<[u8; INLINE]>,
}

/// All zeroes is an empty receive ring.
#[repr(C)]
struct Layout {
    queue: Queue<SLOTS, LINES>,
    owner: AtomicU32,
    asleep: SleepFlag,
    sweeps: Sweeps,
    slots: [Slot; SLOTS as usize],
    lines: UnsafeCell<[u8; LINES as usize * LINE]>,
}

/// What the owner of a receive ring has last said of itself.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    Running,
    /// It may now go away.
    Finalized,
    /// It has dropped its world without finalizing.
    Left,
}

pub(crate) struct RxRing(Segment);

#[inline]
fn lines_for(len: usize) -> u32 {
    if len <= INLINE { 0 } else { len.div_ceil(LINE) as u32 }
}

impl RxRing {
    pub(crate) fn create(node: &Node) -> Result<(Self, Vec<u8>)> {
        node.create(size_of::<Layout>()).map(|(segment, key)| (Self(segment), key))
    }

    pub(crate) fn open(node: &Node, key: &[u8]) -> Result<Self> {
        node.open(key, size_of::<Layout>()).map(Self)
    }

    #[inline]
    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is long enough and page-aligned, and every field takes any bits and
        // allows shared mutation.
        unsafe { self.0.start().cast().as_ref() }
    }

    /// Where a message of `len` bytes lies, given its slot and its first line.
    #[inline]
    fn payload(&self, slot: &Slot, line: u32, len: usize) -> *mut u8 {
        match len <= INLINE {
            true => slot.bytes.get().cast(),
            false => self.layout().lines.get().cast::<u8>().wrapping_add(line as usize * LINE),
        }
    }

    /// Says whether there was room.
    pub(crate) fn send(&self, parts: &[&[u8]]) -> Result<bool> {
        let (layout, len) = (self.layout(), parts.iter().map(|part| part.len()).sum());
        if len > MAX_MESSAGE {
            let reason = format!("a message of {len} bytes exceeds the limit of {MAX_MESSAGE}");
            return Err(Error::Invalid(reason));
        }
        let Some(at) = layout.queue.reserve(lines_for(len)) else { return Ok(false) };
        let slot = &layout.slots[(at.messages % SLOTS) as usize];
        let mut to = self.payload(slot, Queue::<SLOTS, LINES>::place(at, lines_for(len)).0, len);
        for part in parts {
            // SAFETY: the reservation makes these `len` bytes ours alone.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), to, part.len()) };
            to = to.wrapping_add(part.len());
        }
        slot.len.store(len as u32, Relaxed);
        slot.stamp.publish(at);
        Ok(true)
    }

    /// Whether the next message is complete.
    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        let at = self.layout().queue.next();
        self.layout().slots[(at.messages % SLOTS) as usize].stamp.is_published(at)
    }

    /// Asks peers to wake the owner, and says whether no message is here or on its way.
    pub(crate) fn arm(&self) -> bool {
        self.layout().asleep.set();
        self.layout().queue.is_empty()
    }

    /// Whether the caller must wake the owner.
    #[inline]
    pub(crate) fn must_wake(&self) -> bool {
        self.layout().asleep.take()
    }

    /// Hands over the next message, and says whether there was one.
    ///
    /// # Safety
    /// No other thread may receive from this receive ring meanwhile, nor may `deliver`.
    pub(crate) unsafe fn receive(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let (layout, at) = (self.layout(), self.layout().queue.next());
        let slot = &layout.slots[(at.messages % SLOTS) as usize];
        if !slot.stamp.is_published(at) {
            return Ok(false);
        }
        let len = slot.len.load(Relaxed) as usize;
        if len > MAX_MESSAGE {
            return Err(Error::Protocol(format!("a receive ring holds a message of {len} bytes")));
        }
        let (line, end) = Queue::<SLOTS, LINES>::place(at, lines_for(len));
        // SAFETY: a placed run is in bounds, and no sender touches it before the release.
        deliver(unsafe { slice::from_raw_parts(self.payload(slot, line, len), len) });
        layout.queue.release(end);
        Ok(true)
    }

    pub(crate) fn sweeps(&self) -> &Sweeps {
        &self.layout().sweeps
    }

    /// Only the owner's first word counts.
    pub(crate) fn declare(&self, owner: Owner) {
        if matches!(self.owner(), Owner::Running) {
            self.layout().owner.store(owner as u32, Release);
        }
    }

    pub(crate) fn owner(&self) -> Owner {
        let said = self.layout().owner.load(Acquire) as usize;
        [Owner::Running, Owner::Finalized].get(said).copied().unwrap_or(Owner::Left)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn ring() -> RxRing {
        RxRing::create(&Node::new(0).unwrap().0).unwrap().0
    }

    fn next(ring: &RxRing) -> Result<Option<Vec<u8>>> {
        let mut message = None;
        // SAFETY: each test receives on one thread.
        unsafe { ring.receive(&mut |bytes| message = Some(bytes.to_vec())) }.map(|_| message)
    }

    #[test]
    fn messages_of_every_size_survive_many_laps_of_a_full_inbox() {
        let ring = ring();
        let sizes = [0, 1, INLINE, INLINE + 1, 4000, MAX_MESSAGE, 70, MAX_MESSAGE - 65];
        let message = |number: usize| vec![number as u8; sizes[number % sizes.len()]];
        let mut sent = 0;
        for received in 0..3000 {
            while ring.send(&[&[], &message(sent)]).unwrap() {
                sent += 1;
            }
            assert_eq!(next(&ring).unwrap(), Some(message(received)));
        }
    }

    #[test]
    fn an_impossible_length_is_refused_at_both_ends() {
        let ring = ring();
        assert!(ring.send(&[&vec![0; MAX_MESSAGE], &[0]]).is_err());
        assert!(ring.send(&[b"x"]).unwrap());
        ring.layout().slots[0].len.store(u32::MAX, Relaxed);
        assert!(matches!(next(&ring), Err(Error::Protocol(_))));
    }
}
