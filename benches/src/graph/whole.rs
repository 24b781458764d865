//! A whole graph, which rank 0 holds only until the timing begins.

use fastrand::Rng;
use transport::{Pod, Zeroable, bytemuck, extend::available_memory};

/// Generous totals over all ranks, for reading, building, the kernel and its reference.
const BYTES_PER_VERTEX: u128 = 96;
const BYTES_PER_EDGE: u128 = 160;

/// An edge between vertices that are numbered from 0.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[bytemuck(crate = "bytemuck")]
#[repr(C)]
pub(super) struct Edge {
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) weight: f64,
}

impl Edge {
    pub(super) fn both_ways(self) -> [Self; 2] {
        [self, Self { from: self.to, to: self.from, ..self }]
    }
}

/// What the user calls the vertices.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Names {
    /// Consecutive numbers from this one.
    From(u64),
    /// In ascending order.
    Listed(Vec<u64>),
}

impl Names {
    pub(super) fn of(&self, vertex: usize) -> u64 {
        match self {
            Self::From(first) => first + vertex as u64,
            Self::Listed(names) => names[vertex],
        }
    }
}

/// A simple undirected graph.
#[derive(Debug, PartialEq)]
pub(super) struct Graph {
    pub(super) vertices: usize,
    pub(super) names: Names,
    /// Each once, from its lower end, in ascending order.
    pub(super) edges: Vec<Edge>,
}

impl Graph {
    /// Drops self-loops, and keeps the lightest of duplicates.
    pub(super) fn new(vertices: usize, names: Names, mut edges: Vec<Edge>) -> Self {
        edges.retain(|edge| edge.from != edge.to);
        edges
            .iter_mut()
            .for_each(|edge| *edge = edge.both_ways()[usize::from(edge.from > edge.to)]);
        let ends = |edge: &Edge| (edge.from, edge.to);
        edges.sort_unstable_by(|a, b| ends(a).cmp(&ends(b)).then(a.weight.total_cmp(&b.weight)));
        edges.dedup_by_key(|edge| ends(edge));
        Self { vertices, names, edges }
    }

    pub(super) fn find(&self, name: u64) -> Option<usize> {
        let vertex = match &self.names {
            Names::From(first) => usize::try_from(name.checked_sub(*first)?).ok()?,
            Names::Listed(names) => names.binary_search(&name).ok()?,
        };
        (vertex < self.vertices).then_some(vertex)
    }
}

/// The memory that a graph may take.
#[derive(Clone, Copy)]
pub(super) struct Room(pub(super) u128);

impl Room {
    pub(super) fn available() -> Self {
        Self(available_memory().unwrap_or(1 << 40))
    }

    pub(super) fn require(self, vertices: u64, edges: u64) -> Result<(), String> {
        let bytes = u128::from(vertices) * BYTES_PER_VERTEX + u128::from(edges) * BYTES_PER_EDGE;
        if bytes > self.0 {
            let (needed, available) = (bytes >> 20, self.0 >> 20);
            return Err(format!(
                "{vertices} vertices and {edges} edges need about {needed} MiB of memory, and \
                 {available} MiB is available"
            ));
        }
        match u32::try_from(vertices) {
            Ok(_) => Ok(()),
            Err(_) => Err(format!("{vertices} vertices exceed the limit of {}", u32::MAX)),
        }
    }
}

/// A digest of a set of edges. The wrapping sum of two sets' digests is that of their union.
pub(super) fn fingerprint(edges: impl Iterator<Item = Edge>) -> u64 {
    let mix = |seed| Rng::with_seed(seed).u64(..);
    let digest = |edge: Edge| {
        mix(mix(u64::from(edge.from) << 32 | u64::from(edge.to)) ^ edge.weight.to_bits())
    };
    edges.map(digest).fold(0, u64::wrapping_add)
}
