//! Running handlers on what has arrived. Any call that drives progress does so.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, TryLockError, atomic::Ordering::Relaxed},
};

use slab::Slab;
use transport_aggregate::internal::{Server, Slices};
use transport_core::{Error, Result, backend::lock, runtime};

use super::{
    Traffic,
    envelope::{Envelope, Origin},
    runtime::Runtime,
    state::this_thread,
};

/// Handlers that keep sending to their own rank must leave the network its turn.
const BUFFERS_PER_POLL: usize = 16;

/// How many unfinished requests one poll looks at.
const REQUESTS_PER_POLL: usize = 32;

/// Handles messages for as long as they are for the handler with this number.
pub(super) type Run = Box<dyn FnMut(&Arc<Runtime>, u16, &mut Slices<'_>) -> Result<()> + Send>;

/// Numbers are given out and taken back by collectives, so every member has the same.
#[derive(Default)]
pub(super) struct Table {
    pub(super) objects: Slab<ObjectEntry>,
    pub(super) handlers: Slab<HandlerEntry>,
    /// The thread that last ran any.
    last_thread: Option<usize>,
}

pub(super) struct ObjectEntry {
    /// Shared with each of this rank's handles to the object and its handlers.
    pub(super) handles: Arc<()>,
    pub(super) traffic: Traffic,
}

pub(super) struct HandlerEntry {
    pub(super) name: Arc<str>,
    pub(super) object: usize,
    /// Whether it is given a [`Call`](super::Call), and so replies by itself.
    pub(super) gets_calls: bool,
    pub(super) run: Run,
}

/// Calls that handlers have kept, and that the runtime is to answer. Each still has its hold.
#[derive(Default)]
pub(super) struct Unanswered {
    pub(super) dropped: Vec<Origin>,
    /// Each replies if its request has ended, and says whether it has.
    pub(super) chained: VecDeque<Box<dyn FnMut() -> Result<bool> + Send>>,
}

impl Server for Runtime {
    fn poll(self: Arc<Self>) -> Result<bool> {
        // This thread may have any state borrowed.
        if !runtime::may_wait() {
            return Ok(false);
        }
        let mut table = match self.table.try_lock() {
            Ok(table) => table,
            Err(TryLockError::Poisoned(table)) => table.into_inner(),
            Err(TryLockError::WouldBlock) => return self.writer().flush_if_idle(),
        };
        let _forbidden = runtime::forbid_waits("a handler");
        let mut busy = false;
        for _ in 0..BUFFERS_PER_POLL {
            if !self.stream.receive(|messages| self.dispatch(&mut table, messages))? {
                break;
            }
            busy = true;
            self.flush_replies()?;
            self.stream.note_activity()?;
        }
        busy |= self.answer_unanswered()?;
        self.flush_replies()?;
        // What handlers send waits for company until a poll finds nothing.
        Ok(busy || self.writer().flush_if_idle()? | self.stream.rest()?)
    }
}

impl Runtime {
    fn flush_replies(&self) -> Result<()> {
        if self.has_replied.load(Relaxed) {
            self.has_replied.store(false, Relaxed);
            self.writer().flush()?;
        }
        Ok(())
    }

    fn dispatch(self: &Arc<Self>, table: &mut Table, mut messages: Slices<'_>) -> Result<()> {
        // What handlers send keeps its order, whichever thread has run them.
        if table.last_thread.replace(this_thread()).is_some_and(|last| last != this_thread()) {
            self.stream.flush_all()?;
        }
        while let Some((source, message)) = messages.front(false)? {
            let (slot, reply) = match Envelope::open(message)? {
                (Envelope::Reply { slot }, value) => (slot, Ok(value)),
                (Envelope::Failure { slot }, reason) => (slot, Err(reason)),
                (Envelope::Send { handler } | Envelope::Call { handler, .. }, _) => {
                    self.run_handler(table, handler, &mut messages)?;
                    continue;
                }
            };
            self.end_call(source, slot, reply)?;
            messages.front(true)?;
        }
        Ok(())
    }

    fn run_handler(
        self: &Arc<Self>,
        table: &mut Table,
        handler: u16,
        messages: &mut Slices<'_>,
    ) -> Result<()> {
        let unknown = || Error::Protocol(format!("there is no handler number {handler} to call"));
        let entry = table.handlers.get_mut(handler.into()).ok_or_else(unknown)?;
        let Err(error) = catch(|| (entry.run)(self, handler, messages)) else { return Ok(()) };
        let Some((source, message)) = messages.front(true)? else { return Err(error) };
        let Some(origin) = Envelope::open(message)?.0.origin(source) else { return Err(error) };
        let was_dropped = {
            let dropped = &mut lock(&self.unanswered).dropped;
            dropped.iter().rposition(|call| *call == origin).map(|at| dropped.remove(at)).is_some()
        };
        if was_dropped {
            self.stream.release();
        }
        match origin.slot.filter(|_| was_dropped || !entry.gets_calls) {
            Some(slot) => self.reply(source, slot, Err::<&(), _>(error)),
            None => {
                self.note_failure(&entry.name, source, &error);
                Ok(())
            }
        }
    }

    /// Keeps a failure that has no caller to go to, for the next `finish`.
    pub(super) fn note_failure(&self, name: &str, source: usize, error: &Error) {
        let describe = || (format!("the handler {name:?} failed for rank {source}: {error}"), 0);
        lock(&self.failure).get_or_insert_with(describe).1 += 1;
    }

    /// Says whether any call has been answered.
    fn answer_unanswered(&self) -> Result<bool> {
        let (dropped, chained) = {
            let unanswered = &mut *lock(&self.unanswered);
            (std::mem::take(&mut unanswered.dropped), unanswered.chained.len())
        };
        let (mut busy, mut unfinished) = (!dropped.is_empty(), 0);
        for Origin { source, slot, .. } in dropped {
            let error = Error::Closed("it dropped the call without a reply".into());
            slot.map_or(Ok(()), |slot| self.reply(source, slot, Err::<&(), _>(error)))?;
            self.stream.release();
        }
        for _ in 0..chained {
            let Some(mut reply) = lock(&self.unanswered).chained.pop_front() else { break };
            if reply()? {
                busy = true;
                continue;
            }
            lock(&self.unanswered).chained.push_back(reply);
            unfinished += 1;
            if unfinished == REQUESTS_PER_POLL {
                break;
            }
        }
        Ok(busy)
    }
}

/// Runs the user's code, and turns its panic into an error.
pub(super) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = transport_core::runtime::panic_text(&*panic);
        Err(Error::other(format!("it panicked: {text}")))
    })
}
