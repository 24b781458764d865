//! A table whose size follows the ranks that have been used, not the job.

use std::sync::OnceLock;

const RADIX: usize = 16;

/// A value for each rank that has one, which is set once and read without a lock.
pub struct RankTable<T> {
    /// The first ranks, if they were set in order before the table was shared.
    dense: Vec<T>,
    sparse: Tree<T>,
}

/// A digital search tree: a rank takes the first free place along the path of its digits.
type Tree<T> = OnceLock<Box<[OnceLock<Box<Node<T>>>; RADIX]>>;

struct Node<T> {
    rank: usize,
    value: T,
    below: Tree<T>,
}

impl<T> Default for RankTable<T> {
    fn default() -> Self {
        Self { dense: Vec::new(), sparse: OnceLock::new() }
    }
}

impl<T> RankTable<T> {
    /// The value for `rank`, if it is set.
    #[inline]
    pub fn get(&self, rank: usize) -> Option<&T> {
        if let Some(value) = self.dense.get(rank) {
            return Some(value);
        }
        let (mut tree, mut digits) = (&self.sparse, rank);
        loop {
            let node = tree.get()?[digits % RADIX].get()?;
            if node.rank == rank {
                return Some(&node.value);
            }
            (tree, digits) = (&node.below, digits / RADIX);
        }
    }

    /// [`insert`](Self::insert), which takes less room if the ranks come in order from 0.
    pub fn push(&mut self, rank: usize, value: T) {
        match rank == self.dense.len() && self.get(rank).is_none() {
            true => self.dense.push(value),
            false => _ = self.insert(rank, value),
        }
    }

    /// The value for `rank`, which is `value` unless it was set already.
    pub fn insert(&self, rank: usize, value: T) -> &T {
        if let Some(known) = self.get(rank) {
            return known;
        }
        let (mut tree, mut digits) = (&self.sparse, rank);
        let mut new = Some(Box::new(Node { rank, value, below: OnceLock::new() }));
        loop {
            let place = &tree.get_or_init(Box::default)[digits % RADIX];
            let node = place.get_or_init(|| new.take().expect("a placed node ends the loop"));
            if node.rank == rank {
                return &node.value;
            }
            (tree, digits) = (&node.below, digits / RADIX);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_first_value_of_each_rank_stays(ranks in vec((0..40_usize, prop_oneof![Just(0), 0..50_u32]), 0..200)) {
            let (mut table, mut expected) = (RankTable::default(), HashMap::new());
            for (value, (digits, shift)) in ranks.into_iter().enumerate() {
                let rank = digits.rotate_left(shift);
                prop_assert_eq!(table.get(rank), expected.get(&rank));
                if value % 2 == 0 {
                    table.push(rank, value);
                }
                prop_assert_eq!(*table.insert(rank, value), *expected.entry(rank).or_insert(value));
            }
            prop_assert!(expected.iter().all(|(&rank, value)| table.get(rank) == Some(value)));
        }
    }
}
