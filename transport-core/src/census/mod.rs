//! Start-up's exchanges, at a cost that does not grow with the job.
//!
//! Most ranks say the same as many others. So a [`Census`] holds each value once, and the launcher
//! can merge it up a tree. What is particular to a rank goes into a [`Directory`].

mod encoding;
mod places;
mod runs;

use std::collections::HashMap;

pub(crate) use places::Places;

use self::runs::Runs;
use crate::{
    backend::{Bootstrap, Directory, Merge, Startup},
    error::{Error, Result},
};

/// What consecutive ranks have said.
#[derive(Debug, Default, PartialEq)]
pub struct Census {
    /// Each different value, after the first rank that gave it, in the order of those.
    values: Vec<(usize, Vec<u8>)>,
    /// For each rank, its position in `values`.
    choices: Runs,
}

/// A census, or else the first rank that has failed and why.
type Tally = Result<Census, (usize, String)>;

impl Census {
    /// Gives every rank the values of all. If any rank passes an error, all get one. Collective.
    pub fn take(startup: &Startup, mine: Result<Vec<u8>>) -> Result<Self> {
        let outcome = Self::vote(startup, mine.clone().map(|it| (it, Vec::new())), &mut || {})?;
        Ok(mine.and(outcome)?.0)
    }

    /// Takes each rank's value for the census, and its entry for the directory. The inner error is
    /// the first rank's failure, the same on all, and the outer one is the bootstrap's. Drives
    /// `progress` while it waits. Collective.
    pub fn vote(
        startup: &Startup,
        mine: Result<(Vec<u8>, Vec<u8>)>,
        progress: &mut dyn FnMut(),
    ) -> Result<Result<(Self, Directory)>> {
        let (tally, entry) = match mine {
            Ok((value, entry)) => (Ok(Self::of(startup.rank, value)), entry),
            Err(error) => (Err((startup.rank, error.to_string())), Vec::new()),
        };
        let merge: Merge = |parts, _| Some(encoding::encode(&merge(parts)?));
        let (merged, directory) =
            allreduce(&*startup.bootstrap, &encoding::encode(&tally), merge, &entry, progress)?;
        match encoding::decode(&merged).ok_or_else(malformed)? {
            Ok(census) if census.choices.len() == startup.size() => Ok(Ok((census, directory))),
            Ok(_) => Err(malformed()),
            Err((rank, reason)) => Ok(Err(Error::Remote { rank, reason })),
        }
    }

    fn of(rank: usize, value: Vec<u8>) -> Self {
        Self { values: vec![(rank, value)], choices: [0].into_iter().collect() }
    }

    /// Each different value, after the first rank that gave it. Rank 0's comes first.
    pub fn values(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.values.iter().map(|(rank, value)| (*rank, &value[..]))
    }

    /// For each rank, the position of its value among [`values`](Self::values).
    pub(crate) fn choices(&self) -> impl Iterator<Item = usize> {
        self.choices.iter()
    }
}

fn merge(parts: &[&[u8]]) -> Option<Tally> {
    let (mut all, mut positions) = (Census::default(), HashMap::new());
    for part in parts {
        let Census { values, choices } = match encoding::decode(part)? {
            Ok(census) => census,
            failure => return Some(failure),
        };
        let position = |(rank, value): (usize, Vec<u8>)| {
            *positions.entry(value).or_insert_with_key(|value| {
                all.values.push((rank, value.clone()));
                all.values.len() - 1
            })
        };
        let moved: Vec<_> = values.into_iter().map(position).collect();
        all.choices.extend(choices.iter().map(|choice| moved[choice]));
    }
    Some(Ok(all))
}

/// [`Bootstrap::allreduce`], by an allgather if that is declined.
fn allreduce(
    bootstrap: &dyn Bootstrap,
    part: &[u8],
    merge: Merge,
    entry: &[u8],
    progress: &mut dyn FnMut(),
) -> Result<(Vec<u8>, Directory)> {
    let offered = bootstrap.allreduce(part, merge, entry, &mut || {
        progress();
        Ok(())
    });
    if let Some(outcome) = offered? {
        return Ok(outcome);
    }
    let all = allgather(bootstrap, &encoding::join(part, entry), progress)?;
    let split: Option<(Vec<_>, Vec<_>)> = all.iter().map(|both| encoding::split(both)).collect();
    let (parts, entries) = split.ok_or_else(malformed)?;
    let entries: Vec<Box<[u8]>> = entries.into_iter().map(Box::from).collect();
    let fetch = move |rank: usize| match entries.get(rank) {
        Some(entry) => Ok(entry.to_vec()),
        None => Err(Error::RankOutOfRange { rank, size: entries.len() }),
    };
    Ok((merge(&parts, true).ok_or_else(malformed)?, Directory::new(fetch)))
}

pub(crate) fn allgather(
    bootstrap: &dyn Bootstrap,
    mine: &[u8],
    progress: &mut dyn FnMut(),
) -> Result<Vec<Vec<u8>>> {
    let all = bootstrap.allgather(mine, &mut || {
        progress();
        Ok(())
    })?;
    if all.len() != bootstrap.size() {
        let (got, size) = (all.len(), bootstrap.size());
        return Err(Error::Protocol(format!("an allgather gave {got} parts for {size} ranks")));
    }
    Ok(all)
}

fn malformed() -> Error {
    Error::Protocol("a rank sent malformed data at start-up, or the ranks are out of step".into())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    /// Merges in groups of `width`, until one part is left.
    pub(super) fn by_tree(mut parts: Vec<Vec<u8>>, width: usize, merge: Merge) -> Vec<u8> {
        loop {
            let is_last = parts.len() <= width;
            let group = |group: &[Vec<u8>]| {
                merge(&Vec::from_iter(group.iter().map(Vec::as_slice)), is_last).unwrap()
            };
            parts = parts.chunks(width).map(group).collect();
            if is_last {
                return parts.remove(0);
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_tree_gives_each_rank_s_value_or_the_first_failure(
            said in vec(prop_oneof![60 => (0..4_u8).prop_map(Some), 1 => Just(None)], 1..50),
            width in 2..9_usize,
        ) {
            let part = |(rank, said): (usize, &Option<u8>)| {
                let census = said.map(|value| Census::of(rank, vec![value]));
                encoding::encode(&census.ok_or((rank, format!("no {rank}"))))
            };
            let parts = said.iter().enumerate().map(part).collect();
            let merged = by_tree(parts, width, |parts, _| Some(encoding::encode(&merge(parts)?)));
            let (tally, failed) = (encoding::decode(&merged).unwrap(), said.iter().position(Option::is_none));
            prop_assert_eq!(tally.as_ref().err().cloned(), failed.map(|rank| (rank, format!("no {rank}"))));
            if let Ok(census) = tally {
                let heard = census.choices().map(|choice| Some(census.values[choice].1[0]));
                prop_assert_eq!(&Vec::from_iter(heard), &said);
                for (rank, value) in census.values() {
                    prop_assert_eq!(said.iter().position(|&it| it == Some(value[0])), Some(rank));
                }
            }
        }

        #[test]
        fn a_damaged_census_is_refused_or_points_at_its_own_values(at in 0..45_usize, byte in 0..9_u8) {
            let parts = [0, 1].map(|rank| encoding::encode(&Ok(Census::of(rank, vec![rank as u8]))));
            let mut bytes = encoding::encode(&merge(&[&parts[0], &parts[1]]).unwrap());
            let at = at % bytes.len();
            prop_assert!(encoding::decode(&bytes[..at]).is_none());
            bytes[at] = byte;
            if let Some(Ok(census)) = encoding::decode(&bytes) {
                prop_assert!(census.choices().take(1000).all(|choice| choice < census.values.len()));
            }
        }
    }
}
