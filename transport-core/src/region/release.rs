//! Giving regions' memory back, once no member can still reach it.

use std::sync::Arc;

use super::{Element, ExclusivePhase, Region};
use crate::{
    collective::{Ballot, CollectiveOp, Signature},
    engine::Engine,
    error::{Error, Result},
    memory::{Origin, RegionState},
    record::Kind,
    request::Request,
    team::Team,
    transfer::flush_all,
    value::decode,
    wire::ObjectId,
};

impl Team {
    /// Frees the team's regions that every member has dropped, and those of any dropped team whose
    /// members are all in this one. Collective.
    #[track_caller]
    pub fn reclaim(&self) -> Result<()> {
        let _call = self.engine().enter("reclaim", Kind::Collective(0));
        self.reclaim_async().wait()
    }

    /// [`reclaim`](Self::reclaim), without blocking.
    #[track_caller]
    pub fn reclaim_async(&self) -> Request<()> {
        let _call = self.engine().enter("reclaim_async", Kind::Collective(0));
        self.spawn(|team, sequence| async move {
            reclaim(&mut sequence.begin(&team.0, Signature::new("reclaim")).await?, Ok(())).await
        })
    }
}

/// Agrees on the call and on `vote`, and frees what all have dropped.
pub(crate) async fn reclaim(collective: &mut CollectiveOp<'_>, vote: Result<()>) -> Result<()> {
    Reclaimable::agree(collective, vote, 0).await?.0.free(collective).await
}

/// The regions that every member has dropped.
pub(super) struct Reclaimable {
    regions: Vec<Arc<RegionState>>,
    /// The same on every member, though only those of a dropped team have its regions.
    any: bool,
}

impl Reclaimable {
    /// Agrees on the call and on `vote`. Also returns the least and greatest member's `number`.
    pub(super) async fn agree(
        collective: &mut CollectiveOp<'_>,
        vote: Result<()>,
        number: u64,
    ) -> Result<(Self, [u64; 2])> {
        let (team, memories) = (collective.team, &collective.call.engine.memories);
        let (dropped, mut orphans) = (memories.dropped(team.id), memories.orphans());
        orphans.retain(|regions| regions[0].ranks.iter().all(|&it| team.member_of(it).is_some()));
        let any_dropped = !dropped.is_empty() || !orphans.is_empty();
        let flushed = if any_dropped { flush_all(collective.call).await } else { Ok(()) };
        let ballot =
            Ballot { bits: vec![orphans.is_empty().into()], range: [number; 2], common: dropped };
        let Ballot { bits, range, common } = collective.agree_by(vote.and(flushed), ballot).await?;

        let find = |&object: &u64| memories.find(ObjectId { team: team.id, object });
        let mut regions: Vec<_> = common.iter().filter_map(find).collect();
        let any_orphans = bits == [0];
        if any_orphans {
            regions.extend(dropped_by_all(collective, orphans).await?);
        }
        Ok((Self { regions, any: any_orphans || !common.is_empty() }, range))
    }

    pub(super) async fn free(self, collective: &mut CollectiveOp<'_>) -> Result<()> {
        let engine = collective.call.engine;
        let _blocking = if self.any { collective.prepare_to_block().await? } else { None };
        self.regions.iter().try_for_each(|region| free(engine, region))
    }
}

/// The regions of those teams among `orphans` that their other members have dropped too.
async fn dropped_by_all(
    collective: &mut CollectiveOp<'_>,
    mut orphans: Vec<Vec<Arc<RegionState>>>,
) -> Result<Vec<Arc<RegionState>>> {
    let mine: Vec<_> = orphans.iter().map(|memories| memories[0].id.team).collect();
    let all = collective.allgatherv(bytemuck::cast_slice(&mine)).await?;
    let all = all.iter().map(|teams| decode::<u64>(teams)).collect::<Result<Vec<_>>>()?;
    orphans.retain(|memories| {
        let RegionState { id, ranks, .. } = &*memories[0];
        let has_dropped = |member: usize| all[member].binary_search(&id.team).is_ok();
        ranks.iter().all(|&rank| collective.team.member_of(rank).is_some_and(has_dropped))
    });
    Ok(orphans.concat())
}

/// Every member has agreed that it has no handle that could still use `memory`, and to block.
pub(super) fn free(engine: &Engine, memory: &RegionState) -> Result<()> {
    memory.local.withdraw();
    // Another team may have freed an orphan first.
    if engine.memories.remove(memory) {
        engine.memories.pool.free(&memory.extent).map_err(|error| engine.fail(error))?;
    }
    Ok(())
}

impl<T: Element> Region<T> {
    /// Ends access to attached or shared memory, and returns the vector that it was made of, which
    /// is empty if the memory was lent. Collective, unless one rank has shared it.
    ///
    /// This must be the rank's only handle to the region. Operations on it fail afterwards.
    #[track_caller]
    pub fn detach(&mut self) -> Result<Vec<T>> {
        let _call = self.access.engine().enter("detach", Kind::Collective(0));
        self.detach_async().wait()
    }

    /// [`detach`](Self::detach), without blocking.
    #[track_caller]
    pub fn detach_async(&mut self) -> Request<Vec<T>> {
        let _call = self.access.engine().enter("detach_async", Kind::Collective(0));
        let memory = &self.handle().memory;
        let refusal = match memory.origin {
            Origin::Allocated => {
                Some("only attached memory can be detached; drop the region instead")
            }
            _ if memory.local.extent().1 > 0
                && memory.segment().is_kept_by_other_than::<Vec<T>>() =>
            {
                Some("detach a region as the type that it was attached with")
            }
            _ => None,
        };
        Request::checked(|| {
            let closing = ExclusivePhase::close(
                self,
                refusal.map_or(Ok(()), |reason| Err(Error::Invalid(reason.into()))),
            )?;
            Ok(self.team().spawn(|team, sequence| async move {
                let detail = format!("of {} ", std::any::type_name::<T>());
                let mut collective = closing.begin(&team, sequence, "detach", &detail).await?;
                let handle = closing.agree(&mut collective, Ok(())).await?;
                let _blocking = collective.agree_to_block(Ok(())).await?;
                free(team.engine(), &handle.memory)?;
                let keeper = handle.memory.segment().take_keeper();
                Ok(keeper
                    .and_then(|keeper| keeper.downcast().ok())
                    .map_or_else(Vec::new, |data| *data))
            }))
        })
    }
}
