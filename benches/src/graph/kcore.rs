//! Core numbers, by peeling off all vertices of low degree at once.

use transport::{
    Add, Min, Ops, Or, Result, World,
    aggregate::{Aggregate, Options},
    backend::Work,
    extend::charge,
};

use super::build::{Rows, Timing, cells};

/// The core number of each of this rank's vertices.
pub(super) fn cores(world: &World, rows: &Rows, options: Options) -> Result<(Vec<f64>, Timing)> {
    let mut degrees: Vec<_> = rows.degrees().map(|degree| degree as i64).collect();
    let mut cells = cells(world, &degrees, Ops::ADD)?;
    let mut cores = vec![f64::INFINITY; rows.len()];
    let timing = Timing::of(world, || {
        let mut phase = cells.phase(options.notice_changes()).aggregate(Add)?;
        let mut left: Vec<_> = (0..rows.len()).collect();
        loop {
            charge(world, Work::Plain, left.len());
            left.retain(|&index| cores[index].is_infinite());
            let least = left.iter().map(|&index| degrees[index]).min().unwrap_or(i64::MAX);
            let core = world.allreduce_one(least, Min)?;
            if core == i64::MAX {
                break;
            }
            let mut peeled: Vec<_> = left.iter().copied().filter(|&i| degrees[i] <= core).collect();
            while world.allreduce_one(!peeled.is_empty(), Or)? {
                let mut pusher = phase.pusher();
                for index in peeled {
                    cores[index] = core as f64;
                    rows.spread(index, &mut pusher, |_| -1)?;
                }
                drop(pusher);
                peeled = phase.end_round()?;
                charge(world, Work::Plain, peeled.len());
                peeled.retain(|&index| cores[index].is_infinite());
                for (&index, degree) in peeled.iter().zip(phase.read(&peeled)?) {
                    degrees[index] = degree;
                }
                peeled.retain(|&index| degrees[index] <= core);
            }
        }
        let choice = phase.choice().clone();
        phase.finish().map(|()| choice)
    })?;
    Ok((cores, timing))
}
