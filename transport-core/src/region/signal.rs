//! Puts that announce themselves.

use std::sync::{
    Arc,
    atomic::{Ordering::Release, fence},
};

use super::{Atomics, Element, Region, domain::Form, pending::Pending};
use crate::{
    error::Result,
    number::Number,
    op::AtomicOp,
    record::Kind,
    request::Request,
    transfer::{Completion, Mark, Op, Queues, Report, Route},
};

impl<T: Element> Region<T> {
    /// Writes `data` to `rank`, and then applies `op` with `value` to the cell `cell` of `signals`
    /// there. A rank that sees the signal, as by [`wait_until`](Self::wait_until), sees the data.
    ///
    /// Both belong to this handle's context. They arrive without a flush, and take effect before
    /// that context's later writes. So one to another rank waits for them: signal many ranks with
    /// [`Nbi::put_signal`](crate::Nbi::put_signal).
    #[track_caller]
    pub fn put_signal<S: Number>(
        &self,
        rank: usize,
        index: usize,
        data: &[T],
        (signals, cell): (&Atomics<S>, usize),
        op: impl Into<AtomicOp>,
        value: S,
    ) -> Result<()> {
        let (op, mut operands) = (op.into(), [value; 3]);
        let signal = signals.on_one(op, Form::Update, &mut operands)?;
        if self.is_all_inline(rank) && signals.is_all_inline(rank) && cell < signals.len_at(rank)? {
            self.put(rank, index, data)?;
            fence(Release);
            return signals.update(rank, cell, op, value).map(|()| fence(Release));
        }
        let _call = self.access.engine().enter("put_signal", Kind::Other);
        // SAFETY: the buffers outlive the wait.
        let mark = unsafe {
            self.signal(rank, (index, Op::put(data)), (signals, cell, signal), Completion::CALLER)
        }?;
        let call = self.access.engine().call("put_signal");
        mark.map_or(Ok(()), |mark| self.access.context.wait(call, mark))
    }

    /// [`put_signal`](Self::put_signal), without blocking. The request ends when both have
    /// taken effect, and gives `data` back.
    #[track_caller]
    pub fn put_signal_async<S: Number, B: AsRef<[T]> + Send + 'static>(
        &self,
        rank: usize,
        index: usize,
        data: B,
        (signals, cell): (&Atomics<S>, usize),
        op: impl Into<AtomicOp>,
        value: S,
    ) -> Request<B> {
        let _call = self.access.engine().enter("put_signal_async", Kind::Other);
        Request::checked(|| {
            let pending = Pending::new(&self.access, (data, [value; 3], signals.handle().clone()));
            let (data, signal) = pending.describe(|(data, operands, _)| {
                Ok((Op::put(B::as_ref(data)), signals.on_one(op.into(), Form::Update, operands)?))
            })?;
            // SAFETY: the completion keeps the buffers in place, and both regions alive.
            let mark = unsafe {
                self.signal(rank, (index, data), (signals, cell, signal), pending.completion())
            }?;
            Ok(pending.into_request(mark).map(|(data, ..)| data))
        })
    }

    /// Checks and starts both. Returns no mark if they are done, and `completion` unused.
    ///
    /// # Safety
    /// The buffers and both regions must be valid until the mark is passed or the context cancelled.
    #[inline]
    pub(super) unsafe fn signal<S: Number>(
        &self,
        rank: usize,
        (index, mut data): (usize, Op),
        (signals, cell, mut signal): (&Atomics<S>, usize, Op),
        completion: Completion,
    ) -> Result<Option<Mark>> {
        let (engine, access) = (self.access.engine(), &self.access);
        signals.access.resolve(&mut signal, (rank, cell), size_of::<S>())?;
        access.resolve(&mut data, (rank, index), size_of::<T>())?;
        // A caller that waits advances the queues itself.
        let blocks = completion.report == Report::Mark;
        let (region, cells) = (&access.handle.memory, &signals.handle().memory);
        let observe = || {
            engine.observe(&data, region, false);
            signals.access.engine().observe(&signal, cells, false);
        };
        // SAFETY: both are in bounds and aligned; the rest is the caller's promise.
        unsafe {
            let all_mapped = signal.route == Route::Mapped && !region.is_routed();
            if data.route == Route::Mapped && all_mapped {
                observe();
                data.execute(region.mapped(rank));
                fence(Release);
                signal.execute(cells.mapped(rank));
                fence(Release);
                return Ok(None);
            }
            if !Arc::ptr_eq(engine, signals.access.engine()) {
                observe();
                // No queue can hold operations of two worlds.
                access.context.run(engine, region, &data)?;
                self.flush(rank)?;
                signals.access.context.run(signals.access.engine(), cells, &signal)?;
                return signals.flush(rank).map(|()| None);
            }
            let push = |queues: &mut Queues| {
                queues.push_signal(engine, (region, data), (cells, signal), completion)
            };
            Ok(Some(match blocks {
                true => access.context.with(engine, push),
                false => access.context.start(engine, push),
            }))
        }
    }
}
