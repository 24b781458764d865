//! All of a context's queues, which exist only for the ranks that it has used since its last flush.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Action, Completion, Op, Report, Route,
    batch::Batches,
    post::Endpoint,
    queue::{Entry, Outcomes, Queue},
    signal::Signalled,
    written::Written,
};
use crate::{
    engine::{Engine, Progress},
    error::Result,
    memory::RegionState,
    wire::ObjectId,
};

/// How many queues one poll visits, unless they are making progress.
const QUEUES_PER_POLL: usize = 16;

/// How many emptied queues are kept for reuse.
const SPARES: usize = 64;

/// A point in a queue, which is passed once the entries up to `number` are done.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub(super) key: usize,
    pub(super) number: u64,
}

#[inline(always)]
pub(super) fn key(peer: usize, route: Route) -> usize {
    2 * peer + usize::from(route == Route::Messages)
}

#[derive(Default)]
pub(crate) struct Queues {
    id: u64,
    pub(super) endpoint: Endpoint,
    pub(super) queues: Vec<Queue>,
    /// By key, one more than a queue's position. Its pages stay untouched for ranks not used.
    positions: Vec<u32>,
    spares: Vec<Queue>,
    /// The keys of the queues that may have entries, in the order of their turns.
    active: VecDeque<usize>,
    /// The last number given to an entry or a write.
    pub(super) last_number: u64,
    pub(super) outcomes: Outcomes,
    pub(super) batches: Batches,
    pub(super) signalled: Option<Signalled>,
    /// The keys of the queues in which a library may hold writes back.
    pub(super) held_back: Vec<usize>,
}

impl Queues {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn position(&self, key: usize) -> Option<usize> {
        (*self.positions.get(key)? as usize).checked_sub(1)
    }

    #[inline(always)]
    pub(super) fn get(&self, key: usize) -> Option<&Queue> {
        Some(&self.queues[self.position(key)?])
    }

    /// The position of the queue for `key`, which is made if need be.
    #[inline(always)]
    pub(super) fn get_or_create(&mut self, engine: &Engine, key: usize) -> usize {
        self.position(key).unwrap_or_else(|| self.add(engine, key))
    }

    #[inline(never)]
    fn add(&mut self, engine: &Engine, key: usize) -> usize {
        if self.positions.is_empty() {
            (self.id, self.positions) =
                (engine.unique_number(), vec![0; 2 * engine.startup.size()]);
        }
        let mut queue = self.spares.pop().unwrap_or_default();
        (queue.key, queue.buffer.context) = (key, self.id);
        self.queues.push(queue);
        self.positions[key] = self.queues.len() as u32;
        self.queues.len() - 1
    }

    #[inline]
    fn mark_dirty(&mut self, position: usize, memory: &Arc<RegionState>, op: &Op) -> &mut Written {
        self.last_number += 1;
        let queue = &mut self.queues[position];
        if op.route == Route::Library && !std::mem::replace(&mut queue.held_back, true) {
            self.held_back.push(queue.key);
        }
        queue.written.mark_dirty(memory, op.member, self.last_number)
    }

    /// Notes a write that has no entry. Says whether it is time to flush.
    #[inline]
    pub(super) fn count_write(
        &mut self,
        position: usize,
        memory: &Arc<RegionState>,
        op: &Op,
    ) -> bool {
        let part = self.mark_dirty(position, memory, op);
        part.count_post();
        part.is_overfull() || self.queues[position].written.has_many()
    }

    /// Queues `op`, after any signal that it could overtake.
    ///
    /// # Safety
    /// `op` must be valid for `memory` until the mark is passed or the context is cancelled.
    pub(crate) unsafe fn push(
        &mut self,
        engine: &Engine,
        memory: &Arc<RegionState>,
        op: Op,
        completion: Completion,
    ) -> Mark {
        let key = key(op.peer(memory), op.route);
        let position = self.get_or_create(engine, key);
        if let Some(flushed) = self.signal_before(key) {
            self.push_await(
                position,
                memory,
                flushed,
                Completion::CONTEXT.reporting_to(Report::Next),
            );
        }
        if op.is_write() {
            let queue = &self.queues[position];
            let within_call =
                queue.entries.back().is_some_and(|last| last.completion.report == Report::Next);
            if queue.written.has_many() && !within_call {
                self.start_flush(position, None);
            }
            self.mark_dirty(position, memory, &op);
        }
        // SAFETY: the caller's promise.
        unsafe { self.push_at(position, memory, op, completion) }
    }

    /// # Safety
    /// As for [`push`](Self::push).
    pub(super) unsafe fn push_at(
        &mut self,
        position: usize,
        memory: &Arc<RegionState>,
        op: Op,
        completion: Completion,
    ) -> Mark {
        self.last_number += 1;
        let queue = &mut self.queues[position];
        queue.push(Entry { op, memory: memory.clone(), completion, number: self.last_number });
        if !std::mem::replace(&mut queue.active, true) {
            self.active.push_back(queue.key);
        }
        Mark { key: queue.key, number: self.last_number }
    }

    /// Queues a flush, fence or send for the part of `member`, by the queue's own route.
    pub(super) fn push_control(
        &mut self,
        position: usize,
        (memory, member): (&Arc<RegionState>, u32),
        action: Action,
        completion: Completion,
    ) -> Mark {
        let op = Op::new(action, self.queues[position].route(), member);
        // SAFETY: it has no buffers, and the route has been used for this part.
        unsafe { self.push_at(position, memory, op, completion) }
    }

    pub(super) fn push_await(
        &mut self,
        position: usize,
        memory: &Arc<RegionState>,
        mark: Mark,
        completion: Completion,
    ) {
        let op = Op::new(Action::Await, Route::Mapped, mark.key as u32);
        // SAFETY: it is never posted.
        unsafe {
            self.push_at(
                position,
                memory,
                Op { offset: mark.number as u32 as usize, len: (mark.number >> 32) as usize, ..op },
                completion,
            )
        };
    }

    /// Queues a flush of `region`, or of each, if it has been written since the last one.
    pub(super) fn start_flush(&mut self, position: usize, region: Option<ObjectId>) -> Mark {
        for i in 0..self.queues[position].written.0.len() {
            let part = &mut self.queues[position].written.0[i];
            if part.needs_flush() && region.is_none_or(|region| region == part.memory.id) {
                part.start_flush(self.last_number + 1);
                let (memory, member) = (part.memory.clone(), part.member);
                self.push_control(position, (&memory, member), Action::Flush, Completion::CONTEXT);
            }
        }
        self.mark(self.queues[position].key)
    }

    /// The present end of a queue. It has a number of its own, to which no error belongs.
    pub(super) fn mark(&mut self, key: usize) -> Mark {
        self.last_number += 1;
        Mark { key, number: self.last_number }
    }

    #[inline]
    pub(super) fn has_passed(&self, Mark { key, number }: Mark) -> bool {
        let oldest = self.get(key).and_then(|queue| queue.entries.front());
        oldest.is_none_or(|oldest| oldest.number > number)
    }

    /// A queue that still has an entry up to `number`.
    pub(super) fn behind(&mut self, number: u64) -> Option<Mark> {
        while let Some(&key) = self.active.front()
            && let Some(position) = self.position(key)
            && self.queues[position].entries.is_empty()
        {
            self.queues[position].active = false;
            self.active.pop_front();
        }
        self.active.iter().map(|&key| Mark { key, number }).find(|&mark| !self.has_passed(mark))
    }

    /// Whether anything is left to post or complete.
    pub(super) fn is_busy(&mut self) -> bool {
        self.behind(u64::MAX).is_some() || self.batches.any()
    }

    pub(super) fn progress_of(&self, key: usize) -> Progress {
        let steps = |key| self.get(key).map_or(0, |queue| queue.steps);
        let awaited = self.get(key).and_then(Queue::awaited).map_or(key, |mark| mark.key);
        Progress::new(steps(key) + steps(awaited), Some(awaited / 2))
    }

    /// Posts and completes what one queue can. Says whether it made progress.
    pub(super) fn advance(&mut self, engine: &Engine, key: usize) -> Result<bool> {
        let Some(position) = self.position(key) else { return Ok(false) };
        let steps = self.queues[position].steps;
        loop {
            engine.alive()?;
            self.queues[position].advance(engine, self.endpoint, &mut self.outcomes)?;
            let Some(mark) = self.queues[position].awaited().filter(|&mark| self.has_passed(mark))
            else {
                if self.queues.len() > SPARES && !self.queues[position].batching {
                    self.queues[position].buffer.trim(0);
                }
                return Ok(self.queues[position].steps != steps);
            };
            let result = self.outcomes.take_error(mark.number);
            self.queues[position].resume(result, &mut self.outcomes);
        }
    }

    /// Gives the queues their turns, except for `skipped`. Says whether any made progress.
    pub(super) fn advance_others(
        &mut self,
        engine: &Engine,
        skipped: Option<usize>,
    ) -> Result<bool> {
        let (mut stalled, mut moved) = (0, false);
        for _ in 0..self.active.len() {
            let Some(key) = self.active.front().copied().filter(|_| stalled < QUEUES_PER_POLL)
            else {
                break;
            };
            match Some(key) != skipped && self.advance(engine, key)? {
                true => moved = true,
                false => stalled += 1,
            }
            self.active.pop_front();
            if let Some(queue) = self.position(key).map(|position| &mut self.queues[position]) {
                queue.active = !queue.entries.is_empty();
                self.active.extend(queue.active.then_some(key));
            }
        }
        Ok(moved)
    }

    /// Ends every entry if the world has failed.
    pub(super) fn cancel(&mut self, engine: &Engine) {
        let Err(error) = engine.alive() else { return };
        for queue in &mut self.queues {
            queue.cancel(engine, self.endpoint, &error, &mut self.outcomes);
        }
        self.batches = Batches::default();
    }

    /// Forgets the queues that have nothing to do and nothing unflushed.
    pub(super) fn sweep(&mut self) {
        let mut position = 0;
        while let Some(queue) = self.queues.get_mut(position) {
            queue.written.forget_clean();
            if !queue.entries.is_empty() || !queue.written.0.is_empty() {
                self.positions[queue.key] = position as u32 + 1;
                position += 1;
                continue;
            }
            let mut queue = self.queues.swap_remove(position);
            self.positions[queue.key] = 0;
            if self.spares.len() < SPARES {
                queue.buffer.reset();
                queue.entries.shrink_to(SPARES);
                (queue.held_back, queue.active, queue.batching) = (false, false, false);
                self.spares.push(queue);
            }
        }
        self.active.retain(|&key| self.positions[key] != 0);
        self.batches.retain(|key| self.positions[key] != 0);
        self.held_back.retain(|&key| self.positions[key] != 0);
        self.signalled.take_if(|signalled| self.positions[signalled.key] == 0);
    }
}
