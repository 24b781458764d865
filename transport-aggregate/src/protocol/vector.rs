//! Sorting bare indices for their last hop with AVX2, eight at a time.
//!
//! It makes a pass over the records for each neighbour, so it pays only where there are few.

use std::{arch::x86_64::*, ops::RangeInclusive};

use bytemuck::{bytes_of, pod_read_unaligned};

use super::{Tag, outgoing::TxQueue, pending::Place, sort::Sorting};

const MOST_NEIGHBOURS: usize = 6;

const LANES: usize = 8;
const INDEX: usize = 4;
const RECORD: usize = Tag::SIZE + INDEX;

/// The records of one pass, which the next finds in the first-level cache.
const PASS: RangeInclusive<usize> = 2 * LANES..=2048;

/// The lane that each of eight records has once tags and indices have been parted.
const LANE_OF: [u8; LANES] = [0, 1, 4, 5, 2, 3, 6, 7];

/// For each set of lanes, those lanes in the order of their records.
static PACKED: [[u8; LANES]; 1 << LANES] = {
    let mut table = [[0; LANES]; 1 << LANES];
    let mut set = 0;
    while set < table.len() {
        let (mut record, mut count) = (0, 0);
        while record < LANES {
            table[set][count] = LANE_OF[record];
            count += set >> LANE_OF[record] & 1;
            record += 1;
        }
        set += 1;
    }
    table
};

/// Takes records off the front of `records` for as long as every run has room for many.
pub(super) fn sort_most(queues: &mut [TxQueue], records: &mut &[u8], sorting: &mut Sorting) {
    let suits = queues.len() <= MOST_NEIGHBOURS && sorting.body == INDEX && sorting.step.is_none();
    if !(suits && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt")) {
        return;
    }
    loop {
        let room =
            queues.iter().map(|queue| queue.run_end.saturating_sub(queue.open.len()) / INDEX);
        let count = room.fold(records.len() / RECORD, usize::min).min(*PASS.end()) / LANES * LANES;
        if count < *PASS.start() {
            return;
        }
        let (some, rest) = records.split_at(count * RECORD);
        let first = sorting.place.as_mut().map(|place| place.take(count));
        for (digit, queue) in queues.iter_mut().enumerate() {
            let (blocks, routes) = (some.as_chunks().0, sorting.axis.last_routes(digit));
            let (indices, places) = (queue.open.spare_mut(), queue.places.spare_mut());
            // SAFETY: the CPU has both features.
            let chosen = unsafe {
                match first {
                    Some(first) => select::<true>(blocks, routes, indices, (places, first)),
                    None => select::<false>(blocks, routes, indices, (places, 0)),
                }
            };
            queue.open.grow(chosen * INDEX);
            queue.places.grow(first.map_or(0, |_| chosen * Place::SIZE));
        }
        *records = rest;
    }
}

/// Copies the indices of the records with these `routes`, and returns their number. The places of
/// all records count from `first`. Each output must have room for all records.
#[target_feature(enable = "avx2,popcnt")]
fn select<const PLACES: bool>(
    blocks: &[[u8; LANES * RECORD]],
    routes: RangeInclusive<u32>,
    indices: &mut [u8],
    (places, first): (&mut [u8], u32),
) -> usize {
    let all = |value: u32| _mm256_set1_epi32(value as i32);
    let widen =
        |lanes: [u8; LANES]| _mm256_cvtepu8_epi32(_mm_set_epi64x(0, i64::from_ne_bytes(lanes)));
    let (start, span) = (all(*routes.start()), all(routes.end() - routes.start()));
    // `LANE_OF` is its own inverse.
    let (mut place, mut end) = (_mm256_add_epi32(all(first), widen(LANE_OF)), 0);
    for block in blocks {
        let [low, high]: [__m256; 2] = pod_read_unaligned(block);
        let tags = _mm256_castps_si256(_mm256_shuffle_ps::<0b10_00_10_00>(low, high));
        let bodies = _mm256_castps_si256(_mm256_shuffle_ps::<0b11_01_11_01>(low, high));
        let offsets = _mm256_sub_epi32(_mm256_and_si256(tags, all(Tag::ROUTE)), start);
        let is_chosen = _mm256_cmpeq_epi32(_mm256_min_epu32(offsets, span), offsets);
        let set = _mm256_movemask_ps(_mm256_castsi256_ps(is_chosen)) as u8;
        let (order, next) = (widen(PACKED[usize::from(set)]), end..end + LANES * INDEX);
        indices[next.clone()]
            .copy_from_slice(bytes_of(&_mm256_permutevar8x32_epi32(bodies, order)));
        if PLACES {
            places[next].copy_from_slice(bytes_of(&_mm256_permutevar8x32_epi32(place, order)));
            place = _mm256_add_epi32(place, all(LANES as u32));
        }
        end += set.count_ones() as usize * INDEX;
    }
    end / INDEX
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::{Grid, Pool, sort};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn it_sorts_as_the_plain_loop_does(
            layer in 2..40_usize, rooms in prop::collection::vec(0..400_usize, 2..=MOST_NEIGHBOURS),
            count in 0..900_usize, fetches: bool, seed: u64,
        ) {
            let (grid, mut random) = (Grid::new(layer * rooms.len(), &[layer]), fastrand::Rng::with_seed(seed));
            let record = |index| [random.u32(..grid.ranks() as u32) | random.u32(..2) << 31, index];
            let records: Vec<_> = (0..count as u32).map(record).collect();
            let plain = if fetches { sort::sort_each::<4, false, true> } else { sort::sort_each::<4, false, false> };
            let [fast, plain] = [sort::sort, plain].map(|sort| {
                let queue = |room: &usize| {
                    let (run_end, mut pool) = (room * INDEX, Pool::new(room * INDEX));
                    TxQueue { open: pool.take(), places: pool.take(), run_end, ..TxQueue::default() }
                };
                let (mut queues, mut rest) = (Vec::from_iter(rooms.iter().map(queue)), bytemuck::cast_slice(&records));
                let mut sorting = Sorting { axis: grid.axis(1), body: INDEX, step: None, place: fetches.then(Place::default) };
                let full = sort(&mut queues, &mut rest, &mut sorting);
                let filled = queues.iter().map(|queue| [&queue.open, &queue.places].map(|it| it.filled().to_vec()));
                (full, rest.len(), sorting.place.map(|mut place| place.take(0)), filled.collect::<Vec<_>>())
            });
            prop_assert_eq!(fast, plain);
        }
    }
}
