//! A binomial tree over tagged messages, so that no rank hears from more than log P others.

use serde::{Serialize, de::DeserializeOwned};
use transport_core::{Result, Team};

use crate::malformed;

/// A program would have to use the same 64 bits, and leave such a message unreceived.
const TAG: u64 = 0xe3a1_7c09_5bd2_4f86;

#[derive(Clone, Copy)]
pub(crate) struct Tree<'a>(pub(crate) &'a Team);

impl Tree<'_> {
    pub(crate) fn parent(self) -> Option<usize> {
        let rank = self.0.rank();
        rank.checked_sub(1).map(|before| rank & before)
    }

    pub(crate) fn children(self) -> impl Iterator<Item = usize> {
        let (rank, size) = (self.0.rank(), self.0.size());
        let children = (0..rank.trailing_zeros()).map(move |power| rank + (1 << power));
        children.take_while(move |&child| child < size)
    }

    pub(crate) fn send(self, rank: usize, value: &impl Serialize) -> Result<()> {
        self.0.send(rank, TAG, &postcard::to_allocvec(value).map_err(malformed)?)
    }

    pub(crate) fn receive<T: DeserializeOwned>(self, rank: usize) -> Result<T> {
        postcard::from_bytes(&self.0.receive(Some(rank), TAG)?.bytes).map_err(malformed)
    }

    /// Merges each child's value into `value`, and passes that on. So rank 0 ends with all.
    pub(crate) fn reduce<T: Serialize + DeserializeOwned>(
        self,
        value: &mut T,
        mut merge: impl FnMut(&mut T, usize, T),
    ) -> Result<()> {
        for child in self.children() {
            merge(value, child, self.receive(child)?);
        }
        self.parent().map_or(Ok(()), |parent| self.send(parent, value))
    }
}
