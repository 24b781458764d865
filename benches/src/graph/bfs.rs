//! Breadth-first search, one level a round.

use transport::{
    Min, Ops, Or, Result, World,
    aggregate::{Aggregate, Options},
    backend::Work,
    extend::charge,
};

use super::build::{Rows, Timing, cells};

/// The level of each of this rank's vertices, or infinity.
pub(super) fn levels(
    world: &World,
    rows: &Rows,
    source: usize,
    options: Options,
) -> Result<(Vec<f64>, Timing)> {
    let mut cells = cells(world, &vec![u32::MAX; rows.len()], Ops::MIN)?;
    let mut levels = vec![f64::INFINITY; rows.len()];
    let timing = Timing::of(world, || {
        let mut phase = cells.phase(options.notice_changes()).aggregate(Min)?;
        let (owner, index) = rows.layout.locate(source);
        if owner == world.rank() {
            phase.pusher().push(owner, index, 0)?;
        }
        for level in 0.. {
            let frontier = phase.end_round()?;
            if !world.allreduce_one(!frontier.is_empty(), Or)? {
                break;
            }
            charge(world, Work::Plain, frontier.len());
            let mut pusher = phase.pusher();
            for index in frontier {
                levels[index] = f64::from(level);
                rows.spread(index, &mut pusher, |_| level + 1)?;
            }
        }
        let choice = phase.choice().clone();
        phase.finish().map(|()| choice)
    })?;
    Ok((levels, timing))
}
