//! Which ranks share a machine, a network namespace, a node and a user namespace.
//!
//! The hosts' names travel only up the tree. The last merge numbers them.

use std::{collections::HashMap, sync::Arc};

use super::{Census, Runs, allreduce, encoding, malformed, merge};
use crate::{backend::Bootstrap, error::Result, sys};

/// A rank's place has this many lines: its machine, its view of that, its pretended node and its
/// user namespace. Each narrows down those before.
const LINES: usize = 4;

/// See [`Startup`](crate::backend::Startup).
#[derive(Debug, PartialEq)]
pub(crate) struct Places {
    pub(crate) nodes: Arc<[usize]>,
    pub(crate) ranks_on_machine: usize,
    pub(crate) loopback: bool,
    pub(crate) user_namespaces_differ: bool,
}

impl Places {
    /// Collective.
    pub(crate) fn discover(bootstrap: &dyn Bootstrap, pretended_node: usize) -> Result<Self> {
        let (rank, (machine, view)) = (bootstrap.rank(), sys::host_identity());
        let users = std::fs::read_link("/proc/self/ns/user").unwrap_or_default();
        let mine = format!("{machine}\n{view}\n{pretended_node}\n{}", users.display());
        let part = encoding::encode(&Ok(Census::of(rank, mine.into())));
        let (tables, _) = allreduce(bootstrap, &part, merge_places, &[], &mut || {})?;
        Self::read(&tables, rank, bootstrap.size()).ok_or_else(malformed)
    }

    fn read(mut tables: &[u8], rank: usize, size: usize) -> Option<Self> {
        let mut table = || Runs::decode(&mut tables, size).filter(|runs| runs.len() == size);
        let [machines, views, nodes, users] = [table()?, table()?, table()?, table()?];
        let (machine, user) = (machines.iter().nth(rank)?, users.iter().nth(rank)?);
        let nodes: Arc<[usize]> = nodes.iter().collect();
        let differs = |(&node, theirs): (&usize, usize)| node == nodes[rank] && theirs != user;
        let loopback = views.iter().all(|view| view == 0);
        Some(Self {
            ranks_on_machine: machines.iter().filter(|&theirs| theirs == machine).count(),
            loopback,
            user_namespaces_differ: nodes.iter().zip(users.iter()).any(differs),
            nodes,
        })
    }
}

/// A census, or at last a table for each line, which numbers the ranks' places as far as that line.
fn merge_places(parts: &[&[u8]], is_last: bool) -> Option<Vec<u8>> {
    let tally = merge(parts)?;
    if !is_last {
        return Some(encoding::encode(&tally));
    }
    let (census, mut tables) = (tally.ok()?, Vec::new());
    for lines in 1..=LINES {
        let mut known = HashMap::<Vec<&[u8]>, usize>::new();
        let mut numbers = Vec::new();
        for (_, place) in census.values() {
            let (start, next) = (place.split(|&byte| byte == b'\n').take(lines), known.len());
            numbers.push(*known.entry(start.collect()).or_insert(next));
        }
        Runs::from_iter(census.choices().map(|choice| numbers[choice])).encode(&mut tables);
    }
    Some(tables)
}

#[cfg(test)]
mod tests {
    use super::{super::tests::by_tree, *};

    fn places(ranks: &[&str], rank: usize) -> Places {
        let part = |(rank, place): (usize, &&str)| {
            encoding::encode(&Ok(Census::of(rank, place.replace(' ', "\n").into())))
        };
        let tables = by_tree(ranks.iter().enumerate().map(part).collect(), 2, merge_places);
        Places::read(&tables, rank, ranks.len()).unwrap()
    }

    #[test]
    fn nodes_are_numbered_by_their_first_ranks_wherever_the_others_are() {
        let ranks =
            ["b v 0 u", "a v 0 u", "b v 0 other", "b w 0 u", "a v 0 u", "a v 1 u", "c v 0 u"];
        let expected = |ranks_on_machine, user_namespaces_differ| Places {
            nodes: [0, 1, 0, 2, 1, 3, 4].into(),
            ranks_on_machine,
            loopback: false,
            user_namespaces_differ,
        };
        let found = [0, 3, 4, 6].map(|rank| places(&ranks, rank));
        assert_eq!(
            found,
            [expected(3, true), expected(3, false), expected(3, false), expected(1, false)]
        );
        assert!(places(&["a v 0 u", "a v 1 other"], 1).loopback);
    }
}
