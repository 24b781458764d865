//! The optional progress thread.

use std::{
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use super::{
    Engine,
    sleep::{IdleStreak, Policy},
};
use crate::{
    backend::Scope,
    error::{Error, Result},
    limits::explain_thread,
    sys,
};

/// While operations of this rank come and go, the program is likely to be waiting for them.
const OWN_WORK: Policy = Policy { spin: Duration::from_micros(200), serves: false };

/// Otherwise it is likely to be computing, perhaps on the same core.
const PEERS_WORK: Policy = Policy { spin: Duration::ZERO, serves: false };

/// The thread's longest timer. Where nothing wakes it, this bounds both the delay of an operation
/// on a busy rank and the CPU that an idle one uses.
const NAP: Duration = Duration::from_micros(750);

/// How often the thread sends the writes that a library holds back until a flush.
const RELEASE_EVERY: Duration = Duration::from_millis(5);

impl Engine {
    pub(crate) fn has_thread(&self) -> bool {
        self.thread.get().is_some()
    }

    pub(crate) fn start_thread(self: &Arc<Self>) -> Result<()> {
        if self.has_thread() {
            return Ok(());
        }
        let capabilities = self.capabilities(Scope::default());
        if !capabilities.progress_thread {
            return Err(Error::Unavailable(format!(
                "TRANSPORT_PROGRESS=thread needs calls from another thread, which {} does not \
                 allow here",
                capabilities.backend
            )));
        }
        let engine = Arc::downgrade(self);
        let spawned = thread::Builder::new().name("transport".into()).spawn(move || run(&engine));
        let handle = spawned.map_err(|error| {
            Error::library("starting the progress thread", explain_thread(error))
        })?;
        self.thread.get_or_init(|| handle.thread().clone());
        Ok(())
    }

    /// Has whoever drives progress in the background run it again within `delay`. One call is good
    /// for one run, which may come earlier: ask again from there if the work is not yet due.
    pub(crate) fn wake_within(&self, delay: Duration) {
        let Some(due) = Instant::now().checked_add(delay) else { return };
        if self.sleep.sleepers.wake_by(due) && delay < NAP {
            self.unpark_thread();
        }
    }

    /// Says that there is new work for another thread to drive.
    pub(crate) fn wake_thread(&self) {
        self.notify();
        self.unpark_thread();
    }

    fn unpark_thread(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }
}

fn run(engine: &Weak<Engine>) {
    sys::prefer_short_slices();
    let Some(sleepers) = engine.upgrade().map(|engine| engine.sleep.sleepers.clone()) else {
        return;
    };
    let (mut streak, mut policy, mut refusals) = (IdleStreak::default(), PEERS_WORK, 0);
    let mut released = Instant::now();
    while let Some(engine) = engine.upgrade() {
        if released.elapsed() >= RELEASE_EVERY {
            released = Instant::now();
            engine.contexts.release_writes(&engine);
        }
        let has_tasks = !engine.tasks.is_empty();
        if engine.alive().is_err() && !has_tasks {
            return;
        }
        if has_tasks {
            policy = OWN_WORK;
        } else if engine.sleep.take_attended() {
            // A call is driving progress. If we slept on the descriptors, its traffic would wake us.
            let now = Instant::now();
            let due = sleepers.due(now).map(|due| due.saturating_duration_since(now));
            engine.progress(usize::MAX);
            drop(engine);
            thread::park_timeout(due.map_or(NAP, |due| due.min(NAP)));
            continue;
        }
        if engine.progress(usize::MAX) {
            (streak, refusals) = (IdleStreak::default(), 0);
            continue;
        }
        let Some(last) = engine.prepare_sleep(&mut streak, policy) else {
            // Yielding to a computation loses the core for long, and one refusal is routine.
            refusals += 1;
            if refusals > 2 {
                refusals -= 1;
                thread::yield_now();
            }
            continue;
        };
        if engine.progress(usize::MAX) || engine.alive().is_err() {
            (streak, refusals) = (IdleStreak::default(), 0);
            continue;
        }
        let sleep = last.finish(NAP);
        drop(engine);
        (streak, policy, refusals) = (sleep.take(&sleepers, streak), PEERS_WORK, 0);
    }
}
