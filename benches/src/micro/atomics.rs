//! Fetching atomics on one 64-bit cell.

use transport::{Atomics, Ops, Result, World};

use super::{
    target,
    timing::{Who::Origin, time},
};
use crate::{Options, Report};

pub(crate) fn fetch_add(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    count(world, options, report, Ops::ADD, |cell, target, _| cell.fetch_add(target, 0, 1))
}

pub(crate) fn compare_swap(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    count(world, options, report, Ops::COMPARE_SWAP, |cell, target, count| {
        cell.compare_swap(target, 0, count, count + 1)
    })
}

/// Times `increment`, which is told what the cell should hold and returns what it did.
fn count(
    world: &World,
    options: &Options,
    report: Report<'_>,
    ops: Ops,
    increment: impl Fn(&Atomics<u64>, usize, u64) -> Result<u64>,
) -> Result<()> {
    let (cell, target) = (&world.atomics::<u64>(1, ops)?, target(world));
    let mut next = 0;
    let mut right = true;
    let times = time(world, Origin, options.iterations, || {
        if increment(cell, target, next)? != next {
            right = false;
        }
        next += 1;
        Ok(())
    })?;
    right &= world.rank() != 0 || cell.load(target, 0)? == next;
    let row = times.latency(world, right)?.with("bytes", 8);
    report(row.with("site", cell.cost().site.to_string()))
}
