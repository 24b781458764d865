//! A team seen as nodes, so that a collective crosses the network once for each.

use std::collections::HashMap;

use super::Peers;

pub(super) struct Levels {
    /// The world ranks of this node's members, in team order.
    node: Vec<usize>,
    me: usize,
    /// The first member of each node.
    leaders: Vec<usize>,
    /// For each member, the position of its leader.
    leader_of: Vec<usize>,
    my_leader: usize,
}

impl Levels {
    /// `None` if two levels would be no better than one.
    pub(super) fn new(ranks: &[usize], me: usize, nodes: &[usize]) -> Option<Self> {
        let (mut leaders, mut seen) = (Vec::new(), HashMap::new());
        let leader = |&rank: &usize| {
            *seen.entry(nodes[rank]).or_insert_with(|| {
                leaders.push(rank);
                leaders.len() - 1
            })
        };
        let leader_of: Vec<_> = ranks.iter().map(leader).collect();
        let local = |rank: &&usize| nodes[**rank] == nodes[ranks[me]];
        (1 < leaders.len() && leaders.len() < ranks.len()).then(|| Self {
            node: ranks.iter().filter(local).copied().collect(),
            me: ranks[..me].iter().filter(local).count(),
            my_leader: leader_of[me],
            leaders,
            leader_of,
        })
    }

    pub(super) fn node(&self) -> Peers<'_> {
        Peers { ranks: &self.node, me: self.me }
    }

    /// The leaders, if this rank is one.
    pub(super) fn leaders(&self) -> Option<Peers<'_>> {
        (self.me == 0).then_some(Peers { ranks: &self.leaders, me: self.my_leader })
    }

    pub(super) fn leader_of(&self, member: usize) -> usize {
        self.leader_of[member]
    }

    /// Whether combining by node keeps rank order.
    pub(super) fn keeps_order(&self) -> bool {
        self.leader_of.is_sorted()
    }
}
