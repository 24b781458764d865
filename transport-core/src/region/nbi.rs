//! Non-blocking operations that have no request.

use std::{cell::RefCell, fmt, marker::PhantomData, slice, sync::Arc};

use super::{Atomics, Context, Element, Handle, Region, access::Access, domain::Form};
use crate::{
    error::Result,
    number::Number,
    op::AtomicOp,
    record::Kind,
    transfer::{BufferOwner, Completion, Mark, Op, Report},
};

/// Starts operations that a flush completes, like OpenSHMEM's `_nbi` calls. They cost less than
/// requests, and borrow their buffers until the end of a [`scope`](Self::scope).
///
/// Each belongs to the context of the handle that it is given. A bad argument is refused at once;
/// any later error comes from the flush.
///
/// ```
/// # fn f(region: &transport_core::Region<u64>) -> transport_core::Result<()> {
/// let mut rows = [[0; 8]; 4];
/// transport_core::Nbi::scope(|nbi| {
///     rows.iter_mut().enumerate().try_for_each(|(rank, row)| nbi.get(region, rank, 0, row))
/// })?;
/// println!("{rows:?}");
/// # Ok(()) }
/// ```
///
/// A buffer must outlive the scope:
///
/// ```compile_fail,E0597
/// # fn f(region: &transport_core::Region<u64>) -> transport_core::Result<()> {
/// transport_core::Nbi::scope(|nbi| {
///     let data = vec![1, 2];
///     nbi.put(region, 0, 0, &data[..])
/// })
/// # }
/// ```
#[doc(alias("implicit handle", "non-blocking"))]
pub struct Nbi<'env> {
    /// The contexts that it has used, if it is to flush them.
    contexts: Option<RefCell<Vec<Context>>>,
    buffers: PhantomData<&'env mut &'env ()>,
}

/// An atomic's operand and expected value, and what keeps its cell alive.
struct Operands<T> {
    values: [T; 2],
    _cells: Arc<Handle>,
}

impl<T: Number> BufferOwner for Operands<T> {}

impl<'env> Nbi<'env> {
    /// Runs `body`, and then flushes each context that it has used, also after an error or a panic.
    #[track_caller]
    pub fn scope<R>(body: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        let mut nbi = Self { contexts: Some(RefCell::default()), buffers: PhantomData };
        let result = body(&nbi);
        let flushed = nbi.flush();
        result.and_then(|value| flushed.map(|()| value))
    }

    /// One that flushes nothing, for a runtime that completes its operations itself.
    ///
    /// # Safety
    ///
    /// Each buffer must stay valid and be left alone until a flush that covers its operation has
    /// returned. After a fatal error, that must be the flush of its context or its team.
    pub unsafe fn unscoped() -> Self {
        Self { contexts: None, buffers: PhantomData }
    }

    /// Starts a [`Region::put`].
    #[track_caller]
    pub fn put<T: Element>(
        &self,
        region: &Region<T>,
        rank: usize,
        index: usize,
        data: &'env [T],
    ) -> Result<()> {
        if region.is_all_inline(rank) {
            return region.put(rank, index, data);
        }
        // SAFETY: `data` is borrowed until the flush.
        unsafe { self.start(region, (rank, index), Op::put(data), None) }
    }

    /// Starts a [`Region::get`].
    #[track_caller]
    pub fn get<T: Element>(
        &self,
        region: &Region<T>,
        rank: usize,
        index: usize,
        data: &'env mut [T],
    ) -> Result<()> {
        if region.is_all_inline(rank) {
            return region.get(rank, index, data);
        }
        // SAFETY: `data` is borrowed until the flush, and any bytes are valid elements.
        unsafe { self.start(region, (rank, index), Op::get(data), None) }
    }

    /// Starts a [`Region::put_signal`], which needs no flush to arrive. Later writes may overtake it.
    #[expect(clippy::too_many_arguments, reason = "they are those of the blocking call")]
    #[track_caller]
    pub fn put_signal<T: Element, S: Number>(
        &self,
        region: &Region<T>,
        rank: usize,
        index: usize,
        data: &'env [T],
        (signals, cell): (&Atomics<S>, usize),
        op: impl Into<AtomicOp>,
        value: S,
    ) -> Result<()> {
        let _call = region.access.engine().enter("put_signal", Kind::Other);
        let (signal, operands) = atomic(signals, op.into(), Form::Update, [value; 2], &mut [])?;
        let completion = self.completion(&region.access, Some(operands));
        // SAFETY: `data` is borrowed until the flush, and the completion keeps the rest.
        let mark = unsafe {
            region.signal(rank, (index, Op::put(data)), (signals, cell, signal), completion)
        }?;
        limit_backlog(&region.access, "put_signal", mark)
    }

    /// Starts an [`Atomics::fetch`] into `old`.
    #[track_caller]
    pub fn fetch<T: Number>(
        &self,
        cells: &Atomics<T>,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operand: T,
        old: &'env mut T,
    ) -> Result<()> {
        let (op, operands) =
            atomic(cells, op.into(), Form::Fetch, [operand; 2], slice::from_mut(old))?;
        // SAFETY: `old` is borrowed until the flush, and the rest is kept.
        unsafe { self.start(cells, (rank, index), op, Some(operands)) }
    }

    /// Starts an [`Atomics::compare_swap`] into `old`.
    #[track_caller]
    pub fn compare_swap<T: Number>(
        &self,
        cells: &Atomics<T>,
        rank: usize,
        index: usize,
        expected: T,
        value: T,
        old: &'env mut T,
    ) -> Result<()> {
        let (op, operands) = atomic(
            cells,
            AtomicOp::CompareSwap,
            Form::Compare,
            [value, expected],
            slice::from_mut(old),
        )?;
        // SAFETY: as in `fetch`.
        unsafe { self.start(cells, (rank, index), op, Some(operands)) }
    }

    /// # Safety
    /// Each buffer of `op` must be borrowed for `'env`, or belong to `buffer_owner`.
    #[track_caller]
    unsafe fn start<T: Element>(
        &self,
        Region { access, .. }: &Region<T>,
        at: (usize, usize),
        mut op: Op,
        buffer_owner: Option<Arc<dyn BufferOwner>>,
    ) -> Result<()> {
        access.resolve(&mut op, at, size_of::<T>())?;
        let _call = access.observe(&op, false);
        // SAFETY: it is in bounds, and its context is flushed or cancelled before `'env` ends.
        let mark = unsafe { access.submit(op, self.completion(access, buffer_owner)) };
        limit_backlog(access, op.name(), mark)
    }

    /// Notes that the context of `access` is to be flushed.
    fn completion(
        &self,
        access: &Access,
        buffer_owner: Option<Arc<dyn BufferOwner>>,
    ) -> Completion {
        if let Some(mut used) = self.contexts.as_ref().map(RefCell::borrow_mut)
            && !used.iter().rev().any(|context| Arc::ptr_eq(&context.state, &access.context))
        {
            used.push(Context { state: access.context.clone(), team: access.handle.team.clone() });
        }
        Completion { buffer_owner, report: Report::Flush, borrows: true }
    }

    #[track_caller]
    fn flush(&mut self) -> Result<()> {
        let used = self.contexts.take().map(RefCell::into_inner).unwrap_or_default();
        let Some(first) = used.first() else { return Ok(()) };
        let _call = first.team.engine().enter("scope", Kind::Flush);
        used.iter().map(Context::flush).fold(Ok(()), Result::and)
    }
}

impl Drop for Nbi<'_> {
    fn drop(&mut self) {
        // Only a panic leaves anything to flush, and that is what the caller will hear of.
        drop(self.flush());
    }
}

impl fmt::Debug for Nbi<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nbi").finish_non_exhaustive()
    }
}

fn atomic<T: Number>(
    cells: &Atomics<T>,
    op: AtomicOp,
    form: Form,
    values: [T; 2],
    old: &mut [T],
) -> Result<(Op, Arc<dyn BufferOwner>)> {
    let operands = Arc::new(Operands { values, _cells: cells.handle().clone() });
    let op =
        cells.domain.operation(op, form, [&operands.values[..1], &operands.values[1..]], old)?;
    Ok((op, operands))
}

#[track_caller]
fn limit_backlog(access: &Access, name: &'static str, mark: Option<Mark>) -> Result<()> {
    let Some(mark) = mark else { return Ok(()) };
    access.context.limit_backlog(access.engine().call(name), mark)
}
