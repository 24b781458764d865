//! A relay's inner loop: copying tagged records into the open runs of their next hop.

use super::{Axis, Tag, outgoing::TxQueue, pending::Place};

/// How one segment's records are copied.
#[derive(Clone, Copy)]
pub(super) struct Sorting {
    pub(super) axis: Axis,
    /// The bytes of a record after its tag.
    pub(super) body: usize,
    /// What is added to each tag, unless tags are dropped.
    pub(super) step: Option<u32>,
    /// For requests, the place of the next one's answer.
    pub(super) place: Option<Place>,
}

/// Takes records off the front of `records`, up to one whose run has no room, and returns that
/// one's digit.
pub(super) fn sort(
    queues: &mut [TxQueue],
    records: &mut &[u8],
    sorting: &mut Sorting,
) -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    super::vector::sort_most(queues, records, sorting);
    let sort = match (sorting.step, sorting.place) {
        (None, None) => by_size::<false, false>,
        (None, Some(_)) => by_size::<false, true>,
        (Some(_), None) => by_size::<true, false>,
        (Some(_), Some(_)) => by_size::<true, true>,
    };
    sort(sorting.body)(queues, records, sorting)
}

type Sort = fn(&mut [TxQueue], &mut &[u8], &mut Sorting) -> Option<usize>;

fn by_size<const TAGS: bool, const PLACES: bool>(body: usize) -> Sort {
    match body {
        4 => sort_each::<4, TAGS, PLACES>,
        8 => sort_each::<8, TAGS, PLACES>,
        12 => sort_each::<12, TAGS, PLACES>,
        16 => sort_each::<16, TAGS, PLACES>,
        _ => sort_each::<0, TAGS, PLACES>,
    }
}

/// A `BODY` other than 0 is `sorting.body`, which as a constant makes a copy one move.
pub(super) fn sort_each<const BODY: usize, const TAGS: bool, const PLACES: bool>(
    queues: &mut [TxQueue],
    records: &mut &[u8],
    sorting: &mut Sorting,
) -> Option<usize> {
    let Sorting { axis, body, step, place } = *sorting;
    let (body, step) = (if BODY == 0 { body } else { BODY }, step.unwrap_or_default());
    let (mut rest, mut place, mut full) = (*records, place.unwrap_or_default(), None);
    while let Some((record, after)) = rest.split_at_checked(Tag::SIZE + body) {
        let (tag, bytes) = record.split_at(Tag::SIZE);
        let tag = Tag::read(tag);
        let digit = axis.digit(tag.route());
        let queue = &mut queues[digit];
        if queue.open.len() >= queue.run_end {
            full = Some(digit);
            break;
        }
        if TAGS {
            let (to_tag, to_body) = queue.open.grow(Tag::SIZE + body).split_at_mut(Tag::SIZE);
            to_tag.copy_from_slice(&tag.after(step).to_bytes());
            to_body.copy_from_slice(bytes);
        } else {
            queue.open.extend(bytes);
        }
        if PLACES {
            queue.places.extend(&place.take(1).to_ne_bytes());
        }
        rest = after;
    }
    (*records, sorting.place) = (rest, PLACES.then_some(place));
    full
}
