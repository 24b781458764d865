//! One exchange among all processes, as a tree of the launcher's barriers.
//!
//! In the first round each process publishes its summary and its entry. In each later one, one
//! process of every group reads those of up to 64 smaller groups, and publishes their merge. All
//! read the last. So 64 ranks take two rounds, 4,096 take three, and 262,144 take four.

mod summary;

use transport_core::{Result, backend::Merge};

pub(crate) use self::summary::{NO_WORLD, Summary};
use crate::store::{self, KeyValueStore, garbled, pack};

/// Wide, because a barrier of a large job takes longer than hundreds of requests.
const FAN_IN: usize = 64;

pub(crate) struct Exchange {
    merge: Merge,
    /// The round in which the entries are published.
    pub(crate) first_round: u64,
    /// The round that is under way.
    pub(crate) round: u64,
    /// How many ranks each value of that round covers.
    span: usize,
}

impl Exchange {
    /// Enters the barrier of `round`.
    pub(crate) fn begin(
        store: &mut dyn KeyValueStore,
        round: u64,
        mine: &Summary,
        merge: Merge,
        entry: &[u8],
    ) -> Result<Self> {
        store.begin(round, Some(&pack(&mine.encode(entry))))?;
        Ok(Self { merge, first_round: round, round, span: 1 })
    }

    /// Call it when the barrier has ended. It gives the summary of all, or enters the next barrier.
    pub(crate) fn advance(&mut self, store: &mut dyn KeyValueStore) -> Result<Option<Summary>> {
        let (rank, size) = store.place();
        let (round, span) = (self.round, self.span);
        let mut read = |start| summary(store, round, speaker(start, span, size, round));
        if round > self.first_round && span >= size {
            return read(0).map(Some);
        }
        (self.round, self.span) = (round + 1, span.saturating_mul(FAN_IN));
        let (start, mut value) = (rank - rank % self.span, None);
        if rank == speaker(start, self.span, size, self.round) {
            let groups = (start..size).step_by(span).take(FAN_IN);
            let all = groups.map(read).collect::<Result<Vec<_>>>()?;
            value = Some(pack(&Summary::merge(&all, self.merge, self.span >= size).encode(&[])));
        }
        store.begin(self.round, value.as_deref()).map(|()| None)
    }
}

/// Who publishes for the `span` ranks from `start`. They take turns, which shares out the reading.
fn speaker(start: usize, span: usize, size: usize, round: u64) -> usize {
    start + (round % span.min(size - start) as u64) as usize
}

fn summary(store: &mut dyn KeyValueStore, round: u64, rank: usize) -> Result<Summary> {
    Ok(Summary::decode(&store::fetch(store, round, rank)?).ok_or_else(|| garbled(rank))?.0)
}

/// The entry that `rank` gave to the exchange that began with `round`.
pub(crate) fn entry(store: &mut dyn KeyValueStore, round: u64, rank: usize) -> Result<Vec<u8>> {
    Ok(Summary::decode(&store::fetch(store, round, rank)?).ok_or_else(|| garbled(rank))?.1.to_vec())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// A launcher whose barrier is the test's own loop over the ranks.
    #[derive(Default)]
    struct Stepped {
        place: (usize, usize),
        values: HashMap<(u64, usize), Vec<u8>>,
        fetches: usize,
    }

    impl KeyValueStore for Stepped {
        fn place(&self) -> (usize, usize) {
            self.place
        }

        fn begin(&mut self, round: u64, value: Option<&[u8]>) -> Result<()> {
            self.values.extend(value.map(|value| ((round, self.place.0), value.to_vec())));
            Ok(())
        }

        fn ended(&mut self) -> Result<bool> {
            Ok(true)
        }

        fn fetch(&mut self, round: u64, rank: usize) -> Result<Vec<u8>> {
            self.fetches += 1;
            Ok(self.values[&(round, rank)].clone())
        }

        fn finalize(&mut self) -> Result<()> {
            Ok(())
        }

        fn abort(&mut self, _: i32) -> Result<()> {
            Ok(())
        }
    }

    /// A part is a range of ranks. Only neighbours merge, and the last merge adds a byte.
    fn join(parts: &[&[u8]], is_last: bool) -> Option<Vec<u8>> {
        let last: &[u8] = if is_last { b"!" } else { b"" };
        let joined = [&parts[0][..4], &parts[parts.len() - 1][4..], last].concat();
        parts.windows(2).all(|pair| pair[0][4..] == pair[1][..4]).then_some(joined)
    }

    #[test]
    fn every_rank_gets_the_merge_of_all_in_few_rounds_and_fetches() {
        let range = |start, end| [start as u32, end as u32].map(u32::to_le_bytes).concat();
        for (size, rounds) in [(1, 2), (64, 2), (65, 3), (4096, 3), (4097, 4), (100_000, 4)] {
            let mut store = Stepped::default();
            let summary = |part| Summary {
                waiting: vec![1],
                world: 1,
                is_allgather: false,
                part: Some(part),
            };
            let begin = |rank| {
                store.place = (rank, size);
                let mine = summary(range(rank, rank + 1));
                (Exchange::begin(&mut store, 61, &mine, join, &rank.to_le_bytes()).unwrap(), 0)
            };
            let mut ranks: Vec<_> = (0..size).map(begin).collect();
            let all = summary([&range(0, size)[..], b"!"].concat());
            for round in 1..=rounds {
                for (rank, (exchange, fetches)) in ranks.iter_mut().enumerate() {
                    store.place = (rank, size);
                    let outcome = exchange.advance(&mut store).unwrap();
                    assert_eq!(outcome.as_ref(), (round == rounds).then_some(&all));
                    *fetches += std::mem::take(&mut store.fetches);
                }
            }
            assert!(ranks.iter().all(|&(_, fetches)| fetches <= FAN_IN + 1), "{size} ranks");
            assert_eq!(entry(&mut store, 61, size - 1).unwrap(), (size - 1).to_le_bytes());
        }
    }
}
