//! Transposing the pattern of a sparse square matrix, whose rows are dealt to the ranks in turn.
//!
//! It takes all three kinds of update: adding, to count each column's entries; fetching, to claim
//! a place in the column; and assigning, to write the row there.

use transport::{
    Region, Result,
    aggregate::{self, Choice},
    backend::Work,
    extend::charge,
    prelude::*,
};

use super::{Input, count_all, timed};
use crate::{Options, Report};

/// The rows of the transpose that a rank owns.
struct Transposed {
    /// Where each row ends in `entries`.
    ends: Atomics<u64>,
    entries: Region<u64>,
}

pub(crate) fn transpose(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    // The indices are the columns of this rank's entries.
    let input = Input::chosen(world, options, 2_000_000, 200_000)?;
    let ((mut result, choice), time) = timed(world, || run(world, &input, options.aggregation()))?;
    let verified = verify(world, &input, &mut result)?;
    report(input.row(world, time, &choice, verified)?)
}

/// The global row of the entry `at` of `rank`, whose entries fill its rows evenly and in order.
fn row_of(input: &Input, rank: usize, at: usize) -> u64 {
    let per_row = input.indices.len().div_ceil(input.layout.len_at(rank));
    input.layout.global(rank, at / per_row) as u64
}

fn run(world: &World, input: &Input, options: aggregate::Options) -> Result<(Transposed, Choice)> {
    let (Input { layout, indices: columns }, me) = (input, world.rank());
    let mut ends = world.atomics::<u64>(layout.len_at(me), Ops::ADD)?;
    let choice = count_all(&mut ends, *layout, columns, options)?;

    let (mut own, mut total) = (ends.exclusive()?, 0);
    own.iter_mut().for_each(|count| total += std::mem::replace(count, total));
    charge(world, Work::Push, own.len());
    own.finish()?;
    let mut entries = world.region::<u64>(total as usize)?;

    let phase = ends.phase(options).aggregate(Add)?;
    let mut claims = phase.fetcher_into(Vec::with_capacity(columns.len()));
    for &column in columns {
        let (rank, index) = layout.locate(column);
        claims.push(rank, index, 1)?;
    }
    let places = claims.results()?;
    drop(claims);
    phase.finish()?;

    let phase = entries.phase(options).scatter()?;
    let mut writes = phase.pusher();
    let per_row = columns.len().div_ceil(layout.len_at(me));
    for (row, (columns, places)) in columns.chunks(per_row).zip(places.chunks(per_row)).enumerate()
    {
        let row = layout.global(me, row) as u64;
        for (&column, &place) in columns.iter().zip(places) {
            writes.push(layout.locate(column).0, place as usize, row)?;
        }
    }
    drop(writes);
    phase.finish()?;
    Ok((Transposed { ends, entries }, choice))
}

/// Compares this rank's rows with those of a serial transposition, apart from the order in a row.
fn verify(world: &World, input: &Input, result: &mut Transposed) -> Result<bool> {
    let mut expected: Vec<_> = (input.of_all(world))
        .filter_map(|(source, at, column)| {
            let (owner, index) = input.layout.locate(column);
            (owner == world.rank()).then(|| (index, row_of(input, source, at)))
        })
        .collect();
    let (ends, entries) = (result.ends.exclusive()?, result.entries.exclusive()?);
    let row_at = |place: usize| ends.partition_point(|&end| end <= place as u64);
    let mut found: Vec<_> = (0..entries.len()).map(|at| (row_at(at), entries[at])).collect();
    let ends_are_right = ends.is_sorted() && ends.last() == Some(&(entries.len() as u64));
    ends.finish()?;
    entries.finish()?;
    expected.sort_unstable();
    found.sort_unstable();
    Ok(ends_are_right && found == expected)
}
