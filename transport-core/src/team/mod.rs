//! A set of ranks that makes collective calls together.

mod collectives;
mod messages;
pub(crate) mod neighbours;
mod reductions;
mod subteam;

use std::{fmt, sync::Arc, time::Duration};

pub use messages::Message;

use crate::{
    backend::{Capabilities, Scope, lock},
    collective::{Sequence, Signature, TeamState},
    counters::{Counters, Tally},
    engine::Engine,
    error::{Error, Result},
    record::Kind,
    region::reclaim,
    request::Request,
    settings::Settings,
    value::decode,
};

/// A set of ranks, numbered from 0, with its own regions, collectives and messages.
///
/// Every member must make the team's collective calls in the same order. A call takes its place in
/// that order when it is made, even if it is an `_async` one, so threads that run collectives at
/// the same time use separate teams. Clones are handles to the same team.
#[derive(Clone)]
pub struct Team(pub(crate) Arc<TeamState>);

impl Team {
    /// This rank's number in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.me
    }

    /// How many ranks the team has.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.ranks.len()
    }

    /// The number that `rank` has in the world.
    pub fn world_rank(&self, rank: usize) -> Result<usize> {
        self.0.rank_of(rank)
    }

    /// The node that `rank` runs on. The world's nodes are numbered from 0.
    pub fn node(&self, rank: usize) -> Result<usize> {
        Ok(self.engine().startup.nodes[self.0.rank_of(rank)?])
    }

    /// What operations cost between the team's most distant members, on allocated memory.
    pub fn capabilities(&self) -> &Capabilities {
        self.capabilities_for(Scope::new(self.0.same_node, false))
    }

    /// What operations cost within `scope`.
    pub fn capabilities_for(&self, scope: Scope) -> &Capabilities {
        self.engine().capabilities(scope)
    }

    /// The settings that the world was started with.
    pub fn settings(&self) -> &Settings {
        &self.engine().startup.settings
    }

    /// The time since the world started, which is virtual on a simulated network.
    pub fn now(&self) -> Duration {
        self.engine().now()
    }

    /// What this rank has done so far. `None` unless `TRANSPORT_COUNTERS=1`, because counting
    /// costs more than a mapped operation does.
    pub fn counters(&self) -> Option<Counters> {
        self.engine().tally.as_ref().map(Tally::read)
    }

    /// Serves other ranks, advances every operation of this world and wakes the futures of those
    /// that end. Never waits. Says whether anything happened.
    pub fn progress(&self) -> Result<bool> {
        let busy = self.engine().progress_politely(usize::MAX);
        self.engine().alive().map(|()| busy)
    }

    /// A descriptor for the host's event loop. Once [`arm`](Self::arm) has said true, it becomes
    /// readable when this world needs progress again. Wait on it, but do not read it.
    pub fn descriptor(&self) -> Result<std::os::fd::BorrowedFd<'_>> {
        self.engine().descriptor()
    }

    /// Drives [`progress`](Self::progress), and says whether the host may now sleep until the
    /// [`descriptor`](Self::descriptor) is readable. It says false if a request may have ended
    /// since the last call, and for a moment after. One thread calls it, before each sleep.
    #[doc(alias("ucp_worker_arm", "fi_trywait"))]
    pub fn arm(&self) -> Result<bool> {
        self.engine().arm()
    }

    /// Sets what any blocking call of this world does when it has nothing to do, in place of
    /// yielding and sleeping. No lock is held around it, so it may run other tasks.
    pub fn set_idle_hook(&self, hook: impl Fn() + Send + Sync + 'static) {
        *lock(&self.engine().idle.hook) = Some(Arc::new(hook));
    }

    /// Makes every waiting and later call of this rank's world fail with `error`.
    pub fn fail(&self, error: Error) {
        self.engine().fail(error);
    }

    /// Ends the whole job with `status`.
    pub fn abort(&self, status: i32) -> ! {
        self.engine().abort(status)
    }

    /// Makes one team of the members that pass the same `colour`, ordered by `key` and then by
    /// rank. Collective.
    #[track_caller]
    pub fn split(&self, colour: u64, key: i64) -> Result<Self> {
        let _call = self.engine().enter("split", Kind::Collective(0));
        // As a task, so that the waits of an idle hook advance it: other teams may be behind it.
        self.split_async(colour, key).wait()
    }

    /// [`split`](Self::split), without blocking.
    #[track_caller]
    pub fn split_async(&self, colour: u64, key: i64) -> Request<Self> {
        let _call = self.engine().enter("split_async", Kind::Collective(0));
        self.spawn(|team, sequence| async move { team.splitting(sequence, colour, key).await })
    }

    /// Makes one team for each node. Collective.
    #[track_caller]
    pub fn split_by_node(&self) -> Result<Self> {
        self.split(self.node(self.rank())? as u64, 0)
    }

    async fn splitting(&self, sequence: Sequence, colour: u64, key: i64) -> Result<Self> {
        let (parent, engine) = (&*self.0, self.engine());
        let mut collective = sequence.begin(parent, Signature::new("split")).await?;
        reclaim(&mut collective, Ok(())).await?;
        let mine = [colour, key as u64, engine.unique_team()];
        let all = decode::<[u64; 3]>(&collective.allgather(bytemuck::bytes_of(&mine)).await?)?;

        let mut members: Vec<_> =
            (0..all.len()).filter(|&member| all[member][0] == colour).collect();
        members.sort_by_key(|&member| all[member][1] as i64);
        let me = members.iter().position(|&member| member == parent.me);
        let me = me.ok_or_else(|| Error::Protocol("a split has lost this rank".into()))?;
        let ranks = members.iter().map(|&member| parent.ranks[member]).collect();
        let team = TeamState::new(engine.clone(), all[members[0]][2], ranks, me);
        team.next_sequence().begin(&team, Signature::new("split")).await?.make_group().await?;
        Ok(Self(Arc::new(team)))
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// Takes a place in the team's order now, and runs a collective there without blocking.
    pub(crate) fn spawn<T, F>(&self, collective: impl FnOnce(Self, Sequence) -> F) -> Request<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        Request::start(self.engine(), collective(self.clone(), self.0.next_sequence()))
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Team(rank {} of {})", self.rank(), self.size())
    }
}
