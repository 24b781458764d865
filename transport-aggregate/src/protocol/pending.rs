//! Requests that a relay has passed on, and the way back of their answers.
//!
//! A relay asks in its own name, as a fetcher does: it keeps the place of each answer, and replies
//! to a buffer of requests once it has all of them. So an answer is a bare value on every hop.

use slab::Slab;
use transport_core::{Error, Result};

use super::{Buffer, Label, Outgoing, malformed};

/// Tells a relay's tokens from a fetcher's.
const RELAYED: u64 = 1 << 63;

/// Where an answer belongs: the number of a [`Reply`], and below that a position among its values.
#[derive(Clone, Copy, Default)]
pub(super) struct Place(u32);

impl Place {
    pub(super) const SIZE: usize = 4;

    /// The first of `count` places, which it moves past.
    #[inline(always)]
    pub(super) fn take(&mut self, count: usize) -> u32 {
        let next = self.0.wrapping_add(count as u32);
        std::mem::replace(&mut self.0, next)
    }
}

/// The room that a reply keeps before its values, so that it can leave without a copy.
const HEAD: usize = Label::SIZE + Label::TOKEN;

/// What a buffer of requests that has come in will be answered with.
struct Reply {
    stage: usize,
    source: usize,
    token: u64,
    values: Buffer,
    missing: usize,
}

/// A buffer of requests that goes out.
struct Batch {
    stage: usize,
    digit: usize,
    /// Its queue has these until the buffer is closed.
    places: Buffer,
    answered: usize,
}

#[derive(Default)]
pub(super) struct Pending {
    replies: Slab<Reply>,
    batches: Slab<Batch>,
    /// The reply that was begun last, which further segments of its buffer extend.
    latest: usize,
}

impl Pending {
    pub(super) fn is_own(token: u64) -> bool {
        token & RELAYED != 0
    }

    pub(super) fn close_batch(&mut self, number: usize, places: Buffer) {
        self.batches[number].places = places;
    }
}

impl Outgoing {
    /// Makes room for the answers to `count` requests, and returns the place of the first.
    pub(super) fn await_answers(
        &mut self,
        stage: usize,
        (source, token): (usize, u64),
        count: usize,
    ) -> Result<Place> {
        let (size, bits) = (self.plan.item_size.answer, self.position_bits());
        let Pending { replies, latest, .. } = &mut self.pending;
        let asked = |reply: &Reply| (reply.values.len() - HEAD) / size;
        let goes_on = |reply: &Reply| {
            (reply.source, reply.token.wrapping_add(asked(reply) as u64)) == (source, token)
        };
        if !replies.get(*latest).is_some_and(goes_on) {
            let mut values = self.pool.take();
            values.grow(HEAD);
            *latest = replies.insert(Reply { stage, source, token, values, missing: 0 });
            self.stages[stage].pending += 1;
        }
        let reply = &mut replies[*latest];
        if asked(reply) + count > self.plan.max_requests() {
            return Err(malformed("a request for more than a buffer"));
        }
        // Only a budget of many gigabytes would allow so many.
        let place = u32::try_from((*latest as u64) << bits | asked(reply) as u64)
            .map_err(|_| Error::Protocol("a relay awaits more than 2^31 answers".into()))?;
        reply.values.grow(count * size);
        reply.missing += count;
        Ok(Place(place))
    }

    /// How many bits of a [`Place`] are its position.
    fn position_bits(&self) -> u32 {
        self.plan.max_requests().next_power_of_two().ilog2()
    }

    /// The token of the next request to join a queue's open buffer.
    pub(super) fn next_token(&mut self, stage: usize, digit: usize) -> u64 {
        let outgoing = &mut self.stages[stage];
        let queue = &mut outgoing.queues[digit];
        let number = *queue.batch.get_or_insert_with(|| {
            queue.places = self.pool.take();
            outgoing.pending += 1;
            let places = Buffer::default();
            self.pending.batches.insert(Batch { stage, digit, places, answered: 0 })
        });
        RELAYED | (number as u64) << 32 | (queue.places.len() / Place::SIZE) as u64
    }

    /// Stores the `values` that answer `token`, sends the replies that they complete, and returns
    /// their number.
    pub(super) fn relay_answers(&mut self, token: u64, values: &[u8]) -> Result<usize> {
        let (number, first) = (((token & !RELAYED) >> 32) as usize, token as u32 as usize);
        let (size, refuse) = (self.plan.item_size.answer, || malformed("an answer"));
        let batch = self.pending.batches.get_mut(number).ok_or_else(refuse)?;
        let (all, count) = (std::mem::take(&mut batch.places), values.len() / size);
        let places = all.filled().as_chunks().0.get(first..).and_then(|rest| rest.get(..count));
        // A batch's segments take one path, so their answers come in order.
        let places = places.filter(|_| count > 0 && first == batch.answered).ok_or_else(refuse)?;
        batch.answered += count;
        self.store(places, values);

        let batch = &mut self.pending.batches[number];
        if batch.answered * Place::SIZE < all.len() {
            batch.places = all;
        } else {
            let Batch { stage, digit, .. } = self.pending.batches.remove(number);
            self.stages[stage].queues[digit].unanswered -= 1;
            self.stages[stage].pending -= 1;
            self.pool.give(all);
        }
        Ok(count)
    }

    fn store(&mut self, mut places: &[[u8; Place::SIZE]], mut values: &[u8]) {
        let (size, bits) = (self.plan.item_size.answer, self.position_bits());
        let copy = match size {
            4 => copy_answers::<4>,
            8 => copy_answers::<8>,
            16 => copy_answers::<16>,
            _ => copy_answers::<0>,
        };
        while let Some(&first) = places.first() {
            let number = u32::from_ne_bytes(first) >> bits;
            let reply = &mut self.pending.replies[number as usize];
            let to = (number << bits, &mut reply.values.filled_mut()[HEAD..]);
            let count = copy(size, places, values, to);
            (places, values) = (&places[count..], &values[count * size..]);
            reply.missing -= count;
            if reply.missing == 0 {
                let Reply { stage, source, token, values, .. } =
                    self.pending.replies.remove(number as usize);
                self.stages[stage].pending -= 1;
                self.answer_with(source, token, values);
            }
        }
    }
}

/// Copies values up to the first whose place is not in `reply`, which starts at the place `base`,
/// and returns their number. A `SIZE` other than 0 is `size`.
fn copy_answers<const SIZE: usize>(
    size: usize,
    places: &[[u8; Place::SIZE]],
    values: &[u8],
    (base, reply): (u32, &mut [u8]),
) -> usize {
    let size = if SIZE == 0 { size } else { SIZE };
    let len = reply.len() / size;
    for (count, (&place, value)) in places.iter().zip(values.chunks_exact(size)).enumerate() {
        let position = u32::from_ne_bytes(place).wrapping_sub(base) as usize;
        if position >= len {
            return count;
        }
        reply[position * size..(position + 1) * size].copy_from_slice(value);
    }
    places.len()
}
