//! Giving regions' memory back, once no member can still reach it.

use std::sync::atomic::Ordering::Acquire;

use super::{Element, Phase, Region};
use crate::{
    collective::{Round, Signature},
    engine::Engine,
    error::{Error, Result},
    memory::{Memory, Origin},
    request::Request,
    team::Team,
    transfer::{ALL, flush_contexts},
};

impl Team {
    /// Frees the team's regions that every member has dropped. Collective.
    pub fn reclaim(&self) -> Result<()> {
        self.reclaim_async().wait()
    }

    /// [`reclaim`](Self::reclaim), without blocking.
    pub fn reclaim_async(&self) -> Request<()> {
        self.spawn(|team, turn| async move {
            reclaim(&mut turn.begin(&team.0, Signature::new("reclaim")).await?, Ok(())).await
        })
    }
}

/// Agrees on the call and on `vote`, and frees what all have dropped.
pub(super) async fn reclaim(round: &mut Round<'_>, vote: Result<()>) -> Result<()> {
    let engine = round.call.engine;
    let mut memories = engine.memories.of_team(round.team.id);
    memories.retain(|memory| memory.origin != Origin::Shared);
    let mut dropped: Vec<_> =
        memories.iter().map(|memory| memory.dropped.load(Acquire).into()).collect();
    let flushed = if dropped.contains(&1) { flush_contexts(round.call, ALL).await } else { Ok(()) };
    round.agree_on(vote.and(flushed), &mut dropped).await?;
    let mut unused = memories.iter().zip(dropped).filter(|&(_, dropped)| dropped == 1);
    unused.try_for_each(|(memory, _)| free(engine, memory))
}

/// Every member has agreed that it has no handle that could still use `memory`.
fn free(engine: &Engine, memory: &Memory) -> Result<()> {
    memory.local.withdraw();
    engine.memories.remove(memory);
    memory.local.close_window().map_err(|error| engine.fail(error))
}

impl<T: Element> Region<T> {
    /// Ends access to attached or shared memory, and returns the vector that it was made of, which
    /// is empty if the memory was lent. Collective, unless one rank has shared it.
    ///
    /// This must be the rank's only handle to the region. Operations on it fail afterwards.
    pub fn detach(&mut self) -> Result<Vec<T>> {
        self.detach_async().wait()
    }

    /// [`detach`](Self::detach), without blocking.
    pub fn detach_async(&mut self) -> Request<Vec<T>> {
        let memory = &self.handle().memory;
        let refusal = match memory.origin {
            Origin::Allocated => {
                Some("only attached memory can be detached; drop the region instead")
            }
            _ if memory.local.is_kept_by_other_than::<Vec<T>>() => {
                Some("detach a region as the type that it was attached with")
            }
            _ => None,
        };
        Request::checked(|| {
            let closing = Phase::close(
                self,
                refusal.map_or(Ok(()), |reason| Err(Error::Invalid(reason.into()))),
            )?;
            Ok(self.team().spawn(|team, turn| async move {
                let (handle, _round) =
                    closing.agree(&team, turn, Signature::of::<T>("detach")).await?;
                free(team.engine(), &handle.memory)?;
                let keeper = handle.memory.local.take_keeper();
                Ok(keeper
                    .and_then(|keeper| keeper.downcast().ok())
                    .map_or_else(Vec::new, |data| *data))
            }))
        })
    }
}
