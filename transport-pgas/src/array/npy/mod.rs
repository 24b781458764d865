//! Saving and loading one NumPy file.
//!
//! Whatever the distribution, ranks read and write long stretches of the file, and get or put each
//! as a slice of the array. So the file system sees few and large requests.

mod header;
mod load;
mod save;

use std::ops::Range;

pub(crate) use load::load_new;
use transport_aggregate::Layout;
use transport_core::{Result, Team};

use super::coordinates::{for_each_row, volume};

const CHUNK_BYTES: usize = 4 << 20;

/// A rectangle whose elements are adjacent in the file, and how many come before it.
struct Chunk {
    rectangle: Vec<Range<usize>>,
    skipped: usize,
}

/// This rank's share of a row-major file of `shape`. Ranks take theirs in order, which is about
/// what they own of an array that is cut by rows.
fn own_chunks<T>(team: &Team, shape: &[usize]) -> Result<Vec<Chunk>> {
    let mut chunks = Vec::new();
    if shape.contains(&0) {
        return Ok(chunks);
    }
    // A chunk has one index of each dimension before `cut`, and all of those after it.
    let most = CHUNK_BYTES / size_of::<T>();
    let inner = |dimension: usize| shape[dimension + 1..].iter().product::<usize>();
    let cut = (0..shape.len()).find(|&it| inner(it) <= most).unwrap_or_default();
    let (rows, len) = (most / inner(cut), shape[cut]);
    let counts = shape[..cut].iter().copied().chain([len.div_ceil(rows), 1]);
    let numbers = Vec::from_iter(counts.map(|count| 0..count));
    let layout = Layout::balanced(volume(&numbers), team.size())?;
    let first = layout.global(team.rank(), 0);
    for_each_row(&numbers, first..first + layout.len_at(team.rank()), |number, _| {
        let mut rectangle = Vec::from_iter(shape.iter().map(|&len| 0..len));
        (0..cut).for_each(|it| rectangle[it] = number[it]..number[it] + 1);
        rectangle[cut] = number[cut] * rows..len.min((number[cut] + 1) * rows);
        let skipped = rectangle.iter().zip(shape).fold(0, |sum, (it, len)| sum * len + it.start);
        chunks.push(Chunk { rectangle, skipped });
    });
    Ok(chunks)
}

/// Rank 0's `bytes`, on every member.
fn from_first(team: &Team, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let mut len = [bytes.len()];
    team.broadcast(0, &mut len)?;
    bytes.resize(len[0], 0);
    team.broadcast(0, &mut bytes).map(|()| bytes)
}
