//! What a region and a phase of aggregation cost before they have any work.

use transport::{Result, prelude::*};

use super::timing::{Who::Everyone, time};
use crate::{Options, Report};

pub(crate) fn empty_phase(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let (mut cells, how) = (world.atomics::<u64>(1, Ops::ADD)?, options.aggregation());
    let times =
        time(world, Everyone, options.iterations, || cells.phase(how).aggregate(Add)?.finish())?;
    // Such a phase moves no data, so check one that does.
    let phase = cells.phase(how).aggregate(Add)?;
    phase.pusher().push(0, 0, 1)?;
    phase.finish()?;
    report(times.latency(world, cells.load(0, 0)? == world.size() as u64)?)
}

/// Each step makes a region and drops the one before, which the next step frees.
pub(crate) fn small_region(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let mut cells = world.region::<u64>(16)?;
    let replace = || world.region(16).map(|new| cells = new);
    let times = time(world, Everyone, options.iterations, replace)?;
    cells.put_one((world.rank() + 1) % world.size(), 15, 7)?;
    world.barrier()?;
    let ends = [cells.get_one(world.rank(), 0)?, cells.get_one(world.rank(), 15)?];
    report(times.latency(world, ends == [0, 7])?)
}
