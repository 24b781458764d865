//! Adding one to random cells.

use transport::{
    Result,
    aggregate::{self, Choice, Layout},
    prelude::*,
};

use super::{Input, timed};
use crate::{Options, Report};

pub(crate) fn histogram(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let input @ Input { layout, indices } = &Input::chosen(world, options, 10_000_000, 1_000_000)?;
    let (me, how) = (world.rank(), options.aggregation());
    let mut counts = world.atomics::<u64>(layout.len_at(me), Ops::ADD)?;
    count_all(&mut counts, *layout, &indices[..indices.len() / 10], how)?;
    let mut own = counts.exclusive()?;
    own.fill(0);
    own.finish()?;

    let (choice, time) = timed(world, || count_all(&mut counts, *layout, indices, how))?;

    // Taking every rank's updates back must leave nothing.
    let mut own = counts.exclusive()?;
    for (owner, index) in input.of_all(world).map(|(.., global)| layout.locate(global)) {
        own[index] = own[index].wrapping_sub(u64::from(owner == me));
    }
    let verified = own.iter().all(|&count| count == 0);
    own.finish()?;
    report(input.row(world, time, &choice, verified)?)
}

/// Adds one to the cell of each of `indices`. Collective.
pub(crate) fn count_all(
    counts: &mut Atomics<u64>,
    layout: Layout,
    indices: &[usize],
    options: aggregate::Options,
) -> Result<Choice> {
    let phase = counts.phase(options).aggregate(Add)?;
    let mut updates = phase.pusher();
    for &global in indices {
        let (rank, index) = layout.locate(global);
        updates.push(rank, index, 1)?;
    }
    drop(updates);
    let choice = phase.choice().clone();
    phase.finish().map(|()| choice)
}
