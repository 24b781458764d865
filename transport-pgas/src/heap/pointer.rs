//! A pointer into any rank's heap.

use std::{any::type_name, fmt, hash, marker::PhantomData, ops::Range};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use transport_core::{Element, Error, Result};

/// Points to elements in one rank's part of a [`Heap`](super::Heap), and knows how many.
///
/// It is plain data, so it can be an argument, or part of an element. All zeros is the null
/// pointer. One that is stale or made up gives an error or other data of the heap, and nothing worse.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
#[repr(C)]
#[doc(alias = "global_ptr")]
pub struct GlobalPtr<T> {
    pub(super) heap: u32,
    pub(super) rank: u32,
    /// In bytes.
    pub(super) offset: u64,
    pub(super) len: u64,
    pub(super) element: PhantomData<fn() -> T>,
}

// SAFETY: its fields are integers without padding, and a marker that has no bytes.
unsafe impl<T> Zeroable for GlobalPtr<T> {}
// SAFETY: as for `Zeroable`.
unsafe impl<T: 'static> Pod for GlobalPtr<T> {}

impl<T> GlobalPtr<T> {
    /// Points nowhere.
    pub const NULL: Self = Self { heap: 0, rank: 0, offset: 0, len: 0, element: PhantomData };

    /// Whether it points nowhere.
    pub fn is_null(self) -> bool {
        self.heap == 0
    }

    /// The member that holds the elements.
    pub fn rank(self) -> usize {
        self.rank as usize
    }

    /// How many elements it points to.
    pub fn len(self) -> usize {
        self.len as usize
    }

    /// Whether it points to no elements.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Points to the element `index` alone.
    pub fn at(self, index: usize) -> Result<Self> {
        self.slice(index..index.saturating_add(1))
    }

    /// Points to the elements in `range`.
    pub fn slice(self, range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > self.len() {
            return Err(Error::Invalid(format!("{range:?} is out of the bounds of {self:?}")));
        }
        let skipped = (range.start as u64).saturating_mul(size_of::<T>() as u64);
        Ok(Self { offset: self.offset.saturating_add(skipped), len: range.len() as u64, ..self })
    }

    /// Points to one `U` at `offset` bytes into the first element, such as the field that
    /// [`offset_of!`](std::mem::offset_of) names.
    pub fn field<U: Element>(self, offset: usize) -> Result<GlobalPtr<U>> {
        let Self { heap, rank, offset: start, .. } = self.at(0)?;
        if offset.saturating_add(size_of::<U>()) > size_of::<T>() {
            let (field, element) = (type_name::<U>(), type_name::<T>());
            return Err(Error::Invalid(format!("a {element} has no {field} at byte {offset}")));
        }
        let offset = start.saturating_add(offset as u64);
        Ok(GlobalPtr { heap, rank, offset, len: 1, element: PhantomData })
    }

    fn fields(self) -> (u32, u32, u64, u64) {
        (self.heap, self.rank, self.offset, self.len)
    }
}

impl<T> Clone for GlobalPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for GlobalPtr<T> {}

impl<T> Default for GlobalPtr<T> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<T> PartialEq for GlobalPtr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.fields() == other.fields()
    }
}

impl<T> Eq for GlobalPtr<T> {}

impl<T> hash::Hash for GlobalPtr<T> {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.fields().hash(state);
    }
}

impl<T> fmt::Debug for GlobalPtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, offset, len, .. } = self;
        match self.is_null() {
            true => f.write_str("a null pointer"),
            false => {
                write!(f, "a pointer to {len} {} at byte {offset} of rank {rank}", type_name::<T>())
            }
        }
    }
}
