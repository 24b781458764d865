//! The bounded queue of operations in flight.
//!
//! Each operation holds a slot and belongs to a lane. Completions arrive in any order, but slots
//! *retire* in the order of their lane, so the ticket of a lane's newest operation stands for all
//! of them: that is a flush. A ticket is its slot's number and generation, and is done once the
//! generation has moved on. So a ticket that is never tested holds nothing.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use transport_core::backend::Ticket;

pub(crate) const MAX_SLOTS: usize = 256;
/// Marks a ticket that watches another's operation, and has no buffer of its own.
const WATCHER: usize = MAX_SLOTS;
const GENERATION: usize = 2 * MAX_SLOTS;

/// The current ticket of each slot, readable without the endpoint's lock.
#[derive(Clone)]
pub(crate) struct Tickets(Arc<[AtomicUsize; MAX_SLOTS]>);

impl Tickets {
    #[inline]
    pub(crate) fn is_done(&self, ticket: Ticket) -> bool {
        self.0[ticket.0 % MAX_SLOTS].load(Ordering::Acquire) != ticket.0 & !WATCHER
    }

    /// The slot that holds the buffers of `ticket`, if any still does.
    pub(crate) fn holder(&self, ticket: Ticket) -> Option<usize> {
        (ticket.0 & WATCHER == 0 && !self.is_done(ticket)).then_some(ticket.0 % MAX_SLOTS)
    }

    #[inline]
    fn current(&self, slot: usize) -> usize {
        self.0[slot].load(Ordering::Relaxed)
    }
}

#[derive(Clone, Copy, Default)]
struct Slot {
    lane: usize,
    /// The next operation of the lane.
    next: Option<u8>,
    complete: bool,
}

#[derive(Clone, Copy, Default)]
struct Lane {
    oldest: u8,
    newest: u8,
    len: u8,
}

pub(crate) struct Slots {
    slots: Vec<Slot>,
    /// A stack, so that the buffers in use stay in the cache.
    free: Vec<u8>,
    lanes: Vec<Lane>,
    tickets: Tickets,
}

impl Slots {
    pub(crate) fn new(slots: usize, lanes: usize) -> Self {
        Self {
            slots: vec![Slot::default(); slots],
            free: (0..=u8::MAX).take(slots).rev().collect(),
            lanes: vec![Lane::default(); lanes],
            tickets: Tickets(Arc::new(std::array::from_fn(AtomicUsize::new))),
        }
    }

    pub(crate) fn tickets(&self) -> Tickets {
        self.tickets.clone()
    }

    /// The slot that [`occupy`](Self::occupy) would take. A lane gets at most a quarter of them,
    /// so that a peer which does not answer leaves room for the others.
    #[inline]
    pub(crate) fn vacancy(&self, lane: usize) -> Option<usize> {
        let within_share = usize::from(self.lanes[lane].len) * 4 < self.slots.len();
        self.free.last().filter(|_| within_share).map(|&slot| slot.into())
    }

    #[inline]
    pub(crate) fn occupy(&mut self, lane: usize) -> Ticket {
        let slot = self.free.pop().expect("the caller found a vacancy");
        self.slots[usize::from(slot)] = Slot { lane, next: None, complete: false };
        let lane = &mut self.lanes[lane];
        match lane.len {
            0 => lane.oldest = slot,
            _ => self.slots[usize::from(lane.newest)].next = Some(slot),
        }
        (lane.newest, lane.len) = (slot, lane.len + 1);
        Ticket(self.tickets.current(slot.into()))
    }

    /// Notes that the operation in `slot` has completed, and retires what no longer waits.
    #[inline]
    pub(crate) fn complete(&mut self, slot: usize) {
        self.slots[slot].complete = true;
        let lane = &mut self.lanes[self.slots[slot].lane];
        while lane.len > 0 && self.slots[usize::from(lane.oldest)].complete {
            let oldest = usize::from(lane.oldest);
            let next_ticket = self.tickets.current(oldest).wrapping_add(GENERATION);
            self.tickets.0[oldest].store(next_ticket, Ordering::Release);
            self.free.push(lane.oldest);
            (lane.oldest, lane.len) = (self.slots[oldest].next.unwrap_or(0), lane.len - 1);
        }
    }

    /// A ticket for all that `lane` holds now, unless that is nothing.
    #[inline]
    pub(crate) fn watch(&self, lane: usize) -> Option<Ticket> {
        let Lane { newest, len, .. } = self.lanes[lane];
        (len > 0).then(|| Ticket(self.tickets.current(newest.into()) | WATCHER))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.free.len() == self.slots.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(slots: &mut Slots, lane: usize) -> (usize, Ticket) {
        (slots.vacancy(lane).unwrap(), slots.occupy(lane))
    }

    #[test]
    fn a_flush_waits_for_earlier_operations_of_its_lane_and_for_no_others() {
        let mut slots = Slots::new(MAX_SLOTS, 2);
        let tickets = slots.tickets();
        let [(first, _), (second, _)] = [0, 0].map(|lane| post(&mut slots, lane));
        let flush = slots.watch(0).unwrap();
        let [(_, later), (_, elsewhere)] = [0, 1].map(|lane| post(&mut slots, lane));
        assert_eq!(tickets.holder(flush), None);

        slots.complete(second);
        assert!(!tickets.is_done(flush));
        slots.complete(first);
        assert!(tickets.is_done(flush));
        assert!(!tickets.is_done(later) && !tickets.is_done(elsewhere));
    }

    #[test]
    fn a_ticket_stays_done_when_its_slot_is_used_again() {
        let mut slots = Slots::new(4, 1);
        let (slot, old) = post(&mut slots, 0);
        slots.complete(slot);
        assert!(slots.is_idle() && slots.watch(0).is_none());
        let (again, new) = post(&mut slots, 0);
        assert_eq!(again, slot);
        assert_eq!([old, new].map(|ticket| slots.tickets().holder(ticket)), [None, Some(slot)]);
    }

    #[test]
    fn a_silent_peer_leaves_room_for_the_others() {
        let mut slots = Slots::new(MAX_SLOTS, 5);
        for lane in 0..4 {
            let posted = std::iter::from_fn(|| slots.vacancy(lane).map(|_| slots.occupy(lane)));
            assert_eq!(posted.count(), MAX_SLOTS / 4);
        }
        assert_eq!(slots.vacancy(4), None);
    }
}
