//! The rows and columns of the traffic map.

use serde::Serialize;

/// The most rows, whatever the size of the job.
const MOST_GROUPS: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unit {
    Rank,
    Node,
}

/// Ranks if they are few, else nodes, else runs of adjacent ones.
pub(crate) struct Groups {
    pub(crate) unit: Unit,
    /// How many units each has.
    pub(crate) width: usize,
    pub(crate) units: usize,
    /// The group of each rank.
    of_ranks: Vec<u8>,
}

impl Groups {
    /// From the node of each rank.
    pub(crate) fn new(nodes: &[usize]) -> Self {
        let node_count = nodes.iter().max().map_or(1, |last| last + 1);
        let (unit, units) = match nodes.len() > MOST_GROUPS && node_count > 1 {
            true => (Unit::Node, node_count),
            false => (Unit::Rank, nodes.len()),
        };
        let width = units.div_ceil(MOST_GROUPS);
        let group = |(rank, &node)| (if unit == Unit::Node { node } else { rank } / width) as u8;
        Self { unit, width, units, of_ranks: nodes.iter().enumerate().map(group).collect() }
    }

    pub(crate) fn count(&self) -> usize {
        self.units.div_ceil(self.width)
    }

    pub(crate) fn of(&self, rank: usize) -> u8 {
        self.of_ranks[rank]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_is_by_rank_then_by_node_and_never_large() {
        let groups = |ranks, per_node| {
            let groups = Groups::new(&Vec::from_iter((0..ranks).map(|rank| rank / per_node)));
            (groups.unit, groups.count(), groups.of(ranks - 1))
        };
        assert_eq!(groups(128, 16), (Unit::Rank, 128, 127));
        assert_eq!(groups(129, 16), (Unit::Node, 9, 8));
        assert_eq!(groups(256, 256), (Unit::Rank, 128, 127));
        assert_eq!(groups(100_000, 100), (Unit::Node, 125, 124));
    }
}
