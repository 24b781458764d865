//! A context: starting operations, waiting for them, and keeping them going meanwhile.
//!
//! 1. Its lock is taken before a link's, the replies' and the list of contexts, and never inside
//!    the receiver's. Users' code does not run under it.
//! 2. A caller that leaves entries or batches behind starts the driver, a task of the engine that
//!    advances them in every wait.
//! 3. A call that has lent a buffer returns only after its mark is passed or the context is
//!    cancelled.

use std::sync::{
    Arc, Mutex, MutexGuard, TryLockError, Weak,
    atomic::{
        AtomicBool,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use super::{
    Completion, Mark, Op, Queues, Route,
    batch::Batching,
    post::{Endpoint, abandon, test},
    queues::key,
};
use crate::{
    backend::{Posted, Ticket, Window, lock},
    engine::{Call, Engine, Progress, Task},
    error::{Error, Result},
    memory::RegionState,
};

/// A caller that holds no requests waits once a queue has this many entries.
const MAX_BACKLOG: usize = 256;

pub(crate) struct ContextState {
    pub(super) inner: Mutex<Inner>,
    pub(super) endpoint: Endpoint,
    /// Where its endpoint goes when it is dropped.
    spare_endpoints: Weak<Mutex<Vec<usize>>>,
    pub(super) batching: Batching,
    /// Copies of what is under the lock, for the paths that avoid it.
    listed: AtomicBool,
    signalled: AtomicBool,
}

pub(super) struct Inner {
    pub(super) queues: Queues,
    /// Its place among the engine's contexts that a flush must visit.
    slot: Option<usize>,
    driver: Option<Weak<Task>>,
}

impl Drop for ContextState {
    fn drop(&mut self) {
        if let Some(spares) = self.spare_endpoints.upgrade() {
            lock(&spares).extend(self.endpoint);
        }
    }
}

impl ContextState {
    pub(super) fn new(
        endpoint: Endpoint,
        spare_endpoints: Weak<Mutex<Vec<usize>>>,
        batching: Batching,
    ) -> Arc<Self> {
        let inner = Mutex::new(Inner { queues: Queues::new(endpoint), slot: None, driver: None });
        let (listed, signalled) = Default::default();
        Arc::new(Self { inner, endpoint, spare_endpoints, batching, listed, signalled })
    }

    pub(crate) fn has_endpoint(&self) -> bool {
        self.endpoint.is_some()
    }

    /// Whether it has nothing in flight and nothing unflushed.
    #[inline(always)]
    pub(crate) fn is_clean(&self) -> bool {
        !self.listed.load(Acquire)
    }

    /// Blocks until the buffers of `op` are free again.
    ///
    /// # Safety
    /// `op` must be valid for `memory`.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn run(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        memory: &Arc<RegionState>,
        op: &Op,
    ) -> Result<()> {
        // SAFETY: the caller's promise, which holds until each of these returns.
        unsafe {
            if op.route == Route::Mapped {
                op.execute(memory.mapped(op.member as usize));
                return Ok(());
            }
            if self.batches(op) {
                return self.batch(engine, memory, *op);
            }
            let whole = op.plan.is_null() && (1..=op.limit(engine)).contains(&op.len);
            let direct = whole && !self.signalled.load(Relaxed);
            let Some(window) = op.window(memory, self.endpoint).filter(|_| direct) else {
                return self.run_queued(engine, memory, *op);
            };
            // Matched in place: copying a result that was only just written stalls the CPU.
            match op.post(memory, window) {
                Ok(Posted::Visible) => return Ok(()),
                Ok(Posted::Done) => {}
                Ok(Posted::Pending(ticket)) => {
                    wait_for_ticket(engine.call(op.name()), window, ticket, op.peer(memory))?;
                }
                Ok(Posted::TryAgain | Posted::Split(_)) => {
                    return self.run_queued(engine, memory, *op);
                }
                Err(error) => return engine.fail_if_fatal(Err(error)),
            }
        }
        if op.is_write() { self.mark_dirty(engine, memory, *op) } else { Ok(()) }
    }

    #[inline(never)]
    #[track_caller]
    fn mark_dirty(
        self: &Arc<Self>,
        engine: &Engine,
        memory: &Arc<RegionState>,
        op: Op,
    ) -> Result<()> {
        let flushed = self.with(engine, |queues| {
            let position = queues.get_or_create(engine, key(op.peer(memory), op.route));
            queues.count_write(position, memory, &op).then(|| queues.start_flush(position, None))
        });
        let Some(mark) = flushed else { return Ok(()) };
        self.wait(engine.call(op.name()), mark)
    }

    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(never)]
    #[track_caller]
    pub(super) unsafe fn run_queued(
        self: &Arc<Self>,
        engine: &Engine,
        memory: &Arc<RegionState>,
        op: Op,
    ) -> Result<()> {
        if op.len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise, and rule 3.
        let mark = self
            .with(engine, |queues| unsafe { queues.push(engine, memory, op, Completion::CALLER) });
        self.wait(engine.call(op.name()), mark)
    }

    /// Lets `push` queue entries, posts what it can, and leaves the rest to the driver.
    pub(crate) fn start(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        push: impl FnOnce(&mut Queues) -> Mark,
    ) -> Mark {
        let mark = self.with(engine, |queues| {
            let mark = push(queues);
            if queues.advance(engine, mark.key).is_err() {
                queues.cancel(engine);
            }
            mark
        });
        self.drive(engine);
        mark
    }

    /// Waits for half of the entries before `mark`, if there are too many.
    #[track_caller]
    pub(crate) fn limit_backlog(
        self: &Arc<Self>,
        call: Call<'_>,
        Mark { key, .. }: Mark,
    ) -> Result<()> {
        let middle = self.with(call.engine, |queues| {
            let entries = &queues.get(key)?.entries;
            (entries.len() > MAX_BACKLOG).then(|| entries[entries.len() / 2].number)
        });
        let Some(number) = middle else { return Ok(()) };
        let _call = call.engine.locate(call.name);
        self.block_on(call.engine, self.wait_async(call, Mark { key, number }))
    }

    /// Blocks until `mark` is passed, and returns how its entry ended.
    #[track_caller]
    pub(crate) fn wait(self: &Arc<Self>, call: Call<'_>, mark: Mark) -> Result<()> {
        let _call = call.engine.locate(call.name);
        self.block_on(call.engine, self.wait_async(call, mark))?;
        self.with(call.engine, |queues| queues.outcomes.take_error(mark.number))
    }

    /// Blocks on a wait for entries. A panic must not unwind past the buffers that they point to.
    #[inline(always)]
    pub(crate) fn block_on(
        self: &Arc<Self>,
        engine: &Engine,
        wait: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        engine.shield("a wait", || engine.block_on(wait)).unwrap_or_else(|| {
            self.cancel(engine);
            engine.alive()
        })
    }

    /// Ends when `mark` is passed, or with an error when the context has been cancelled.
    pub(super) async fn wait_async(self: &Arc<Self>, call: Call<'_>, mark: Mark) -> Result<()> {
        let (engine, mut wait) = (call.engine, call.wait());
        let passed = async {
            loop {
                let progress = self.with(engine, |queues| {
                    queues.advance(engine, mark.key)?;
                    if !queues.has_passed(mark) {
                        queues.advance_others(engine, Some(mark.key))?;
                    }
                    Ok::<_, Error>((!queues.has_passed(mark)).then(|| queues.progress_of(mark.key)))
                })?;
                // Another thread may have cancelled it.
                let Some(progress) = progress else { return engine.alive() };
                wait.pause_with(|| progress).await?;
            }
        };
        passed.await.inspect_err(|_| self.cancel(engine))
    }

    /// Advances the queue of `mark` for a request that is being waited for.
    pub(crate) fn advance(self: &Arc<Self>, engine: &Engine, mark: Mark) {
        self.try_with(engine, |queues| {
            queues.advance(engine, mark.key).map(drop).unwrap_or_else(|_| queues.cancel(engine));
        });
    }

    /// Ends every entry if the world has failed.
    #[cold]
    pub(crate) fn cancel(self: &Arc<Self>, engine: &Engine) {
        self.with(engine, |queues| queues.cancel(engine));
    }

    /// Starts the driver if work is left.
    pub(super) fn drive(self: &Arc<Self>, engine: &Arc<Engine>) {
        let mut inner = lock(&self.inner);
        if inner.driver.is_some() || !inner.queues.is_busy() {
            return;
        }
        inner.driver = Some(Weak::new());
        drop(inner);
        let (context, own) = (self.clone(), engine.clone());
        let task = engine.spawn(Box::pin(async move { context.driving(&own).await }));
        if let Some(driver) = &mut lock(&self.inner).driver {
            *driver = Arc::downgrade(&task);
        }
    }

    /// Times one queue until it makes progress, and then the next, so that busy ones hide no stall.
    async fn driving(self: &Arc<Self>, engine: &Engine) {
        let mut wait = engine.call("a non-blocking operation").wait();
        let (mut timed, mut progress) = (None, Progress::new(0, None));
        loop {
            if let Some(mut inner) = self.try_lock(engine) {
                let queues = &mut inner.queues;
                queues.send_due_batches(engine);
                if engine.alive().and_then(|()| queues.advance_others(engine, None)).is_err() {
                    queues.cancel(engine);
                }
                let stalled = |&(mark, steps): &(Mark, u64)| {
                    !queues.has_passed(mark) && queues.progress_of(mark.key).steps == steps
                };
                if !timed.as_ref().is_some_and(stalled) {
                    let next = queues.behind(queues.last_number);
                    timed = next.map(|mark| (mark, queues.progress_of(mark.key).steps));
                    progress = Progress::new(progress.steps + 1, next.map(|mark| mark.key / 2));
                }
                let idle = !queues.is_busy();
                inner.driver.take_if(|_| idle);
                self.unlock(engine, inner);
                if idle {
                    return;
                }
            }
            if wait.pause_with(|| progress).await.is_err() {
                return self.cancel(engine);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn with<R>(
        self: &Arc<Self>,
        engine: &Engine,
        work: impl FnOnce(&mut Queues) -> R,
    ) -> R {
        let mut inner =
            self.inner.lock().unwrap_or_else(|poisoned| poison(engine, poisoned.into_inner()));
        let result = work(&mut inner.queues);
        self.unlock(engine, inner);
        result
    }

    fn try_with(self: &Arc<Self>, engine: &Engine, work: impl FnOnce(&mut Queues)) {
        if let Some(mut inner) = self.try_lock(engine) {
            work(&mut inner.queues);
            self.unlock(engine, inner);
        }
    }

    fn try_lock(&self, engine: &Engine) -> Option<MutexGuard<'_, Inner>> {
        match self.inner.try_lock() {
            Ok(inner) => Some(inner),
            Err(TryLockError::Poisoned(poisoned)) => Some(poison(engine, poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline(always)]
    fn unlock(self: &Arc<Self>, engine: &Engine, inner: MutexGuard<'_, Inner>) {
        let queues = &inner.queues;
        let listed = !queues.queues.is_empty() || queues.outcomes.has_refusals();
        self.signalled.store(queues.signalled.is_some(), Relaxed);
        if listed != inner.slot.is_some() || !queues.outcomes.buffer_owners.is_empty() {
            self.publish(engine, inner, listed);
        }
    }

    /// Lists or unlists the context, unlocks it, and completes the requests that have ended.
    #[inline(never)]
    fn publish(self: &Arc<Self>, engine: &Engine, mut inner: MutexGuard<'_, Inner>, listed: bool) {
        match (inner.slot, listed) {
            (None, true) => inner.slot = Some(engine.contexts.list(self)),
            (Some(slot), false) => {
                engine.contexts.unlist(slot);
                inner.slot = None;
            }
            _ => {}
        }
        self.listed.store(listed, Release);
        let buffer_owners = std::mem::take(&mut inner.queues.outcomes.buffer_owners);
        let idle = !inner.queues.is_busy();
        let driver = inner.driver.as_ref().filter(|_| idle).and_then(Weak::upgrade);
        drop(inner);
        for (buffer_owner, result) in buffer_owners {
            engine.shield("dropping a buffer", move || {
                result.into_iter().for_each(|result| buffer_owner.complete(engine, result));
            });
        }
        // An idle driver would keep the engine alive until the next wait.
        if let Some(driver) = driver {
            engine.advance(&driver);
        }
    }
}

/// A backend has panicked, so entries may point into a stack that has been unwound.
#[cold]
fn poison<'a>(engine: &Engine, inner: MutexGuard<'a, Inner>) -> MutexGuard<'a, Inner> {
    engine.fail(Error::Protocol("the backend panicked".into()));
    inner
}

/// Blocks on the one post of a call, which needs no entry.
///
/// # Safety
/// `ticket` must be this window's, and not spent.
#[inline(never)]
#[track_caller]
unsafe fn wait_for_ticket(
    call: Call<'_>,
    window: &dyn Window,
    ticket: Ticket,
    peer: usize,
) -> Result<()> {
    let (engine, window) = (call.engine, Some(window));
    let _call = engine.locate(call.name);
    // SAFETY: the caller's promise; the wait ends when the ticket is spent.
    let done = || unsafe { test(engine, window, ticket) };
    let waiting = || engine.block_on(call.until(done, || Progress::new(0, Some(peer))));
    engine.shield("a wait", waiting).unwrap_or_else(|| engine.alive()).inspect_err(|error| {
        // SAFETY: an error leaves the ticket unspent.
        if !unsafe { abandon(engine, window, ticket) } {
            engine.abort_stranded(error);
        }
    })
}
