//! Completing earlier operations at their targets: for one part, one context, or all of them.

use std::sync::{
    Arc, Mutex, Weak,
    atomic::{
        AtomicBool,
        Ordering::{Acquire, Release, SeqCst},
        fence,
    },
};

use slab::Slab;

use super::{Action, ContextState, Mark, Op, Queues, Route, batch::Batching, queues::key};
use crate::{
    backend::{Posted, lock},
    engine::{Call, Engine},
    error::Result,
    memory::RegionState,
};

/// A rank's contexts.
pub(crate) struct Contexts {
    /// That of a region which has not been given another.
    pub(crate) default: Arc<ContextState>,
    /// Those that are not clean, which stay here even if they are dropped.
    listed: Mutex<Slab<Arc<ContextState>>>,
    any_listed: AtomicBool,
    spare_list: Mutex<Vec<(Arc<ContextState>, u64)>>,
    spare_endpoints: Arc<Mutex<Vec<usize>>>,
}

impl Default for Contexts {
    fn default() -> Self {
        let (listed, any_listed, spare_list, spare_endpoints) = Default::default();
        let default = ContextState::new(None, Weak::new(), Batching::default());
        Self { default, listed, any_listed, spare_list, spare_endpoints }
    }
}

impl Contexts {
    pub(super) fn list(&self, context: &Arc<ContextState>) -> usize {
        let mut listed = lock(&self.listed);
        self.any_listed.store(true, Release);
        listed.insert(context.clone())
    }

    pub(super) fn unlist(&self, slot: usize) {
        let mut listed = lock(&self.listed);
        listed.remove(slot);
        if listed.is_empty() {
            listed.clear();
            self.any_listed.store(false, Release);
        }
    }

    /// A further context that has no endpoint of its own.
    pub(crate) fn create(&self, engine: &Engine, batching: bool) -> Arc<ContextState> {
        self.forget_dropped(engine);
        ContextState::new(None, Weak::new(), Batching::new(engine, batching))
    }

    /// A further context, with its own endpoint unless the backend declines.
    pub(crate) fn create_dedicated(
        &self,
        engine: &Engine,
        batching: bool,
    ) -> Result<Arc<ContextState>> {
        self.forget_dropped(engine);
        let spare = lock(&self.spare_endpoints).pop();
        let endpoint =
            spare.map_or_else(|| engine.backend.open_endpoint(), |spare| Ok(Some(spare)));
        let spares = Arc::downgrade(&self.spare_endpoints);
        Ok(ContextState::new(
            engine.fail_if_fatal(endpoint)?,
            spares,
            Batching::new(engine, batching),
        ))
    }

    /// [`ContextState::release_writes`] for all.
    pub(crate) fn release_writes(&self, engine: &Arc<Engine>) {
        let listed = Vec::from_iter(lock(&self.listed).iter().map(|(_, context)| context.clone()));
        listed.iter().for_each(|context| context.release_writes(engine));
    }

    fn forget_dropped(&self, engine: &Engine) {
        // Now and then, so that making many contexts takes linear time.
        if !lock(&self.listed).len().is_power_of_two() {
            return;
        }
        let is_dropped = |context: &&Arc<ContextState>| Arc::strong_count(context) == 1;
        let dropped: Vec<_> = lock(&self.listed)
            .iter()
            .map(|(_, context)| context)
            .filter(is_dropped)
            .cloned()
            .collect();
        dropped.iter().for_each(|context| context.with(engine, Queues::sweep));
    }
}

/// Flushes every context, if a fence is all that this takes.
#[inline(always)]
pub(crate) fn flush_at_once(engine: &Engine) -> bool {
    let idle = !engine.contexts.any_listed.load(Acquire);
    if idle {
        engine.count(|tally| &tally.flushes, 1);
        fence(SeqCst);
    }
    idle
}

/// Completes every operation that has been started in any context.
pub(crate) async fn flush_all(call: Call<'_>) -> Result<()> {
    let (engine, contexts) = (call.engine, &call.engine.contexts);
    if flush_at_once(engine) {
        return engine.alive();
    }
    engine.count(|tally| &tally.flushes, 1);
    let mut listed = std::mem::take(&mut *lock(&contexts.spare_list));
    listed.extend(lock(&contexts.listed).iter().map(|(_, context)| (context.clone(), 0)));
    listed.iter_mut().for_each(|(context, started)| *started = context.start_flush(engine));
    let mut outcome = Ok(());
    for (context, started) in listed.drain(..) {
        outcome = outcome.and(context.end_flush(call, started).await);
    }
    *lock(&contexts.spare_list) = listed;
    engine.alive().and(outcome)
}

impl ContextState {
    /// Completes every operation that has been started in this context.
    pub(crate) async fn flush(self: &Arc<Self>, call: Call<'_>) -> Result<()> {
        call.engine.count(|tally| &tally.flushes, 1);
        self.end_flush(call, self.start_flush(call.engine)).await
    }

    fn start_flush(self: &Arc<Self>, engine: &Engine) -> u64 {
        self.with(engine, |queues| {
            for position in 0..queues.queues.len() {
                queues.start_flush(position, None);
            }
            if queues.advance_others(engine, None).is_err() {
                queues.cancel(engine);
            }
            queues.last_number
        })
    }

    async fn end_flush(self: &Arc<Self>, call: Call<'_>, started: u64) -> Result<()> {
        while let Some(mark) = self.with(call.engine, |queues| queues.behind(started)) {
            self.wait_async(call, mark).await?;
        }
        fence(SeqCst);
        let refusal = self.with(call.engine, |queues| {
            queues.sweep();
            queues.outcomes.take_refusal(None)
        });
        call.engine.alive().and(refusal)
    }

    /// Blocks until this context's operations on one part are complete.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn flush_part(
        self: &Arc<Self>,
        call: Call<'_>,
        memory: &RegionState,
        member: usize,
    ) -> Result<()> {
        if self.is_clean()
            || self
                .with(call.engine, |queues| queues.try_flush_part(call.engine, memory, member))?
        {
            fence(SeqCst);
            return Ok(());
        }
        self.wait_for_part(call, memory, member)
    }

    #[inline(never)]
    #[track_caller]
    fn wait_for_part(
        self: &Arc<Self>,
        call: Call<'_>,
        memory: &RegionState,
        member: usize,
    ) -> Result<()> {
        let _call = call.engine.locate(call.name);
        call.engine.block_on(self.flushing_part(call, memory, member))
    }

    /// [`flush_part`](Self::flush_part), as a future.
    pub(crate) async fn flushing_part(
        self: &Arc<Self>,
        call: Call<'_>,
        memory: &RegionState,
        member: usize,
    ) -> Result<()> {
        let peer = memory.ranks[member];
        let marks = self.with(call.engine, |queues| {
            [Route::Library, Route::Messages].map(|route| {
                let position = queues.position(key(peer, route))?;
                Some(queues.start_flush(position, Some(memory.id)))
            })
        });
        for mark in marks.into_iter().flatten() {
            self.wait_async(call, mark).await?;
        }
        fence(SeqCst);
        self.with(call.engine, |queues| queues.outcomes.take_refusal(Some((memory.id, peer))))
    }

    /// Sends on their way the writes that a batch or a library holds back, without waiting.
    pub(crate) fn release_writes(self: &Arc<Self>, engine: &Arc<Engine>) {
        if self.is_clean() {
            return;
        }
        let started = self.with(engine, |queues| {
            let before = queues.last_number;
            queues.send_batches();
            while let Some(position) = queues.held_back.pop().and_then(|key| queues.position(key)) {
                queues.queues[position].held_back = false;
                queues.start_flush(position, None);
            }
            queues.last_number != before
        });
        if started {
            self.drive(engine);
        }
    }
}

impl Queues {
    /// Flushes a part with at most one post to the library, if no more is needed. Says whether it is
    /// done.
    #[inline(always)]
    fn try_flush_part(
        &mut self,
        engine: &Engine,
        memory: &RegionState,
        member: usize,
    ) -> Result<bool> {
        let key = key(memory.ranks[member], Route::Library);
        let is_idle = |key| self.has_passed(Mark { key, number: u64::MAX });
        let is_dirty = |key| self.get(key).is_some_and(|queue| queue.written.is_dirty(memory.id));
        if !is_idle(key) || !is_idle(key ^ 1) || is_dirty(key ^ 1) || self.outcomes.has_refusals() {
            return Ok(false);
        }
        let op = Op::new(Action::Flush, Route::Library, member as u32);
        let Some(position) = self.position(key) else { return Ok(true) };
        let part = self.queues[position].written.find(memory.id).filter(|part| part.is_dirty());
        let (Some(part), Some(window)) = (part, op.window(memory, self.endpoint)) else {
            return Ok(true);
        };
        // Only a cancelled context has a flush that began and will not end.
        engine.alive()?;
        match window.flush(member) {
            Ok(Posted::Done | Posted::Visible) => part.end_flush(self.last_number),
            Ok(Posted::Pending(ticket)) => {
                self.start_flush(position, Some(memory.id));
                self.queues[position].adopt(ticket);
                return Ok(false);
            }
            Ok(_) => return Ok(false),
            Err(error) => return engine.fail_if_fatal(Err(error)),
        }
        Ok(true)
    }
}
