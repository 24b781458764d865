//! Opening and ending a phase of aggregation with as few collectives as will do. `transport` does
//! not export this.

use std::{
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{Ordering::SeqCst, fence},
    },
};

use super::{Closing, Exclusive, ExclusivePhase, reopen};
use crate::{
    backend::lock,
    collective::Signature,
    error::Result,
    extend::{Channel, Handler, Loan},
    memory::Sizes,
    number::Number,
    region::{Atomics, Element, Region},
    request::Request,
    team::Team,
    transfer::flush_all,
};

/// The arguments of [`Channel::open`]. Each way of opening also completes every member's
/// operations, and takes one agreement and its place among the team's collectives at once.
pub struct Opening {
    /// The name of the call.
    pub call: &'static str,
    /// What else the members must agree on.
    pub detail: String,
    /// An error fails the call on all members.
    pub handler: Result<Arc<dyn Handler>>,
}

impl Opening {
    /// Opens the channel, and leaves every region open.
    pub fn shared(self, team: &Team) -> Request<Channel> {
        self.start(team, None)
    }

    /// Opens the channel, and does what [`Region::exclusive_async`] does.
    pub fn exclusive<T: Element>(
        self,
        region: &mut Region<T>,
    ) -> impl Future<Output = Result<(Channel, Exclusive<'_, T>)>> + Send {
        let started = ExclusivePhase::close(region, Ok(())).map(|closing| {
            let (handle, number) = (closing.handle.clone(), region.team().engine().unique_number());
            let opening = self.start(region.team(), Some((closing, number)));
            (ExclusivePhase { handle, number, finished: false }, opening)
        });
        async move {
            let (phase, opening) = started?;
            Ok((opening.await?, Exclusive { phase, region: PhantomData }))
        }
    }

    /// [`exclusive`](Self::exclusive) on the region of a domain.
    pub fn exclusive_atomics<T: Number>(
        self,
        atomics: &mut Atomics<T>,
    ) -> impl Future<Output = Result<(Channel, Exclusive<'_, T>)>> + Send {
        self.exclusive(&mut atomics.region)
    }

    fn start(self, team: &Team, closing: Option<(Closing, u64)>) -> Request<Channel> {
        let Self { call, mut detail, handler } = self;
        detail.push(' ');
        team.spawn(|team, sequence| async move {
            let mut collective = match &closing {
                Some((closing, _)) => closing.begin(&team, sequence, call, &detail).await?,
                None => {
                    let signature =
                        Signature::new(call).detail(format_args!("{detail}on open regions"));
                    sequence.begin(&team.0, signature).await?
                }
            };
            let channel = handler.map(|handler| Channel::new(&team, collective.address(), handler));
            let vote = channel.as_ref().map(drop).map_err(Clone::clone);
            match closing {
                Some((closing, number)) => closing.enter(&mut collective, vote, number).await?,
                None => {
                    let flushed = flush_all(collective.call).await;
                    collective.agree(vote.and(flushed)).await?;
                }
            }
            channel
        })
    }
}

/// [`Loan::finish_when`] the request that `start` makes has ended. If that gives `true`, it
/// stands for the agreement to leave, and the region reopens at once.
///
/// A member that hears of that first may send operations here. So from this call on, the part is
/// lent only for the length of each access.
///
/// # Safety
/// The request may give `true` only if every member has called this on the same phase, and none
/// is using its [`Lent`](crate::extend::Lent) or will again. Unless the world fails, it must then
/// give `true` on all.
pub unsafe fn finish<T>(loan: Loan<'_, T>, start: impl FnOnce() -> Request<bool>) -> Request<()> {
    let Loan { phase, is_ending, .. } = loan;
    let (handle, number) = (phase.handle.clone(), phase.number);
    let released = {
        let mut is_ending = lock(&is_ending);
        *is_ending = true;
        handle.team.engine().fail_if_fatal(handle.memory.local.release(number))
    };
    fence(SeqCst);
    let ending = start();
    // This leaves without an agreement if the part is not borrowed.
    phase.finish_after(async move {
        let is_unanimous = released.and(ending.join().await);
        *lock(&is_ending) = false;
        fence(SeqCst);
        match is_unanimous {
            Ok(true) => reopen(&handle),
            _ => handle.team.engine().fail_if_fatal(handle.memory.local.borrow(number))?,
        }
        is_unanimous.map(drop)
    })
}

/// Whether a message to `member` still needs this rank's progress.
pub fn is_sending(team: &Team, member: usize) -> Result<bool> {
    Ok(team.engine().is_sending(team.world_rank(member)?))
}

/// How many elements each part has, if all have as many.
pub fn common_len<T: Element>(region: &Region<T>) -> Option<usize> {
    match region.handle().memory.sizes {
        Sizes::Equal(bytes) => Some(bytes / size_of::<T>()),
        Sizes::Each(_) => None,
    }
}
