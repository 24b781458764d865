//! This rank's calls that have not been answered.

use std::sync::{Arc, Mutex, Weak};

use slab::Slab;
use transport_core::{
    Error, Request, Result,
    backend::lock,
    runtime::{self, Progress, Promise},
};

use super::{Payload, dispatch::catch, runtime::Runtime};

/// Takes a reply's bytes, or its failure.
type Complete = Box<dyn FnOnce(Result<&[u8]>) + Send>;

/// The task that watches calls outlives them by this many polls, so a loop of calls starts only one.
const IDLE_POLLS: u32 = 16;

#[derive(Default)]
struct Calls {
    /// Each with its target and its handler's name.
    slots: Slab<(usize, Arc<str>, Complete)>,
    /// Counts replies, polls without a call, and calls that end such a time.
    steps: u64,
    idle_polls: u32,
    /// Whether a task is watching them, which gives them a timeout and a warning.
    is_watched: bool,
}

pub(super) struct Pending {
    calls: Arc<Mutex<Calls>>,
    on_wait: Arc<dyn Fn() + Send + Sync>,
}

impl Pending {
    pub(super) fn new(runtime: Weak<Runtime>) -> Self {
        let on_wait = move || {
            if let Some(runtime) = runtime.upgrade() {
                runtime.flush_calls().unwrap_or_else(|error| runtime.team.fail(error));
            }
        };
        Self { calls: Arc::default(), on_wait: Arc::new(on_wait) }
    }
}

impl Runtime {
    /// Makes the request of a call to `rank`, which `send` starts under the slot that it is given.
    pub(super) fn start_call<R: Payload>(
        &self,
        (rank, name): (usize, Arc<str>),
        send: impl FnOnce(u32) -> Result<()>,
    ) -> Request<R> {
        let (promise, request) = Promise::new(&self.team, self.pending.on_wait.clone());
        let complete = |reply: Result<&[u8]>| {
            promise.fulfil(reply.and_then(|bytes| catch(|| R::decode(bytes))));
        };
        let slot = lock(&self.pending.calls).slots.insert((rank, name, Box::new(complete)));
        let too_many = |_| Error::Invalid("2^32 calls are waiting for their replies".into());
        if let Err(error) = u32::try_from(slot).map_err(too_many).and_then(send) {
            let unsent = lock(&self.pending.calls).slots.try_remove(slot);
            drop(unsent);
            return Request::ready(Err(error));
        }
        let mut calls = lock(&self.pending.calls);
        calls.steps += u64::from(calls.slots.len() == 1);
        calls.idle_polls = 0;
        if !std::mem::replace(&mut calls.is_watched, true) {
            drop(calls);
            self.watch_calls();
        }
        request
    }

    /// Ends the call `slot` with what `source` has answered: a value, or else a reason.
    pub(super) fn end_call(
        &self,
        source: usize,
        slot: u32,
        reply: Result<&[u8], &[u8]>,
    ) -> Result<()> {
        let mut calls = lock(&self.pending.calls);
        let call = calls.slots.try_remove(slot as usize).filter(|(rank, ..)| *rank == source);
        calls.steps += 1;
        drop(calls);
        let stray =
            || Error::Protocol(format!("rank {source} has answered a call that it never got"));
        let (rank, name, complete) = call.ok_or_else(stray)?;
        complete(reply.map_err(|reason| {
            let reason =
                format!("the handler {name:?} failed: {}", String::from_utf8_lossy(reason));
            Error::Remote { rank, reason }
        }));
        Ok(())
    }

    fn watch_calls(&self) {
        let (mut watch, calls) =
            (Watch(Some(self.pending.calls.clone())), self.pending.calls.clone());
        let progress = move || {
            let calls = lock(&calls);
            Progress::new(calls.steps, calls.slots.iter().next().map(|(_, (rank, ..))| *rank))
        };
        drop(runtime::wait_async(&self.team, "call", move || Ok(watch.is_over()), progress));
    }
}

/// If its task ends before the calls do, the world has failed, and dropping them tells their requests.
struct Watch(Option<Arc<Mutex<Calls>>>);

impl Watch {
    fn is_over(&mut self) -> bool {
        self.0.take_if(|calls| {
            let mut calls = lock(calls);
            if calls.slots.is_empty() {
                (calls.steps, calls.idle_polls) = (calls.steps + 1, calls.idle_polls + 1);
            }
            calls.is_watched = calls.idle_polls < IDLE_POLLS;
            !calls.is_watched
        });
        self.0.is_none()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let abandoned = self.0.as_ref().map(|calls| std::mem::take(&mut *lock(calls)));
        drop(abandoned);
    }
}
