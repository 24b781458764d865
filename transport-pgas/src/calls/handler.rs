//! Sending to and calling a handler.

use std::{borrow::Borrow, fmt, marker::PhantomData, panic::Location, sync::Arc};

use transport_core::{Request, Result, record};

use super::{Argument, Payload, envelope::Envelope, runtime::Runtime};

/// A function of an [`Object`](super::Object) that takes `A` and replies `R`, on any rank.
///
/// One thread's sends and calls to one rank run in order. They are buffered, and leave when a buffer
/// is full or the thread waits. While too much is on its way they wait themselves, except inside a
/// handler or `with`.
#[doc(alias("rpc", "active message"))]
pub struct Handler<A: ?Sized, R = ()> {
    pub(super) runtime: Arc<Runtime>,
    number: u16,
    pub(super) name: Arc<str>,
    handles: Arc<()>,
    types: PhantomData<fn(&A) -> R>,
}

impl<A: ?Sized, R> Handler<A, R> {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        (number, name): (u16, Arc<str>),
        handles: Arc<()>,
    ) -> Self {
        Self { runtime, number, name, handles, types: PhantomData }
    }
}

impl<A: Argument + ?Sized, R: Payload> Handler<A, R> {
    /// Runs it on `rank`, and forgets it. [`finish`](crate::Pgas::finish) waits for it, and reports
    /// its error or panic.
    #[inline(always)]
    #[track_caller]
    pub fn send(&self, rank: usize, argument: impl Borrow<A>) -> Result<()> {
        self.write(rank, argument.borrow(), Envelope::Send { handler: self.number })
    }

    /// Runs it on `rank`. The request gives its reply, or its error or panic as
    /// [`Error::Remote`](transport_core::Error::Remote).
    #[track_caller]
    pub fn call(&self, rank: usize, argument: impl Borrow<A>) -> Request<R> {
        let _call = record::enter(&self.runtime.team, "call");
        self.runtime.start_call((rank, self.name.clone()), |slot| {
            self.write(rank, argument.borrow(), Envelope::Call { handler: self.number, slot })
        })
    }

    #[inline(always)]
    #[track_caller]
    fn write(&self, rank: usize, argument: &A, envelope: Envelope) -> Result<()> {
        let site = Location::caller();
        argument.encode(
            #[inline(always)]
            |payload| {
                envelope.encode(
                    #[inline(always)]
                    |trailer| self.runtime.writer().send(rank, [payload, trailer], site),
                )
            },
        )
    }
}

impl<A: ?Sized, R> Clone for Handler<A, R> {
    fn clone(&self) -> Self {
        Self::new(self.runtime.clone(), (self.number, self.name.clone()), self.handles.clone())
    }
}

impl<A: ?Sized, R> fmt::Debug for Handler<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handler").field(&self.name).finish()
    }
}
