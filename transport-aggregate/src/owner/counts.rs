//! Counting additions of one operand in a byte for each cell.
//!
//! The bytes stay in a cache that the cells would overflow, so a histogram waits less for memory.
//! A cell gets its sum when its byte overflows, and when the counts are settled.

use transport_core::{AtomicOp::Add, Number, Result, extend};

use super::Deferred;
use crate::push::Records;

/// A part of fewer bytes stays in the cache by itself.
const SMALLEST_PART: usize = 1 << 20;

/// Settling walks all cells, so counting starts only after one record for this many of them.
const CELLS_PER_RECORD: usize = 4;

/// How many counts of zero are skipped at once.
const GROUP: usize = 16;

pub(super) struct Counts<T> {
    /// Empty until counting first starts.
    bytes: Vec<u8>,
    /// The records that could have been counted since the last settling.
    seen: usize,
    /// While it counts, the operand times 0 to 256.
    multiples: Vec<T>,
}

impl<T: Number> Counts<T> {
    /// `None` unless it can pay for a part of `len` cells, within `budget` bytes.
    pub(super) fn new(len: usize, budget: usize) -> Option<Self> {
        let size = size_of::<T>();
        let pays = size >= 4 && (SMALLEST_PART / size..=budget).contains(&len);
        // A sum of floats depends on how it is grouped.
        (pays && !T::SCALAR.is_float()).then(|| Self {
            bytes: Vec::new(),
            seen: 0,
            multiples: Vec::new(),
        })
    }

    fn start(&mut self, len: usize, operand: T) {
        if self.bytes.is_empty() {
            self.bytes = vec![0; len];
        }
        let sums = std::iter::successors(Some(T::zeroed()), |sum| Some(sum.after(Add, operand)));
        self.multiples.extend(sums.take(257));
    }
}

impl<T: Number> Deferred<T, T> for Counts<T> {
    fn try_defer(&mut self, cells: &mut [T], records: Records<'_, T>) -> Result<bool> {
        let Some(operand) = records.uniform_operand() else { return Ok(false) };
        if self.multiples.is_empty() {
            self.seen += records.len();
            if self.seen < cells.len() / CELLS_PER_RECORD {
                return Ok(false);
            }
            self.start(cells.len(), operand);
        }
        if bytemuck::bytes_of(&self.multiples[1]) != bytemuck::bytes_of(&operand) {
            return Ok(false);
        }
        let carry = self.multiples[256];
        records.visit(&mut self.bytes[..], extend::prefetch, |bytes, index, _| {
            let count = bytes.get_mut(index)?;
            *count = count.wrapping_add(1);
            if *count == 0 { add_carry(cells, index, carry) } else { Some(()) }
        })?;
        Ok(true)
    }

    fn settle(&mut self, cells: &mut [T]) {
        let Some(multiples) = self.multiples.first_chunk::<256>() else { return };
        let add = |cells: &mut [T], counts: &mut [u8]| {
            for (cell, &count) in cells.iter_mut().zip(&*counts) {
                *cell = cell.after(Add, multiples[usize::from(count)]);
            }
            counts.fill(0);
        };
        let (cell_groups, last_cells) = cells.as_chunks_mut::<GROUP>();
        let (count_groups, last_counts) = self.bytes.as_chunks_mut::<GROUP>();
        for (cells, counts) in cell_groups.iter_mut().zip(count_groups) {
            if *counts != [0; GROUP] {
                add(cells, counts);
            }
        }
        add(last_cells, last_counts);
        self.multiples.clear();
        self.seen = 0;
    }
}

#[cold]
fn add_carry<T: Number>(cells: &mut [T], index: usize, carry: T) -> Option<()> {
    cells.get_mut(index).map(|cell| *cell = cell.after(Add, carry))
}
