//! Putting answers where their requests were in a fetcher's order.
//!
//! Each buffer of requests is a pending batch, which lists the positions of its results. A token names
//! a batch and a place in that list, so positions never travel.

use std::sync::Mutex;

use slab::Slab;
use transport_core::{Element, Result, backend::lock, extend};

use super::buffers::PendingTable;
use crate::protocol::malformed;

const AHEAD_BYTES: usize = 2048;

struct PendingBatch {
    fetcher: usize,
    digit: usize,
    /// What the positions count from.
    base: usize,
    positions: Vec<u32>,
    missing: usize,
}

struct Results<T> {
    values: Vec<T>,
    /// What the positions of further batches count from.
    base: usize,
    batches: usize,
    wanted: bool,
}

struct State<T> {
    batches: Slab<PendingBatch>,
    fetchers: Slab<Results<T>>,
    spares: Vec<Vec<u32>>,
}

/// Its lock is taken after the router's, never before.
pub(crate) struct Answers<T>(Mutex<State<T>>);

impl<T: Element> Answers<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(State { batches: Slab::new(), fetchers: Slab::new(), spares: Vec::new() }))
    }

    /// Numbers a new fetcher, whose results overwrite `values`.
    pub(super) fn add_fetcher(&self, values: Vec<T>) -> usize {
        lock(&self.0).fetchers.insert(Results { values, base: 0, batches: 0, wanted: true })
    }

    pub(super) fn has_all(&self, fetcher: usize) -> bool {
        lock(&self.0).fetchers.get(fetcher).is_none_or(|results| results.batches == 0)
    }

    /// Lets the positions of further batches count from `count` results later.
    pub(super) fn skip(&self, fetcher: usize, count: usize) {
        lock(&self.0).fetchers[fetcher].base += count;
    }

    /// The results up to the position `end`.
    pub(super) fn take(&self, fetcher: usize, end: usize) -> Vec<T> {
        let Results { values, base, .. } = &mut lock(&self.0).fetchers[fetcher];
        values.truncate(std::mem::take(base) + end);
        std::mem::take(values)
    }

    /// Forgets a fetcher, once its last answer has come.
    pub(super) fn remove_fetcher(&self, fetcher: usize) {
        let fetchers = &mut lock(&self.0).fetchers;
        fetchers[fetcher].wanted = false;
        if fetchers[fetcher].batches == 0 {
            fetchers.remove(fetcher);
        }
    }

    /// How many buffers await their answers.
    pub(crate) fn awaited(&self) -> usize {
        lock(&self.0).batches.len()
    }

    /// The first hop's digit of one of those.
    pub(crate) fn awaited_digit(&self) -> Option<usize> {
        lock(&self.0).batches.iter().next().map(|(_, batch)| batch.digit)
    }

    /// Stores the `values` that answer `token`, and returns their number.
    pub(crate) fn accept(&self, token: u64, values: &[u8]) -> Result<usize> {
        let State { batches, fetchers, spares } = &mut *lock(&self.0);
        let (number, first) = ((token >> 32) as usize, token as u32 as usize);
        let (count, refuse) = (values.len() / size_of::<T>(), || malformed("an answer"));
        let batch = batches.get_mut(number).ok_or_else(refuse)?;
        let positions = batch.positions.get(first..first + count).ok_or_else(refuse)?;
        batch.missing = batch.missing.checked_sub(count).ok_or_else(refuse)?;

        let results = &mut fetchers[batch.fetcher];
        let places = &mut results.values[batch.base..];
        for (&position, value) in positions.iter().zip(values.chunks_exact(size_of::<T>())) {
            // Results are written for the first time, so they are in no cache.
            extend::prefetch(places, position as usize + AHEAD_BYTES.div_ceil(size_of::<T>()));
            places[position as usize] = bytemuck::pod_read_unaligned(value);
        }
        if batch.missing == 0 {
            let PendingBatch { fetcher, mut positions, .. } = batches.remove(number);
            positions.clear();
            spares.push(positions);
            results.batches -= 1;
            if results.batches == 0 && !results.wanted {
                fetchers.remove(fetcher);
            }
        }
        Ok(count)
    }
}

impl<T: Element> PendingTable for Answers<T> {
    fn register(&self, fetcher: usize, digit: usize, positions: &mut Vec<u32>) -> u64 {
        let State { batches, fetchers, spares } = &mut *lock(&self.0);
        let missing = positions.len();
        let spare = spares.pop().unwrap_or_else(|| Vec::with_capacity(missing));
        let positions = std::mem::replace(positions, spare);
        let results = &mut fetchers[fetcher];
        let base = results.base;
        let needed = base + positions.last().map_or(0, |&last| last as usize + 1);
        results.values.resize(results.values.len().max(needed), T::zeroed());
        results.batches += 1;
        (batches.insert(PendingBatch { fetcher, digit, base, positions, missing }) as u64) << 32
    }
}
