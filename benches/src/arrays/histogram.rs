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
    let row = input.row(world, time, &choice, verified)?;
    let arrays = size_of_val(&indices[..]) + 8 * counts.local_len();
    // Simulated ranks share one process.
    report(match peak_resident().filter(|_| !row.modelled) {
        Some(peak) => row.with("library_bytes", peak.saturating_sub(arrays)),
        None => row,
    })
}

/// The most memory that this process has held, where the system says.
fn peak_resident() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    kib.trim().parse::<usize>().ok().map(|kib| kib << 10)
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
