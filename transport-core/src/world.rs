//! The start and end of a job.

use std::{ops::Deref, panic::Location, sync::Arc};

use crate::{
    backend::{Startup, Transport, lock},
    collective::{CollectiveOp, Signature, TeamState},
    engine::{Driver, Engine},
    error::{Error, Result},
    record::{Caller, Kind, finish_report},
    team::Team,
    transfer::flush_all,
};

/// The [`Team`] of all ranks, which it derefs to. Clones are handles to the same world.
#[derive(Debug, Clone)]
pub struct World(Team);

impl World {
    /// Starts a world on `backend`. Collective. Programs call `transport::run` or
    /// `transport::init` instead, which choose the backend.
    pub fn start(backend: Box<dyn Transport>, startup: Startup) -> Result<Self> {
        let (rank, ranks) = (startup.rank, (0..startup.size()).collect());
        let _span = tracing::info_span!("start", rank).entered();
        let engine = Arc::new(Engine::new(backend, startup)?);
        let team = Team(Arc::new(TeamState::new(engine.clone(), 0, ranks, rank)));
        engine
            .block_on(async {
                let signature =
                    Signature::new("start").detail(format_args!("with {}", engine.config.shared()));
                let mut collective = team.0.next_sequence().begin(&team.0, signature).await?;
                collective.make_group().await?;
                collective
                    .agree(if engine.config.driver == Driver::Thread {
                        engine.start_thread()
                    } else {
                        Ok(())
                    })
                    .await
            })
            .map_err(|error| engine.fail(error))?;
        tracing::info!(backend = team.capabilities().backend, size = team.size(), "started");
        Ok(Self(team))
    }

    /// Starts this rank's progress thread, as `TRANSPORT_PROGRESS=thread` would have, for a runtime
    /// that first looks whether it needs one. It does nothing if the thread is running.
    pub fn start_progress_thread(&self) -> Result<()> {
        self.engine().alive().and_then(|()| self.engine().start_thread())
    }

    /// Completes every operation, frees every region and shuts the backend down. Collective.
    ///
    /// Handles that are still alive stay safe, and their calls fail.
    #[track_caller]
    pub fn finalize(self) -> Result<()> {
        self.finalize_at(Location::caller())
    }

    pub(crate) fn finalize_at(self, site: &'static Location<'static>) -> Result<()> {
        let (team, engine) = (&*self.0.0, self.engine());
        let _span = tracing::info_span!("finalize", rank = self.rank()).entered();
        let call = engine.enter_at("finalize", Kind::Collective(0), site);
        let begin = || team.next_sequence().begin(team, Signature::new("finalize"));
        // Before the finalizers, whose waits would not notice that a rank makes another call.
        let met = engine.block_on(async {
            let mut collective = begin().await?;
            let flushed = flush_all(collective.call).await;
            collective.agree(Ok(())).await.map(|()| flushed)
        });
        let finalizers = std::mem::take(&mut *lock(&engine.finalizers));
        let ended = met.and_then(|flushed| {
            let finalized = finalizers.into_values().map(|run| run()).fold(flushed, Result::and);
            let caller = Caller::current();
            drop(call);
            let _resumed = Caller::resume(caller);
            let finalized = finalized.and(finish_report(&self));
            let released = engine.block_on(async { release_everything(&mut begin().await?).await });
            released.map(|flushed| finalized.and(flushed))
        });
        // From here on nothing of ours calls the backend, which may now block.
        engine.fail(
            ended.clone().err().unwrap_or(Error::Closed("the world has been finalized".into())),
        );
        engine.abandon_report();
        let refused_write = ended?;
        engine.wait_for_receiver();
        engine.backend.finalize()?;
        engine.startup.bootstrap.finalize().and(refused_write)
    }
}

/// The inner result is that of this rank's last writes, which does not stop the shutdown.
async fn release_everything(collective: &mut CollectiveOp<'_>) -> Result<Result<()>> {
    let engine = collective.call.engine;
    let flushed = flush_all(collective.call).await;
    collective.agree(Ok(())).await?;
    collective.call.until_own_work_ends(|| engine.memories.end_creations()).await?;
    collective.agree(Ok(())).await?;

    let memories = engine.memories.all();
    let withdrawn = memories.iter().try_for_each(|memory| {
        memory.close();
        // A guard borrows a handle, so without one it has been forgotten.
        if memory.inline.handles() == 0 {
            memory.local.withdraw();
        }
        memory.local.withdraw_unless_borrowed()
    });
    let blocking = collective.agree_to_block(withdrawn).await?;
    for memory in memories.iter().filter(|memory| engine.memories.remove(memory)) {
        engine.memories.pool.free(&memory.extent)?;
    }

    let groups = std::mem::take(&mut *lock(&engine.groups));
    let idle = groups.iter().filter_map(|group| group.upgrade()).all(|group| {
        let mut group = lock(&group);
        group.take_if(|(_, busy)| !*busy);
        group.is_none()
    });
    let unfinished = Error::Invalid("a team's collective was still under way at the end".into());
    collective.agree(if idle { Ok(()) } else { Err(unfinished) }).await?;
    // Never released, since the members of another team may have ended by now.
    std::mem::forget(blocking);
    Ok(flushed)
}

impl Deref for World {
    type Target = Team;

    #[inline]
    fn deref(&self) -> &Team {
        &self.0
    }
}
