//! Barrier and allreduce.

use transport::{Ops, Result, Sum, World};

use super::{
    Buffer, sizes,
    timing::{Who::Everyone, time},
};
use crate::{Options, Report};

pub(crate) fn barrier(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let times = time(world, Everyone, options.iterations, || world.barrier())?;
    // A barrier moves no data, so check what it promises: all that came before it has happened.
    let arrivals = world.atomics::<u64>(1, Ops::ADD)?;
    arrivals.add(0, 0, 1)?;
    world.barrier()?;
    report(times.latency(world, arrivals.load(0, 0)? == world.size() as u64)?)
}

pub(crate) fn allreduce(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    for len in sizes(options, 8)?.into_iter().map(|bytes| bytes.div_ceil(8)) {
        let (mut input, mut sums) = (Buffer::<f64>::new(len)?, Buffer::new(len)?);
        let (input, sums, ranks) = (input.slice(), sums.slice(), world.size());
        input.iter_mut().enumerate().for_each(|(i, value)| *value = (world.rank() + i) as f64);
        let times =
            time(world, Everyone, options.iterations, || world.allreduce(input, sums, Sum))?;
        let expected = |i| (ranks * (ranks - 1) / 2 + ranks * i) as f64;
        let right = sums.iter().enumerate().all(|(i, &sum)| sum == expected(i));
        report(times.latency(world, right)?.with("bytes", len * 8))?;
    }
    Ok(())
}
