//! Holding small writes back, so that many share a message.

use std::{
    slice,
    sync::Arc,
    thread::{self, ThreadId},
    time::Duration,
};

use super::{Action, Completion, ContextState, Mark, Op, Queues, Route, queues::key};
use crate::{backend::Scope, engine::Engine, error::Result, memory::RegionState, wire::Run};

/// The longest write that is batched.
const SMALL: usize = 256;

/// What a context's batches may hold together, unless each is down to the least.
const MEMORY: usize = 16 << 20;
const LEAST: usize = 2 * SMALL;

/// How long a batch waits for the thread that is filling it.
const DELAY: Duration = Duration::from_millis(1);

/// What a context batches.
#[derive(Clone, Copy, Default)]
pub(super) struct Batching {
    pub(super) atomics: bool,
    pub(super) puts: bool,
}

impl Batching {
    /// Puts are not batched where they are ordered, since a long one would overtake a batch.
    pub(super) fn new(engine: &Engine, batching: bool) -> Self {
        let scopes = [false, true]
            .map(|same_node| [false, true].map(|attached| Scope::new(same_node, attached)));
        let mut all = scopes.as_flattened().iter().map(|&scope| engine.capabilities(scope));
        let ordered = all.any(|scope| scope.ordered_puts && !scope.mapped);
        Self { atomics: batching, puts: batching && !ordered }
    }

    #[inline(always)]
    fn takes(self, op: &Op) -> bool {
        let enabled = if op.action == Action::Put { self.puts } else { self.atomics };
        enabled
            && op.plan.is_null()
            && (1..=SMALL).contains(&op.len)
            && op.is_write()
            && op.coherent
    }
}

impl Op {
    pub(crate) fn could_be_batched(&self, engine: &Engine) -> bool {
        Batching::new(engine, true).takes(self)
    }
}

/// The batches that are being filled.
#[derive(Default)]
pub(super) struct Batches {
    keys: Vec<usize>,
    /// Who began the first of them, and when.
    begun: Option<(ThreadId, Duration)>,
    /// How many threads are waiting only to send a full one.
    filling: usize,
    /// The size at which a batch is full.
    limit: usize,
}

impl Batches {
    pub(super) fn any(&self) -> bool {
        !self.keys.is_empty()
    }

    pub(super) fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        self.keys.retain(|&key| keep(key));
    }
}

enum Added {
    Joined,
    /// No batch was being filled before.
    First,
    /// Not added: try again after this mark.
    Full(Mark),
    /// Not added: it must queue behind a signal.
    Ordered,
}

impl ContextState {
    #[inline(always)]
    pub(crate) fn is_batching(&self) -> bool {
        self.batching.atomics
    }

    #[inline(always)]
    pub(crate) fn batches(&self, op: &Op) -> bool {
        self.batching.takes(op)
    }

    /// Adds `op` to a batch, if that takes nothing but a copy: an earlier write like it has been
    /// through [`batch`](Self::batch).
    ///
    /// # Safety
    /// The input of `op` must be readable, and this context must batch it.
    #[inline(always)]
    pub(crate) unsafe fn try_join(&self, memory: &RegionState, op: &Op) -> bool {
        let (key, run) = (key(op.peer(memory), Route::Messages), Run::new(memory.id, op));
        // SAFETY: the caller's promise.
        let record = (op.offset, unsafe { slice::from_raw_parts(op.input, op.len) });
        let Ok(mut inner) = self.inner.try_lock() else { return false };
        let queues = &mut inner.queues;
        let Some(position) = queues.position(key).filter(|_| queues.signalled.is_none()) else {
            return false;
        };
        let queue = &mut queues.queues[position];
        queue.batching && queue.buffer.join(&run, record, queues.batches.limit)
    }

    /// # Safety
    /// `op` must be valid for `memory`, and one that this context [`batches`](Self::batches).
    #[inline(never)]
    #[track_caller]
    pub(super) unsafe fn batch(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        memory: &Arc<RegionState>,
        op: Op,
    ) -> Result<()> {
        let op = Op { route: Route::Messages, ..op };
        loop {
            // SAFETY: the caller's promise.
            match self.with(engine, |queues| unsafe { queues.add_to_batch(engine, memory, &op) }) {
                Added::Joined => return Ok(()),
                Added::First => {
                    self.drive_batches(engine);
                    return Ok(());
                }
                Added::Full(mark) => self.send_full(engine, op.name(), mark)?,
                // SAFETY: the caller's promise.
                Added::Ordered => return unsafe { self.run_queued(engine, memory, op) },
            }
        }
    }

    /// The driver's first poll is on this thread, and must not take that for a wait.
    #[inline(never)]
    fn drive_batches(self: &Arc<Self>, engine: &Arc<Engine>) {
        self.filling(engine, || self.drive(engine));
        engine.wake_within(DELAY);
    }

    #[inline(never)]
    #[track_caller]
    fn send_full(self: &Arc<Self>, engine: &Engine, name: &'static str, mark: Mark) -> Result<()> {
        let _call = engine.locate(name);
        engine.record_wait(|| self.filling(engine, || self.wait(engine.call(name), mark)))?;
        // Peers are filling batches for this rank too.
        engine.progress(0);
        engine.alive()
    }

    fn filling<R>(self: &Arc<Self>, engine: &Engine, work: impl FnOnce() -> R) -> R {
        self.with(engine, |queues| queues.batches.filling += 1);
        let result = work();
        self.with(engine, |queues| {
            queues.batches.filling = queues.batches.filling.saturating_sub(1)
        });
        result
    }
}

impl Queues {
    /// # Safety
    /// The input of `op` must be readable.
    unsafe fn add_to_batch(
        &mut self,
        engine: &Engine,
        memory: &Arc<RegionState>,
        op: &Op,
    ) -> Added {
        let key = key(op.peer(memory), Route::Messages);
        if self.signalled.is_some() && self.follows_signal(key) {
            return Added::Ordered;
        }
        let position = self.get_or_create(engine, key);
        self.batches.limit = (MEMORY / self.queues.len()).clamp(LEAST, engine.limits.payload);
        // SAFETY: the caller's promise.
        let record = (op.offset, unsafe { slice::from_raw_parts(op.input, op.len) });
        if !self.queues[position].buffer.add(&Run::new(memory.id, op), record, self.batches.limit) {
            return Added::Full(self.send_full(position, memory, op.member));
        }
        self.count_write(position, memory, op);
        let (queue, batches) = (&mut self.queues[position], &mut self.batches);
        if std::mem::replace(&mut queue.batching, true) {
            return Added::Joined;
        }
        batches.keys.push(queue.key);
        if batches.keys.len() > 1 {
            return Added::Joined;
        }
        batches.begun = Some((thread::current().id(), engine.now()));
        Added::First
    }

    #[cold]
    fn follows_signal(&self, key: usize) -> bool {
        self.signalled.is_some_and(|signalled| signalled.key != key)
            || !self.has_passed(Mark { key, number: u64::MAX })
    }

    #[inline(never)]
    fn send_full(&mut self, position: usize, memory: &Arc<RegionState>, member: u32) -> Mark {
        let written = &self.queues[position].written;
        if written.is_overfull() || written.has_many() {
            self.start_flush(position, None);
        }
        self.push_control(position, (memory, member), Action::Send, Completion::CONTEXT)
    }

    /// Sends the batches if their thread is waiting, or if they have waited for it long enough.
    pub(super) fn send_due_batches(&mut self, engine: &Engine) {
        let Some((thread, since)) = self.batches.begun.filter(|_| self.batches.any()) else {
            return;
        };
        let (ours, waited) = (thread == thread::current().id(), engine.now().saturating_sub(since));
        match self.batches.filling == 0 && (ours || waited >= DELAY) {
            true => self.send_batches(),
            false => engine.wake_within(DELAY),
        }
    }

    pub(super) fn send_batches(&mut self) {
        while let Some(key) = self.batches.keys.pop() {
            let Some(position) = self.position(key) else { continue };
            let queue = &mut self.queues[position];
            queue.batching = false;
            queue.buffer.trim(2 * self.batches.limit);
            if let Some(part) = queue.written.0.first().filter(|_| !queue.buffer.is_empty()) {
                let (memory, member) = (part.memory.clone(), part.member);
                self.push_control(position, (&memory, member), Action::Fence, Completion::CONTEXT);
            }
        }
    }
}
