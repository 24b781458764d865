//! The serial answers, by other algorithms than the kernels use. A vertex with none has infinity.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use super::whole::{Edge, Graph};

/// The edges that leave each vertex.
fn neighbours(graph: &Graph) -> Vec<Vec<Edge>> {
    let mut lists = vec![Vec::new(); graph.vertices];
    for edge in graph.edges.iter().flat_map(|edge| edge.both_ways()) {
        lists[edge.from as usize].push(edge);
    }
    lists
}

pub(super) fn degrees(graph: &Graph) -> Vec<f64> {
    neighbours(graph).iter().map(|list| list.len() as f64).collect()
}

pub(super) fn levels(graph: &Graph, source: usize) -> Vec<f64> {
    let (lists, mut levels) = (neighbours(graph), vec![f64::INFINITY; graph.vertices]);
    let mut queue = VecDeque::from([source]);
    levels[source] = 0.0;
    while let Some(vertex) = queue.pop_front() {
        for next in lists[vertex].iter().map(|edge| edge.to as usize) {
            if levels[next].is_infinite() {
                levels[next] = levels[vertex] + 1.0;
                queue.push_back(next);
            }
        }
    }
    levels
}

/// Dijkstra's algorithm. The bits of floats that are not negative sort as the floats do.
pub(super) fn distances(graph: &Graph, source: usize) -> Vec<f64> {
    let (lists, mut distances) = (neighbours(graph), vec![f64::INFINITY; graph.vertices]);
    let mut heap = BinaryHeap::from([Reverse((0f64.to_bits(), source))]);
    while let Some(Reverse((bits, vertex))) = heap.pop() {
        if distances[vertex].is_infinite() {
            let distance = f64::from_bits(bits);
            distances[vertex] = distance;
            let step =
                |edge: &Edge| Reverse(((distance + edge.weight).to_bits(), edge.to as usize));
            let is_open = |edge: &&Edge| distances[edge.to as usize].is_infinite();
            heap.extend(lists[vertex].iter().filter(is_open).map(step));
        }
    }
    distances
}

/// Removes one vertex of least degree at a time.
pub(super) fn cores(graph: &Graph) -> Vec<f64> {
    let (lists, mut cores) = (neighbours(graph), vec![f64::INFINITY; graph.vertices]);
    let mut degrees: Vec<_> = lists.iter().map(Vec::len).collect();
    let mut heap: BinaryHeap<_> = degrees.iter().copied().zip(0..).map(Reverse).collect();
    let mut core = 0;
    while let Some(Reverse((degree, vertex))) = heap.pop() {
        let vertex: usize = vertex;
        if cores[vertex].is_infinite() {
            core = core.max(degree);
            cores[vertex] = core as f64;
            for next in lists[vertex].iter().map(|edge| edge.to as usize) {
                if cores[next].is_infinite() {
                    degrees[next] -= 1;
                    heap.push(Reverse((degrees[next], next)));
                }
            }
        }
    }
    cores
}
