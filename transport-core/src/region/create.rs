//! The calls that make a region.

use std::ptr::NonNull;

use super::{
    Atomics, Element, Region,
    allocate::{MAX_ALIGN, create},
    domain::{Domain, check_ops},
    expose::Source,
};
use crate::{
    collective::{CollectiveOp, Sequence, Signature},
    error::{Error, Result},
    number::Number,
    op::Ops,
    record::Kind,
    request::Request,
    team::Team,
};

impl Team {
    /// Makes a region with `len` zeroed elements on this rank, aligned to at least 64 bytes.
    /// Collective; the lengths may differ.
    ///
    /// If any member cannot provide its part, the call fails on all and the job can go on.
    #[track_caller]
    pub fn region<T: Element>(&self, len: usize) -> Result<Region<T>> {
        let _call = self.engine().enter("region", Kind::Collective(0));
        self.region_async(len).wait()
    }

    /// [`region`](Self::region), without blocking.
    #[track_caller]
    pub fn region_async<T: Element>(&self, len: usize) -> Request<Region<T>> {
        let _call = self.engine().enter("region_async", Kind::Collective(0));
        self.start_region("region", len, Ok(Source::Allocate))
    }

    /// Makes a region with one domain for `ops` and loads. Collective; the lengths may differ.
    #[track_caller]
    pub fn atomics<T: Number>(&self, len: usize, ops: Ops) -> Result<Atomics<T>> {
        let _call = self.engine().enter("atomics", Kind::Collective(0));
        self.atomics_async(len, ops).wait()
    }

    /// [`atomics`](Self::atomics), without blocking.
    #[track_caller]
    pub fn atomics_async<T: Number>(&self, len: usize, ops: Ops) -> Request<Atomics<T>> {
        let _call = self.engine().enter("atomics_async", Kind::Collective(0));
        self.spawn(|team, sequence| async move {
            let signature =
                Signature::of::<T>("atomics").detail(format_args!("with {}", ops | Ops::LOAD));
            let source = check_ops(T::SCALAR, ops).map(|()| Source::Allocate);
            let (region, mut collective) = team.creating(sequence, signature, len, source).await?;
            let domain =
                Domain::agree(&mut collective, region.handle(), T::SCALAR, ops, Ok(())).await?;
            Ok(Atomics::new(region, domain))
        })
    }

    /// Makes a region of each member's `data`, in place. Collective. [`Region::detach`] gives the
    /// vector back.
    #[track_caller]
    pub fn attach<T: Element>(&self, data: Vec<T>) -> Result<Region<T>> {
        let _call = self.engine().enter("attach", Kind::Collective(0));
        self.attach_async(data).wait()
    }

    /// [`attach`](Self::attach), without blocking.
    #[track_caller]
    pub fn attach_async<T: Element>(&self, data: Vec<T>) -> Request<Region<T>> {
        let _call = self.engine().enter("attach_async", Kind::Collective(0));
        self.start_region("attach", data.len(), Ok(Source::owned(data)))
    }

    /// [`attach`](Self::attach) for memory that the host goes on owning.
    ///
    /// # Safety
    ///
    /// `start` must be valid for `len` elements until [`Region::detach`] or the world's `finalize`
    /// has succeeded, or this call has failed with an error that is not fatal. Meanwhile other
    /// ranks may write there at any time, so no reference to the memory may exist. No thread may
    /// use the region while the world is finalized.
    #[track_caller]
    pub unsafe fn attach_raw<T: Element>(&self, start: *mut T, len: usize) -> Result<Region<T>> {
        let _call = self.engine().enter("attach_raw", Kind::Collective(0));
        // SAFETY: the caller's promise.
        unsafe { self.attach_raw_async(start, len) }.wait()
    }

    /// [`attach_raw`](Self::attach_raw), without blocking.
    ///
    /// # Safety
    ///
    /// As for `attach_raw`.
    #[track_caller]
    pub unsafe fn attach_raw_async<T: Element>(
        &self,
        start: *mut T,
        len: usize,
    ) -> Request<Region<T>> {
        let _call = self.engine().enter("attach_raw_async", Kind::Collective(0));
        self.start_region(
            "attach",
            len,
            borrowed(start, len).map(|start| Source::Attach(start.cast(), None)),
        )
    }

    fn start_region<T: Element>(
        &self,
        name: &'static str,
        len: usize,
        source: Result<Source>,
    ) -> Request<Region<T>> {
        self.spawn(|team, sequence| async move {
            Ok(team.creating(sequence, Signature::of::<T>(name), len, source).await?.0)
        })
    }

    async fn creating<T: Element>(
        &self,
        sequence: Sequence,
        signature: Signature,
        len: usize,
        source: Result<Source>,
    ) -> Result<(Region<T>, CollectiveOp<'_>)> {
        const { assert!(align_of::<T>() <= MAX_ALIGN, "elements can be aligned to 4096 at most") };
        let mut collective = sequence.begin(&self.0, signature).await?;
        let layout = (len as u128 * size_of::<T>() as u128, align_of::<T>());
        // SAFETY: a source is a vector of `len` elements, or has come with the promise of as many.
        let memory = unsafe { create(&mut collective, source, layout) }.await?;
        Ok((Region::new(self.clone(), memory), collective))
    }
}

/// Checks the address of memory that the host lends.
pub(super) fn borrowed<T>(start: *mut T, len: usize) -> Result<NonNull<T>> {
    match NonNull::new(start) {
        _ if len == 0 => Ok(NonNull::dangling()),
        Some(start) if start.is_aligned() && len <= isize::MAX as usize / size_of::<T>() => {
            Ok(start)
        }
        _ => Err(Error::Invalid(format!(
            "{start:p} cannot be the start of {len} elements aligned to {}",
            align_of::<T>()
        ))),
    }
}
