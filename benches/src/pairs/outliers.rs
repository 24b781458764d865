//! Telling a slow node from its partners, whose links to it are slow too.

use transport::{Pod, Zeroable};

/// How many times worse than the median a node must be. Latency varies more, with the number of
/// switches on the way.
const NODE_FACTORS: Speed = Speed { latency: 5.0, bandwidth: 2.5 };

/// One link is a single sample, so it needs more.
const LINK_FACTORS: Speed = Speed { latency: 10.0, bandwidth: 5.0 };

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Speed {
    /// In ns, and in GB/s.
    pub(super) latency: f64,
    pub(super) bandwidth: f64,
}

impl Speed {
    const WORST: Self = Self { latency: f64::INFINITY, bandwidth: 0.0 };

    fn best(self, other: Self) -> Self {
        let (latency, bandwidth) =
            (self.latency.min(other.latency), self.bandwidth.max(other.bandwidth));
        Self { latency, bandwidth }
    }

    fn is_behind(self, typical: Self, factors: Self) -> bool {
        self.latency > typical.latency * factors.latency
            || self.bandwidth < typical.bandwidth / factors.bandwidth
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Link {
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) speed: Speed,
}

pub(super) struct Node {
    /// Of its best link, in its worse direction.
    pub(super) best: Speed,
    pub(super) is_slow: bool,
}

pub(super) struct Verdict {
    /// The median of the nodes' best links.
    pub(super) typical: Speed,
    pub(super) nodes: Vec<Node>,
    /// Those between two nodes that are otherwise fine.
    pub(super) slow_links: Vec<Link>,
}

impl Verdict {
    pub(super) fn of(size: usize, links: &[Link]) -> Self {
        let mut ways = vec![[Speed::WORST; 2]; size];
        for link in links {
            for (way, node) in [link.from, link.to].into_iter().enumerate() {
                ways[node as usize][way] = ways[node as usize][way].best(link.speed);
            }
        }
        // Of two middle values, the better one.
        let median = |figure: fn(&Speed) -> f64| {
            let mut all = Vec::from_iter(ways.as_flattened().iter().map(figure));
            *all.select_nth_unstable_by(size, f64::total_cmp).1
        };
        let typical =
            Speed { latency: -median(|it| -it.latency), bandwidth: median(|it| it.bandwidth) };
        let node = |[out, back]: &[Speed; 2]| {
            let (latency, bandwidth) =
                (out.latency.max(back.latency), out.bandwidth.min(back.bandwidth));
            let best = Speed { latency, bandwidth };
            Node { best, is_slow: size > 2 && best.is_behind(typical, NODE_FACTORS) }
        };
        let nodes = Vec::from_iter(ways.iter().map(node));
        let is_slow = |link: &&Link| {
            link.speed.is_behind(typical, LINK_FACTORS)
                && [link.from, link.to].iter().all(|&end| !nodes[end as usize].is_slow)
        };
        Self { typical, slow_links: links.iter().filter(is_slow).copied().collect(), nodes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The slow nodes and links, if those for which `is_slow` holds have a tenth of the bandwidth.
    fn blamed(size: u32, is_slow: impl Fn(u32, u32) -> bool) -> (Vec<usize>, Vec<(u32, u32)>) {
        let all = (0..size * size).map(|it| (it / size, it % size)).filter(|(from, to)| from != to);
        let links = Vec::from_iter(all.map(|(from, to)| {
            let bandwidth = if is_slow(from, to) { 1.0 } else { 10.0 + f64::from(from) };
            Link { from, to, speed: Speed { latency: 900.0, bandwidth } }
        }));
        let Verdict { nodes, slow_links, .. } = Verdict::of(size as usize, &links);
        let nodes = (0..nodes.len()).filter(|&node| nodes[node].is_slow).collect();
        (nodes, slow_links.iter().map(|link| (link.from, link.to)).collect())
    }

    #[test]
    fn a_slow_node_is_named_and_its_partners_are_not() {
        for size in [3, 4, 9] {
            assert_eq!(blamed(size, |_, _| false), (vec![], vec![]));
            assert_eq!(blamed(size, |from, _| from == 1), (vec![1], vec![]));
            assert_eq!(blamed(size, |_, to| to == 2), (vec![2], vec![]));
            assert_eq!(blamed(size, |from, to| from == 0 || to == 0), (vec![0], vec![]));
            assert_eq!(blamed(size, |from, to| (from, to) == (0, 2)), (vec![], vec![(0, 2)]));
        }
        assert_eq!(blamed(2, |from, _| from == 1), (vec![], vec![(1, 0)]));
    }
}
