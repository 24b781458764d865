//! Filling halos from the neighbouring blocks.
//!
//! Dimensions go one after the other, and a face includes the halos of the earlier ones, which
//! fills the corners. A face lands in one of two buffers in turn. Its sender has had the neighbour's
//! previous face by then, which left after the same buffer was last read. So nobody asks for room.

use std::ops::Range;

use transport_core::{
    AtomicOp, Atomics, Element, Error, Ops, Region, Result, Team, record, runtime,
};

use super::{
    Array,
    coordinates::volume,
    geometry::{Block, Geometry},
};

pub(super) struct Halos<T> {
    /// For each dimension that is cut, those that this rank has.
    neighbours: Vec<Vec<Neighbour<T>>>,
    /// For each buffer, the last step whose face has landed there.
    signals: Atomics<u64>,
    step: u64,
    face: Vec<T>,
}

struct Neighbour<T> {
    rank: usize,
    /// In a context of its own, so that a signal to one neighbour does not hold up the next.
    buffers: Region<T>,
    /// The places that it needs, and those that it fills.
    edge: Vec<Range<usize>>,
    halo: Vec<Range<usize>>,
    /// Its two buffers for this rank, and this rank's for it.
    there: [Buffer; 2],
    here: [Buffer; 2],
}

#[derive(Clone, Copy)]
struct Buffer {
    start: usize,
    signal: usize,
}

/// The places from `start` that are as wide as the halo in `dimension`.
fn face(block: &Block, dimension: usize, start: usize) -> Vec<Range<usize>> {
    let mut places = block.owned();
    places[..dimension].iter_mut().for_each(|range| *range = 0..range.end + block.halo);
    places[dimension] = start..start + block.halo;
    places
}

impl<T: Element> Halos<T> {
    /// Collective.
    pub(super) fn new(team: &Team, geometry: &Geometry, block: &Block) -> Result<Option<Self>> {
        let cut = Vec::from_iter((0..block.shape.len()).filter(|&it| geometry.axes[it].parts > 1));
        let (largest, width) = (geometry.block(0), block.halo);
        if largest.halo == 0 || cut.is_empty() {
            return Ok(None);
        }
        // The same on every rank, so that a rank knows where its neighbours' buffers are.
        let sizes = Vec::from_iter(cut.iter().map(|&it| volume(&face(&largest, it, 0))));
        let buffers = team.region::<T>(4 * sizes.iter().sum::<usize>())?;
        let signals = team.atomics(4 * cut.len(), Ops::STORE)?;

        let neighbours = cut.iter().enumerate().map(|(number, &dimension)| {
            let pair = |side: usize| {
                [2 * side, 2 * side + 1].map(|it| Buffer {
                    start: 4 * sizes[..number].iter().sum::<usize>() + it * sizes[number],
                    signal: 4 * number + it,
                })
            };
            let (part, len) = (block.parts[dimension], block.shape[dimension]);
            let sides = [(part.wrapping_sub(1), width, 0), (part + 1, len, len + width)];
            let sides = sides.into_iter().enumerate();
            let sides = sides.filter(|(_, it)| len > 0 && it.0 < geometry.axes[dimension].parts);
            Vec::from_iter(sides.map(|(side, (part, edge, halo))| {
                let mut parts = block.parts.clone();
                parts[dimension] = part;
                Neighbour {
                    rank: geometry.rank(parts),
                    buffers: buffers.in_context(&team.context()),
                    edge: face(block, dimension, edge),
                    halo: face(block, dimension, halo),
                    there: pair(1 - side),
                    here: pair(side),
                }
            }))
        });
        Ok(Some(Self { neighbours: neighbours.collect(), signals, step: 0, face: Vec::new() }))
    }
}

impl<T: Element> Array<T> {
    /// Copies the neighbours' elements into this rank's halo, corners included. Every member must
    /// call it equally often, but each waits only for its neighbours.
    #[doc(alias("ghost cells", "update_ghosts"))]
    #[track_caller]
    pub fn exchange_halos(&mut self) -> Result<()> {
        let _call = record::enter(self.team(), "exchange_halos");
        runtime::check_may_wait()?;
        let Self { cells, block, geometry, halos, .. } = self;
        let Some(Halos { neighbours, signals, step, face }) = halos else {
            let none = || Error::Invalid("the array was built without a halo".into());
            return (geometry.halo > 0).then_some(()).ok_or_else(none);
        };
        *step += 1;
        let (step, turn, me) = (*step, (*step % 2) as usize, signals.team().rank());
        for pair in neighbours {
            for Neighbour { rank, buffers, edge, there, .. } in &*pair {
                face.clear();
                cells.state.with(|cells| {
                    let cells = cells.as_mut_slice();
                    block.for_each_run(edge, 0..volume(edge), |run| {
                        face.extend_from_slice(&cells[run])
                    });
                })?;
                let Buffer { start, signal } = there[turn];
                buffers.put_signal(*rank, start, face, (signals, signal), AtomicOp::Store, step)?;
            }
            for Neighbour { buffers, halo, here, .. } in &*pair {
                signals.wait_until(here[turn].signal, |landed| landed >= step)?;
                buffers.get(me, here[turn].start, face)?;
                cells.state.with(|cells| {
                    let (cells, mut rest) = (cells.as_mut_slice(), &face[..]);
                    block.for_each_run(halo, 0..face.len(), |run| {
                        let front;
                        (front, rest) = rest.split_at(run.len());
                        cells[run].copy_from_slice(front);
                    });
                })?;
            }
        }
        Ok(())
    }
}
