//! What a range of processes says in one exchange.

use transport_core::backend::Merge;

/// Worlds are numbered from 1.
pub(crate) const NO_WORLD: u64 = 0;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Summary {
    /// The worlds in which all of them have a call waiting.
    pub(crate) waiting: Vec<u64>,
    /// The world whose call all of them have offered, if it is the same.
    pub(crate) world: u64,
    pub(crate) is_allgather: bool,
    /// The merge of their parts, if their calls are alike and there is one.
    pub(crate) part: Option<Vec<u8>>,
}

impl Summary {
    /// Of `all`, which are not none. One covers the process whose `merge` this is.
    pub(super) fn merge(all: &[Self], merge: Merge, is_last: bool) -> Self {
        let Self { world, is_allgather, ref waiting, .. } = all[0];
        let everywhere = |world: &u64| all.iter().all(|it| it.waiting.contains(world));
        let is_alike = |it: &Self| (it.world, it.is_allgather) == (world, is_allgather);
        let parts = all.iter().map(|it| it.part.as_deref().filter(|_| is_alike(it)));
        Self {
            waiting: waiting.iter().copied().filter(everywhere).collect(),
            world: if all.iter().all(|it| it.world == world) { world } else { NO_WORLD },
            is_allgather,
            part: parts.collect::<Option<Vec<_>>>().and_then(|parts| merge(&parts, is_last)),
        }
    }

    /// Itself, and then `entry`.
    pub(super) fn encode(&self, entry: &[u8]) -> Vec<u8> {
        let part = self.part.as_deref();
        let (worlds, len) = (self.waiting.len() as u64, part.map_or(0, <[u8]>::len) as u64);
        let words = [self.world, len, worlds].into_iter().chain(self.waiting.iter().copied());
        let mut bytes = vec![self.is_allgather.into(), part.is_some().into()];
        bytes.extend(words.flat_map(u64::to_le_bytes));
        [&bytes, part.unwrap_or_default(), entry].concat()
    }

    /// A summary, and the entry after it.
    pub(super) fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&[is_allgather, has_part], mut rest) = bytes.split_first_chunk()?;
        let mut word = || Some(u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?));
        let (world, len, worlds) = (word()?, word()?, word()?);
        let waiting = (0..worlds).map(|_| word()).collect::<Option<_>>()?;
        let (part, entry) = rest.split_at_checked(len.try_into().ok()?)?;
        let part = (has_part != 0).then(|| part.to_vec());
        Some((Self { waiting, world, is_allgather: is_allgather != 0, part }, entry))
    }
}
