//! Generated graphs with a skewed degree distribution.

use fastrand::Rng;
use transport::{Error, Result};

use super::whole::{Edge, Graph, Names, Room};

const EDGES_PER_VERTEX: u64 = 16;

/// Graph 500's chances of 57, 19, 19 and 5 in 100 for the quadrants, as running totals.
const QUADRANTS: [u32; 3] = [57, 76, 95];

/// The same graph on every run, with 2 to the power `scale` vertices and weights in (0, 1].
pub(super) fn generate(scale: usize, room: Room) -> Result<Graph> {
    let vertices = 1u64.checked_shl(scale.min(64) as u32).unwrap_or(u64::MAX);
    let draws = vertices.saturating_mul(EDGES_PER_VERTEX);
    room.require(vertices, draws)
        .map_err(|why| Error::Invalid(format!("--scale {scale}: {why}")))?;

    // The hubs have numbers with few bits set, which would all fall on the same ranks. The largest
    // stays at 0, so that a search from there covers most of the graph.
    let mut rng = Rng::with_seed(1);
    let mut numbers: Vec<u32> = (0..vertices as u32).collect();
    rng.shuffle(&mut numbers[1..]);

    let edge = |_| {
        let (from, to) = (0..scale).fold((0, 0), |(from, to), _| {
            let draw = rng.u32(..100);
            let quadrant = QUADRANTS.iter().filter(|&&total| draw >= total).count();
            (from * 2 + quadrant / 2, to * 2 + quadrant % 2)
        });
        Edge { from: numbers[from], to: numbers[to], weight: 1.0 - rng.f64() }
    };
    Ok(Graph::new(vertices as usize, Names::From(0), (0..draws).map(edge).collect()))
}
