//! What aggregation, calls and arrays need of the core. `transport` does not export this.

use std::{
    any::Any,
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    backend::lock,
    collective::Signature,
    engine::{Engine, Task},
    error::{Error, Result},
    extend::{Shared, waiting},
    record::Kind,
    region::{Element, Region},
    request::{Outcome, Request},
    team::Team,
};
pub use crate::{
    engine::{Progress, WaitsForbidden, check_may_wait, forbid_waits, may_wait},
    team::neighbours::neighbour_alltoall,
};

/// Ends a [`Request`]. Dropping it unfulfilled gives the request the world's failure.
pub struct Promise<T> {
    outcome: Arc<Promised<T>>,
    task: Arc<Task>,
    engine: Arc<Engine>,
}

struct Promised<T> {
    result: Mutex<Option<Result<T>>>,
    on_wait: Arc<dyn Fn() + Send + Sync>,
    is_awaited: AtomicBool,
}

impl<T: Send> Outcome<T> for Promised<T> {
    fn take(&self) -> Option<Result<T>> {
        lock(&self.result).take()
    }

    fn advance(&self) {
        if !self.is_awaited.load(Relaxed) {
            self.is_awaited.store(true, Relaxed);
            (self.on_wait)();
        }
    }
}

impl<T: Send + 'static> Promise<T> {
    /// `on_wait` is called when the request is first waited for or awaited. Such a wait has no
    /// timeout of its own.
    pub fn new(team: &Team, on_wait: Arc<dyn Fn() + Send + Sync>) -> (Self, Request<T>) {
        let (result, is_awaited, task): (_, _, Arc<Task>) = Default::default();
        let (outcome, engine) = (Arc::new(Promised { result, on_wait, is_awaited }), team.engine());
        let request = Request::new(engine, task.clone(), outcome.clone());
        (Self { outcome, task, engine: engine.clone() }, request)
    }

    /// Ends the request with `result`.
    pub fn fulfil(self, result: Result<T>) {
        *lock(&self.outcome.result) = Some(result);
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.outcome.is_awaited.store(true, Relaxed);
        self.engine.complete(&self.task);
    }
}

/// A barrier that fails on all members unless they pass the same `call` and `detail`, and no `vote`
/// is an error. It leaves set the `bits` that all have set. Collective.
pub fn agree(
    team: &Team,
    call: &'static str,
    detail: impl fmt::Display,
    vote: Result<()>,
    bits: &mut [u8],
) -> Result<()> {
    // The ending keeps it from passing for a call that memory safety rests on.
    team.agree(Signature::new(call).detail(format_args!("{detail} (remote calls)")), vote, bits)
}

/// [`until`](crate::extend::until) for a wait that may last as long as it keeps getting on. `progress` is asked now and
/// then, and its peer is a member of `team`.
#[track_caller]
pub fn wait(
    team: &Team,
    call: &'static str,
    ready: impl FnMut() -> Result<bool>,
    progress: impl FnMut() -> Progress,
) -> Result<()> {
    let _call = team.engine().enter(call, Kind::Other);
    team.engine().block_on(waiting(team, call, ready, progress))
}

/// [`wait`], on the terms of [`until_async`](crate::extend::until_async).
#[track_caller]
pub fn wait_async(
    team: &Team,
    call: &'static str,
    ready: impl FnMut() -> Result<bool> + Send + 'static,
    progress: impl FnMut() -> Progress + Send + 'static,
) -> Request<()> {
    let _call = team.engine().enter(call, Kind::Other);
    let own = team.clone();
    Request::start(team.engine(), async move { waiting(&own, call, ready, progress).await })
}

/// Writes to this rank's part with the CPU, so it never waits and needs no flush.
pub fn write_own<T: Element>(region: &Region<T>, index: usize, data: &[T]) -> Result<()> {
    let (rank, count, len) = (region.team().rank(), data.len(), region.local_len());
    let written = Shared::new(region).with(|cells| cells.write(index, data))?;
    written.ok_or(Error::OutOfBounds { rank, index, count, len })
}

/// Whether `TRANSPORT_CHECK` is on.
pub fn is_checking(team: &Team) -> bool {
    team.engine().config.check
}

/// What a team does before its world is finalized.
pub type Finalizer = Box<dyn FnOnce() -> Result<()> + Send>;

/// Sets or removes the one finalizer of `team`. It may be collective, since every rank runs them
/// in the same order.
pub fn set_finalizer(team: &Team, finalizer: Option<Finalizer>) {
    let mut all = lock(&team.engine().finalizers);
    let old = match finalizer {
        Some(finalizer) => all.insert(team.0.id, finalizer),
        None => all.remove(&team.0.id),
    };
    drop(all);
    drop(old);
}

/// What a panic has said.
pub fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
