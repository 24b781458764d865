//! Reading random cells, with the results in order.

use transport::{
    Result,
    aggregate::{self, Choice, Layout},
    prelude::*,
};

use super::{Input, reserved, timed};
use crate::{Options, Report};

pub(crate) fn index_gather(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let input @ Input { layout, indices } = &Input::chosen(world, options, 10_000_000, 1_000_000)?;
    let (me, how) = (world.rank(), options.aggregation());
    let mut table = world.region::<u64>(layout.len_at(me))?;
    let mut own = table.exclusive()?;
    own.iter_mut().enumerate().for_each(|(index, cell)| *cell = !(layout.global(me, index) as u64));
    own.finish()?;
    read_all(&mut table, *layout, &indices[..indices.len() / 10], Vec::new(), how)?;
    // Written once, so that no page fault is timed.
    let mut storage = reserved(indices.len())?;
    storage.resize(indices.len(), 1);

    let ((results, choice), time) =
        timed(world, || read_all(&mut table, *layout, indices, storage, how))?;

    let verified = results.into_iter().eq(indices.iter().map(|&global| !(global as u64)));
    report(input.row(world, time, &choice, verified)?)
}

/// Reads the cell of each of `indices` into `storage`. Collective.
pub(crate) fn read_all(
    table: &mut impl Aggregate<u64>,
    layout: Layout,
    indices: &[usize],
    storage: Vec<u64>,
    options: aggregate::Options,
) -> Result<(Vec<u64>, Choice)> {
    let phase = table.phase(options).gather()?;
    let mut reads = phase.reader_into(storage);
    for &global in indices {
        let (rank, index) = layout.locate(global);
        reads.push(rank, index)?;
    }
    let results = reads.results()?;
    drop(reads);
    let choice = phase.choice().clone();
    phase.finish().map(|()| (results, choice))
}
