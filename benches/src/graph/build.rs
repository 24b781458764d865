//! Turning edges that lie anywhere into adjacency lists at their vertices' owners.

use std::time::Duration;

use transport::{
    Add, Atomics, Number, Ops, Result, World,
    aggregate::{Aggregate, Choice, Layout, Options, Pusher},
    backend::Work,
    extend::charge,
};

use super::whole::Edge;
use crate::arrays::timed;

/// How long a step took, and how the updates travelled.
#[derive(Clone)]
pub(super) struct Timing {
    pub(super) time: Duration,
    pub(super) choice: Choice,
}

impl Timing {
    /// Collective.
    pub(super) fn of(world: &World, work: impl FnOnce() -> Result<Choice>) -> Result<Self> {
        timed(world, work).map(|(choice, time)| Self { time, choice })
    }

    pub(super) fn nanoseconds(&self) -> f64 {
        self.time.as_nanos() as f64
    }
}

/// The edges that leave this rank's vertices, each of which is known here by its index.
pub(super) struct Rows {
    pub(super) layout: Layout,
    starts: Vec<usize>,
    /// Apart, since most kernels read no weights.
    targets: Vec<u32>,
    weights: Vec<f64>,
}

impl Rows {
    pub(super) fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn degrees(&self) -> impl Iterator<Item = usize> {
        self.starts.windows(2).map(|ends| ends[1] - ends[0])
    }

    /// Every edge, from the vertex whose row it is in.
    pub(super) fn edges(&self, rank: usize) -> impl Iterator<Item = Edge> {
        (0..self.len()).flat_map(move |index| {
            let from = self.layout.global(rank, index) as u32;
            self.row(index).map(move |(&to, &weight)| Edge { from, to, weight })
        })
    }

    fn row(&self, index: usize) -> impl Iterator<Item = (&u32, &f64)> {
        let places = self.starts[index]..self.starts[index + 1];
        self.targets[places.clone()].iter().zip(&self.weights[places])
    }

    /// Pushes what `operand` makes of each edge's weight to each neighbour of a vertex.
    #[inline]
    pub(super) fn spread<T: Number>(
        &self,
        index: usize,
        pusher: &mut Pusher<'_, T>,
        operand: impl Fn(f64) -> T,
    ) -> Result<()> {
        self.row(index).try_for_each(|(&to, &weight)| {
            let (rank, index) = self.layout.locate(to as usize);
            pusher.push(rank, index, operand(weight))
        })
    }
}

pub(super) struct Built {
    pub(super) rows: Rows,
    pub(super) count: Timing,
    pub(super) reserve: Timing,
    pub(super) assign: Timing,
}

pub(super) fn build(
    world: &World,
    layout: Layout,
    share: &[Edge],
    options: Options,
) -> Result<Built> {
    let edges = || share.iter().flat_map(|edge| edge.both_ways());
    let home = |edge: Edge| layout.locate(edge.from as usize);
    let mut cursors = world.atomics::<u64>(layout.len_at(world.rank()), Ops::ADD)?;

    let count = Timing::of(world, || {
        let phase = cursors.phase(options).aggregate(Add)?;
        let (mut pusher, choice) = (phase.pusher(), phase.choice().clone());
        edges().map(home).try_for_each(|(rank, index)| pusher.push(rank, index, 1))?;
        drop(pusher);
        phase.finish().map(|()| choice)
    })?;

    // Each degree becomes the start of its row, from which each edge then draws its place.
    let (mut starts, mut places) = (vec![0], Vec::new());
    let reserve = Timing::of(world, || {
        let mut mine = cursors.exclusive()?;
        for (index, cell) in mine.iter_mut().enumerate() {
            let start = starts[index];
            starts.push(start + std::mem::replace(cell, start as u64) as usize);
        }
        charge(world, Work::Plain, mine.len());
        mine.finish()?;
        let phase = cursors.phase(options).aggregate(Add)?;
        let (mut fetcher, choice) = (phase.fetcher(), phase.choice().clone());
        edges().map(home).try_for_each(|(rank, index)| fetcher.push(rank, index, 1))?;
        places = fetcher.results()?;
        drop(fetcher);
        phase.finish().map(|()| choice)
    })?;

    let mut lists = world.region::<Edge>(starts[starts.len() - 1])?;
    let assign = Timing::of(world, || {
        let phase = lists.phase(options).scatter()?;
        let (mut pusher, choice) = (phase.pusher(), phase.choice().clone());
        for (edge, &place) in edges().zip(&places) {
            pusher.push(home(edge).0, place as usize, edge)?;
        }
        drop(pusher);
        phase.finish().map(|()| choice)
    })?;

    let mine = lists.exclusive()?;
    let (targets, weights) = mine.iter().map(|edge| (edge.to, edge.weight)).unzip();
    let rows = Rows { layout, starts, targets, weights };
    mine.finish().map(|()| Built { rows, count, reserve, assign })
}

/// One cell for each of this rank's vertices. Collective.
pub(super) fn cells<T: Number>(world: &World, values: &[T], ops: Ops) -> Result<Atomics<T>> {
    let mut cells = world.atomics(values.len(), ops)?;
    let mut mine = cells.exclusive()?;
    mine.copy_from_slice(values);
    mine.finish().map(|()| cells)
}
