//! Puts and gets.

use std::slice;

use super::{Element, Region};
use crate::{
    backend::cpu,
    error::Result,
    request::Request,
    transfer::{
        Op,
        Shape::{self, Indexed, Run, Strided},
        Stride,
    },
};

impl<T: Element> Region<T> {
    /// Writes `data` to `rank`, from `index` on.
    #[inline(always)]
    #[track_caller]
    pub fn put(&self, rank: usize, index: usize, data: &[T]) -> Result<()> {
        // SAFETY: `mapped` has checked the bounds, and `data` outlives the blocking call.
        unsafe {
            let Some(at) = self.mapped(rank, index, data.len()) else {
                let (start, shape) =
                    (data.as_ptr().cast_mut().cast(), (size_of::<T>(), size_of_val(data)));
                return self.access.transfer::<true>((rank, index), start, shape);
            };
            cpu::write(at, data);
        }
        Ok(())
    }

    /// Fills `data` from `rank`, from `index` on.
    #[inline(always)]
    #[track_caller]
    pub fn get(&self, rank: usize, index: usize, data: &mut [T]) -> Result<()> {
        // SAFETY: as in `put`; and any bytes are valid elements.
        unsafe {
            let Some(at) = self.mapped(rank, index, data.len()) else {
                let (start, shape) =
                    (data.as_mut_ptr().cast(), (size_of::<T>(), size_of_val(data)));
                return self.access.transfer::<false>((rank, index), start, shape);
            };
            cpu::read(at, data);
        }
        Ok(())
    }

    /// Writes one element.
    #[inline(always)]
    #[track_caller]
    pub fn put_one(&self, rank: usize, index: usize, value: T) -> Result<()> {
        self.put(rank, index, slice::from_ref(&value))
    }

    /// Reads one element.
    #[inline(always)]
    #[track_caller]
    pub fn get_one(&self, rank: usize, index: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.get(rank, index, slice::from_mut(&mut value)).map(|()| value)
    }

    /// Writes `data[i]` to `indices[i]`. Of several writes to one index, any may win.
    #[track_caller]
    pub fn put_indexed(&self, rank: usize, indices: &[usize], data: &[T]) -> Result<()> {
        self.put_shaped(rank, Indexed(indices.into()), data)
    }

    /// Reads `indices[i]` into `data[i]`.
    #[track_caller]
    pub fn get_indexed(&self, rank: usize, indices: &[usize], data: &mut [T]) -> Result<()> {
        self.get_shaped(rank, Indexed(indices.into()), data)
    }

    /// Writes one element for each combination of steps through `levels`, the innermost first. The
    /// steps start at `data[0]` and at `index`.
    ///
    /// A packed 3 × 4 tile goes into a matrix with rows of 100 by
    /// `[Stride::new(4, 1, 1), Stride::new(3, 4, 100)]`.
    #[track_caller]
    pub fn put_strided(
        &self,
        rank: usize,
        index: usize,
        levels: &[Stride],
        data: &[T],
    ) -> Result<()> {
        self.put_shaped(rank, Strided(index, levels.into()), data)
    }

    /// Reads the elements that [`put_strided`](Self::put_strided) would write.
    #[track_caller]
    pub fn get_strided(
        &self,
        rank: usize,
        index: usize,
        levels: &[Stride],
        data: &mut [T],
    ) -> Result<()> {
        self.get_shaped(rank, Strided(index, levels.into()), data)
    }

    /// [`put`](Self::put), without blocking. The request gives `data` back, such as a `Vec`.
    #[track_caller]
    pub fn put_async<B>(&self, rank: usize, index: usize, data: B) -> Request<B>
    where
        B: AsRef<[T]> + Send + 'static,
    {
        self.start_put(rank, Run(index), data)
    }

    /// [`get`](Self::get), without blocking. The request gives `data` back, filled.
    #[track_caller]
    pub fn get_async<B>(&self, rank: usize, index: usize, data: B) -> Request<B>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.start_get(rank, Run(index), data)
    }

    /// [`put_indexed`](Self::put_indexed), without blocking.
    #[track_caller]
    pub fn put_indexed_async<B>(&self, rank: usize, indices: Vec<usize>, data: B) -> Request<B>
    where
        B: AsRef<[T]> + Send + 'static,
    {
        self.start_put(rank, Indexed(indices.into()), data)
    }

    /// [`get_indexed`](Self::get_indexed), without blocking.
    #[track_caller]
    pub fn get_indexed_async<B>(&self, rank: usize, indices: Vec<usize>, data: B) -> Request<B>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.start_get(rank, Indexed(indices.into()), data)
    }

    /// [`put_strided`](Self::put_strided), without blocking.
    #[track_caller]
    pub fn put_strided_async<B>(
        &self,
        rank: usize,
        index: usize,
        levels: &[Stride],
        data: B,
    ) -> Request<B>
    where
        B: AsRef<[T]> + Send + 'static,
    {
        self.start_put(rank, Strided(index, levels.to_vec().into()), data)
    }

    /// [`get_strided`](Self::get_strided), without blocking.
    #[track_caller]
    pub fn get_strided_async<B>(
        &self,
        rank: usize,
        index: usize,
        levels: &[Stride],
        data: B,
    ) -> Request<B>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.start_get(rank, Strided(index, levels.to_vec().into()), data)
    }

    #[track_caller]
    fn put_shaped(&self, rank: usize, shape: Shape<'_>, data: &[T]) -> Result<()> {
        // SAFETY: `data` outlives the blocking call.
        unsafe { self.access.run_shaped(Op::put(data), (rank, shape), size_of::<T>()) }
    }

    #[track_caller]
    fn get_shaped(&self, rank: usize, shape: Shape<'_>, data: &mut [T]) -> Result<()> {
        // SAFETY: `data` outlives the blocking call, and any bytes are valid elements.
        unsafe { self.access.run_shaped(Op::get(data), (rank, shape), size_of::<T>()) }
    }

    #[track_caller]
    fn start_put<B: AsRef<[T]> + Send + 'static>(
        &self,
        rank: usize,
        shape: Shape<'static>,
        data: B,
    ) -> Request<B> {
        // SAFETY: the slice borrows from the buffer.
        unsafe {
            self.access
                .start((rank, shape), size_of::<T>(), data, |data| Ok(Op::put(B::as_ref(data))))
        }
    }

    #[track_caller]
    fn start_get<B: AsMut<[T]> + Send + 'static>(
        &self,
        rank: usize,
        shape: Shape<'static>,
        data: B,
    ) -> Request<B> {
        // SAFETY: the slice borrows from the buffer, and any bytes are valid elements.
        unsafe {
            self.access
                .start((rank, shape), size_of::<T>(), data, |data| Ok(Op::get(B::as_mut(data))))
        }
    }
}
