//! Memory that one rank allocates alone, and any rank reaches by one-sided operations.

mod allocator;
mod atomics;
mod pointer;

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    marker::PhantomData,
    slice,
    sync::{Arc, Mutex},
};

pub use atomics::HeapAtomics;
pub use pointer::GlobalPtr;
use transport_core::{
    Element, Error, Number, Ops, Region, Request, Result, Team, backend::lock, runtime,
};

use self::allocator::Allocator;

/// What every part of a region is aligned to.
const MAX_ALIGN: usize = 64;

/// A region in which each rank allocates alone. Clones are handles to the same heap.
///
/// Puts and gets are those of a [`Region`]: the network's own where it has them, and visible after
/// a flush, a barrier or a `finish`.
#[derive(Clone)]
pub struct Heap {
    region: Region<u8>,
    /// What its pointers carry. Never zero.
    id: u32,
    allocator: Arc<Mutex<Allocator>>,
}

impl Heap {
    pub(crate) fn new(team: &Team, bytes: usize) -> Result<Self> {
        let region = team.region(bytes)?;
        let mut id = [RandomState::new().hash_one(()) as u32 | 1];
        team.broadcast(0, &mut id)?;
        Ok(Self { region, id: id[0], allocator: Arc::new(Mutex::new(Allocator::new(bytes))) })
    }

    /// The team that made it.
    pub fn team(&self) -> &Team {
        self.region.team()
    }

    /// Copies `values` into new memory on this rank, where all can see them at once. It does not
    /// wait, so a handler may call it. Each allocation takes a multiple of 16 bytes.
    pub fn allocate<T: Element>(&self, values: &[T]) -> Result<GlobalPtr<T>> {
        const { assert!(size_of::<T>() > 0, "elements must not be zero-sized") };
        const { assert!(align_of::<T>() <= MAX_ALIGN, "elements can be aligned to 64 at most") };
        let (rank, bytes, mut allocator) =
            (self.team().rank(), size_of_val(values), lock(&self.allocator));
        let Some(offset) = allocator.allocate(bytes, align_of::<T>()) else {
            let (size, longest) = (self.region.local_len(), allocator.longest_free());
            let reason = format!("its heap of {size} bytes has {longest} free in one piece");
            return Err(Error::TooLarge { rank, bytes: bytes as u128, reason });
        };
        drop(allocator);
        runtime::write_own(&self.region, offset, bytemuck::cast_slice(values))?;
        let (heap, rank, offset, len) = (self.id, rank as u32, offset as u64, values.len() as u64);
        Ok(GlobalPtr { heap, rank, offset, len, element: PhantomData })
    }

    /// Frees what [`allocate`](Self::allocate) has given on this rank.
    pub fn free<T: Element>(&self, pointer: GlobalPtr<T>) -> Result<()> {
        let ((rank, offset), me) = (self.locate(pointer, 0)?, self.team().rank());
        let bytes = pointer.len().saturating_mul(size_of::<T>());
        let freed = (rank == me).then(|| lock(&self.allocator).free(offset, bytes)).flatten();
        freed.ok_or_else(|| {
            let reason = "which is not a whole allocation of its own, or has been freed already";
            Error::Invalid(format!("rank {me} cannot free {pointer:?}, {reason}"))
        })
    }

    /// Writes `data` to the first elements of `pointer`.
    #[inline]
    #[track_caller]
    pub fn put<T: Element>(&self, pointer: GlobalPtr<T>, data: &[T]) -> Result<()> {
        let (rank, offset) = self.locate(pointer, data.len())?;
        self.region.put(rank, offset, bytemuck::cast_slice(data))
    }

    /// Fills `data` from the first elements of `pointer`.
    #[inline]
    #[track_caller]
    pub fn get<T: Element>(&self, pointer: GlobalPtr<T>, data: &mut [T]) -> Result<()> {
        let (rank, offset) = self.locate(pointer, data.len())?;
        self.region.get(rank, offset, bytemuck::cast_slice_mut(data))
    }

    /// Writes the first element of `pointer`.
    #[inline]
    #[track_caller]
    pub fn put_one<T: Element>(&self, pointer: GlobalPtr<T>, value: T) -> Result<()> {
        self.put(pointer, slice::from_ref(&value))
    }

    /// Reads the first element of `pointer`.
    #[inline]
    #[track_caller]
    pub fn get_one<T: Element>(&self, pointer: GlobalPtr<T>) -> Result<T> {
        let mut value = T::zeroed();
        self.get(pointer, slice::from_mut(&mut value)).map(|()| value)
    }

    /// [`put`](Self::put), without blocking. The request gives `data` back.
    #[track_caller]
    pub fn put_async<T: Element>(&self, pointer: GlobalPtr<T>, data: Vec<T>) -> Request<Vec<T>> {
        match self.locate(pointer, data.len()) {
            Ok((rank, offset)) => self.region.put_async(rank, offset, Bytes(data)).map(|it| it.0),
            Err(error) => Request::ready(Err(error)),
        }
    }

    /// Reads all elements of `pointer`, without blocking.
    #[track_caller]
    pub fn get_async<T: Element>(&self, pointer: GlobalPtr<T>) -> Request<Vec<T>> {
        match self.locate(pointer, pointer.len()) {
            Ok((rank, offset)) => {
                let data = Bytes(vec![T::zeroed(); pointer.len()]);
                self.region.get_async(rank, offset, data).map(|it| it.0)
            }
            Err(error) => Request::ready(Err(error)),
        }
    }

    /// Waits until this rank's earlier writes to the heap are visible at `rank`.
    #[track_caller]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.region.flush(rank)
    }

    /// Makes a domain for `ops` and loads on the heap's numbers of one type. Collective.
    #[track_caller]
    pub fn atomics<T: Number>(&self, ops: Ops) -> Result<HeapAtomics<T>> {
        Ok(HeapAtomics::new(self.clone(), self.region.cast::<T>()?.atomics(ops)?))
    }

    /// The rank and the offset of `pointer`, if it is one of this heap's and has `count` elements.
    #[inline]
    fn locate<T>(&self, pointer: GlobalPtr<T>, count: usize) -> Result<(usize, usize)> {
        let end =
            (count as u64).saturating_mul(size_of::<T>() as u64).saturating_add(pointer.offset);
        let is_within = || self.region.len_at(pointer.rank()).is_ok_and(|len| end <= len as u64);
        if pointer.heap == self.id && count as u64 <= pointer.len && is_within() {
            return Ok((pointer.rank(), pointer.offset as usize));
        }
        Err(self.refusal(pointer, count))
    }

    #[cold]
    fn refusal<T>(&self, pointer: GlobalPtr<T>, count: usize) -> Error {
        Error::Invalid(match pointer {
            _ if pointer.is_null() => "the global pointer is null".into(),
            _ if pointer.heap == self.id && count > pointer.len() => {
                format!("{count} element(s) are out of the bounds of {pointer:?}")
            }
            _ => format!("{pointer:?} does not belong to this heap"),
        })
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Heap of {} bytes on {:?}", self.region.local_len(), self.team())
    }
}

struct Bytes<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Bytes<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<T: Element> AsMut<[u8]> for Bytes<T> {
    fn as_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
