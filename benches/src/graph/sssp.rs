//! Shortest paths. Each round relaxes the edges of all vertices within a step of the nearest one
//! that has improved, which is a form of delta-stepping.

use std::{cmp::Reverse, collections::BinaryHeap};

use transport::{
    Min, Ops, Result, Sum, World,
    aggregate::{Aggregate, Options},
    backend::Work,
    extend::charge,
};

use super::build::{Rows, Timing, cells};

/// How many edges of an average vertex are meant to be shorter than a step. More take fewer rounds
/// but relax more edges twice.
const SHORT_EDGES: f64 = 2.0;

/// The distance of each of this rank's vertices, or infinity.
pub(super) fn distances(
    world: &World,
    rows: &Rows,
    source: usize,
    options: Options,
) -> Result<(Vec<f64>, Timing)> {
    let (mut distances, step) = (vec![f64::INFINITY; rows.len()], step(world, rows)?);
    let mut cells = cells(world, &distances, Ops::MIN)?;
    let timing = Timing::of(world, || {
        let mut phase = cells.phase(options.notice_changes()).aggregate(Min)?;
        let (owner, index) = rows.layout.locate(source);
        if owner == world.rank() {
            phase.pusher().push(owner, index, 0.0)?;
        }
        // The bits of floats that are not negative sort as the floats do.
        let mut improved = BinaryHeap::new();
        loop {
            let changed = phase.end_round()?;
            charge(world, Work::Plain, changed.len());
            for (&index, distance) in changed.iter().zip(phase.read(&changed)?) {
                distances[index] = distance;
                improved.push(Reverse((distance.to_bits(), index)));
            }
            let mut nearest = f64::INFINITY;
            while let Some(&Reverse((bits, index))) = improved.peek() {
                if bits == distances[index].to_bits() {
                    nearest = distances[index];
                    break;
                }
                improved.pop();
            }
            let horizon = world.allreduce_one(nearest, Min)? + step;
            if horizon.is_infinite() {
                break;
            }
            let mut pusher = phase.pusher();
            while let Some(&Reverse((bits, index))) = improved.peek()
                && bits <= horizon.to_bits()
            {
                improved.pop();
                if bits == distances[index].to_bits() {
                    rows.spread(index, &mut pusher, |weight| distances[index] + weight)?;
                }
            }
        }
        let choice = phase.choice().clone();
        phase.finish().map(|()| choice)
    })?;
    Ok((distances, timing))
}

fn step(world: &World, rows: &Rows) -> Result<f64> {
    let connected = rows.degrees().filter(|&degree| degree > 0).count() as f64;
    let lengths = rows.edges(world.rank()).map(|edge| edge.weight).sum();
    let mut totals = [connected, rows.degrees().sum::<usize>() as f64, lengths];
    world.allreduce_in_place(&mut totals, Sum)?;
    let [connected, edges, lengths] = totals;
    // Lengths that are spread evenly reach twice their mean.
    let edges = edges.max(1.0);
    Ok(SHORT_EDGES * 2.0 * (lengths / edges) * (connected / edges))
}
