//! The exclusive phase, in which each rank has its own part to itself.
//!
//! A borrow binds only this rank, so the phase is also a run-time state:
//!
//! 1. A rank with a single handle closes the region, completes its operations, and agrees with the
//!    others on the region and the phase's number. After that, nobody has a way in.
//! 2. A rank gives up its slices before it agrees to leave.
//! 3. Only an agreement that no rank entered, or that all have left, reopens the region. A protocol's
//!    own unanimous vote may stand for the latter: see [`phase::finish`].

pub mod phase;

use std::{
    fmt,
    future::ready,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    slice,
    sync::{
        Arc,
        atomic::{
            Ordering::{Relaxed, SeqCst},
            fence,
        },
    },
};

use super::{Element, Handle, Region};
use crate::{
    collective::{CollectiveOp, Sequence, Signature},
    error::{Error, Result},
    memory::Origin,
    record::Kind,
    request::Request,
    team::Team,
    transfer::flush_all,
};

/// This rank's part of a region as a plain slice, while no rank can operate on the region.
///
/// End the phase with [`finish`](Self::finish). If any rank drops or forgets its guard instead, the
/// others' `finish` fails and the region stays closed everywhere.
///
/// No slice outlives the phase:
///
/// ```compile_fail,E0505
/// # fn f(mut region: transport_core::Region<u64>) -> transport_core::Result<()> {
/// let mine = region.exclusive()?;
/// let slice: &[u64] = &mine;
/// mine.finish()?;
/// println!("{}", slice[0]);
/// # Ok(()) }
/// ```
///
/// And no direct operation runs during it:
///
/// ```compile_fail,E0502
/// # fn f(mut counts: transport_core::Atomics<u64>) -> transport_core::Result<()> {
/// let mine = counts.exclusive()?;
/// counts.add(0, 0, 1)?;
/// mine.finish()
/// # }
/// ```
#[must_use = "the region stays closed unless the phase is finished"]
pub struct Exclusive<'a, T> {
    pub(crate) phase: ExclusivePhase,
    region: PhantomData<&'a mut [T]>,
}

impl<T: Element> Region<T> {
    /// Completes every member's operations, closes the region, and gives each its own part as a
    /// slice. Collective.
    ///
    /// This must be the rank's only handle to the region: no clone, cast or domain may be alive.
    #[track_caller]
    pub fn exclusive(&mut self) -> Result<Exclusive<'_, T>> {
        let _call = self.access.engine().enter("exclusive", Kind::Collective(0));
        let (phase, entering) = ExclusivePhase::enter(self)?;
        entering.wait().map(|()| Exclusive { phase, region: PhantomData })
    }

    /// [`exclusive`](Self::exclusive), without blocking. Dropping the future is like dropping the
    /// guard.
    #[track_caller]
    pub fn exclusive_async(&mut self) -> impl Future<Output = Result<Exclusive<'_, T>>> + Send {
        let _call = self.access.engine().enter("exclusive_async", Kind::Collective(0));
        let entered = ExclusivePhase::enter(self);
        async move {
            let (phase, entering) = entered?;
            entering.await.map(|()| Exclusive { phase, region: PhantomData })
        }
    }
}

impl<T: Element> Exclusive<'_, T> {
    /// Waits for every member to give up its slice, and reopens the region. Collective.
    #[track_caller]
    pub fn finish(self) -> Result<()> {
        let _call = self.phase.handle.team.engine().enter("finish", Kind::Collective(0));
        self.finish_async().wait()
    }

    /// [`finish`](Self::finish), without blocking. The region is closed until the request ends.
    #[track_caller]
    pub fn finish_async(self) -> Request<()> {
        let _call = self.phase.handle.team.engine().enter("finish_async", Kind::Collective(0));
        self.phase.finish()
    }
}

impl<T: Element> Deref for Exclusive<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let (base, bytes) = self.phase.handle.memory.local.extent();
        // SAFETY: by rule 1 the memory is this guard's alone, and it is aligned for `T`.
        unsafe { slice::from_raw_parts(base.cast(), bytes / size_of::<T>()) }
    }
}

impl<T: Element> DerefMut for Exclusive<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        let (base, bytes) = self.phase.handle.memory.local.extent();
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(base.cast(), bytes / size_of::<T>()) }
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Exclusive<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exclusive").field(&&**self).finish()
    }
}

/// A phase that has been asked for. Its end, one way or the other, is a collective.
pub(crate) struct ExclusivePhase {
    pub(crate) handle: Arc<Handle>,
    /// Unique on this rank, so that a phase that was refused cannot end another.
    pub(crate) number: u64,
    finished: bool,
}

/// A region that this rank has closed, unless it votes against.
pub(super) struct Closing {
    handle: Arc<Handle>,
    vote: Result<()>,
}

impl ExclusivePhase {
    /// The local half of rule 1.
    pub(super) fn close<T: Element>(region: &mut Region<T>, vote: Result<()>) -> Result<Closing> {
        let handle = region.handle().clone();
        if handle.memory.origin == Origin::Opened {
            return Err(Error::Invalid(
                "only the rank that shared this memory can close it".into(),
            ));
        }
        let others = region.inline.handles() - 1;
        let vote = vote.and_then(|()| region.access.require_open()).and_then(|()| match others {
            0 => Ok(()),
            _ => Err(Error::Invalid(format!(
                "the region has {others} other handle(s); drop its clones, casts and domains first"
            ))),
        });
        if vote.is_ok() {
            handle.memory.close();
        }
        Ok(Closing { handle, vote })
    }

    fn enter<T: Element>(region: &mut Region<T>) -> Result<(Self, Request<()>)> {
        let closing = Self::close(region, Ok(()))?;
        let number = region.team().engine().unique_number();
        let entering = region.team().spawn(|team, sequence| async move {
            let mut collective = closing.begin(&team, sequence, "exclusive", "").await?;
            closing.enter(&mut collective, Ok(()), number).await
        });
        Ok((Self { handle: region.handle().clone(), number, finished: false }, entering))
    }

    pub(crate) fn finish(self) -> Request<()> {
        self.finish_after(ready(Ok(())))
    }

    pub(crate) fn finish_after(
        mut self,
        vote: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Request<()> {
        self.finished = true;
        self.leave(vote)
    }

    fn leave(&self, vote: impl Future<Output = Result<()>> + Send + 'static) -> Request<()> {
        let (handle, number) = (self.handle.clone(), self.number);
        self.handle.team.spawn(|team, sequence| async move {
            let (memory, engine) = (&handle.memory, team.engine());
            let guard = sequence.start(&team.0, "finish").await?;
            let vote = vote.await;
            if !engine.fail_if_fatal(memory.local.release(number))? {
                return Ok(());
            }
            fence(SeqCst);
            let signature = Signature::new("finish")
                .detail(format_args!("of the exclusive phase on region {}", memory.id.object));
            guard.begin(signature).agree(vote).await?;
            reopen(&handle);
            Ok(())
        })
    }
}

impl Drop for ExclusivePhase {
    fn drop(&mut self) {
        if !self.finished {
            // The others would wait for ever in their `finish`.
            drop(self.leave(ready(Err(Error::Closed(
                "an exclusive phase was dropped without `finish`".into(),
            )))));
        }
    }
}

impl Closing {
    /// Begins the collective `call`, whose signature names the region and the phase.
    pub(super) async fn begin<'a>(
        &self,
        team: &'a Team,
        sequence: Sequence,
        call: &'static str,
        detail: &str,
    ) -> Result<CollectiveOp<'a>> {
        let (guard, memory) = (sequence.start(&team.0, call).await?, &self.handle.memory);
        let (region, phases) = (memory.id.object, memory.phases.load(Relaxed));
        let signature = Signature::new(call)
            .detail(format_args!("{detail}on region {region} after {phases} phase(s)"));
        Ok(guard.begin(signature))
    }

    /// The collective half of rule 1.
    pub(super) async fn agree(
        self,
        collective: &mut CollectiveOp<'_>,
        vote: Result<()>,
    ) -> Result<Arc<Handle>> {
        let (closed, flushed) = (self.vote.is_ok(), flush_all(collective.call).await);
        let agreed = collective.agree(vote.and(self.vote).and(flushed)).await;
        if agreed.is_err() && closed && collective.call.engine.alive().is_ok() {
            reopen(&self.handle);
        }
        agreed.map(|()| self.handle)
    }

    /// [`agree`](Self::agree), and then the part belongs to the phase `number`.
    async fn enter(
        self,
        collective: &mut CollectiveOp<'_>,
        vote: Result<()>,
        number: u64,
    ) -> Result<()> {
        let memory = &self.agree(collective, vote).await?.memory;
        memory.phases.fetch_add(1, Relaxed);
        fence(SeqCst);
        memory.local.borrow(number).map_err(|error| collective.call.engine.fail(error))
    }
}

fn reopen(handle: &Handle) {
    let engine = handle.team.engine();
    handle.memory.open(!engine.is_observed);
    if engine.alive().is_err() {
        handle.memory.close();
    }
}
