//! What polling a user's future does, and how futures and a host's event loop come to sleep.
//!
//! Their own thread must not block, so a wake-up thread sleeps in its place. That calls nothing but
//! wakers, so it suits a library that allows only one thread. It starts when it is first needed.

use std::{
    os::fd::{AsFd, BorrowedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, OnceLock, PoisonError},
    task::Waker,
    thread,
};

use super::{
    Driver, Engine, Task,
    poller::Pipe,
    sleep::{IdleStreak, LONGEST_TIMER, Policy, Sleep, Sleepers},
    wait::TASKS_PER_POLL,
};
use crate::{
    backend::lock,
    error::{Error, Result},
    limits::{explain_io, explain_thread},
};

#[derive(Default)]
pub(super) struct Wakers {
    shared: Arc<(Mutex<Parked>, Condvar)>,
    has_thread: OnceLock<bool>,
    host: OnceLock<(Arc<Pipe>, Waker)>,
}

#[derive(Default)]
struct Parked {
    streak: IdleStreak,
    /// What the wake-up thread is to take, or is taking. It then wakes all of `wakers`.
    sleep: Option<Sleep>,
    wakers: Vec<Waker>,
    closed: bool,
}

impl Drop for Wakers {
    fn drop(&mut self) {
        lock(&self.shared.0).closed = true;
        self.shared.1.notify_one();
    }
}

impl Engine {
    /// One poll of a user's future: says whether `task` has ended, or else sees that `waker` will
    /// be woken.
    pub(crate) fn poll_for(&self, task: &Task, waker: &Waker) -> bool {
        if task.has_ended() {
            return true;
        }
        if self.config.driver == Driver::Calls && !self.has_thread() {
            return self.drive_for(waker, || self.advance(task));
        }
        *lock(&task.waker) = Some(waker.clone());
        self.advance(task)
    }

    /// Drives progress for a future that nobody else drives. Says whether it `has_ended`, or else
    /// sees that `waker` will be woken.
    fn drive_for(&self, waker: &Waker, mut has_ended: impl FnMut() -> bool) -> bool {
        let busy = self.progress_politely(TASKS_PER_POLL);
        let ended = has_ended();
        if busy || ended {
            self.sleep.attend();
        }
        if ended {
            return true;
        }
        if self.wait_policy().is_some_and(|policy| self.park(waker, policy)) {
            // Another thread may have ended it before the sleep was prepared.
            return has_ended();
        }
        waker.wake_by_ref();
        false
    }

    /// The descriptor for a host's event loop.
    pub(crate) fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        if let Some((pipe, _)) = self.wakers.host.get() {
            return Ok(pipe.as_fd());
        }
        let failed = |error| Error::library("making a descriptor", explain_io(error, 0));
        let pipe = Arc::new(Pipe::new().map_err(failed)?);
        Ok(self.wakers.host.get_or_init(|| (pipe.clone(), pipe.into())).0.as_fd())
    }

    /// Drives progress, and says whether the host may sleep until its descriptor is readable.
    pub(crate) fn arm(&self) -> Result<bool> {
        let Some((pipe, waker)) = self.wakers.host.get() else {
            return Err(Error::Invalid("get the descriptor before arming it".into()));
        };
        pipe.clear();
        self.progress_politely(usize::MAX);
        let policy = self.wait_policy().map(|policy| Policy { serves: false, ..policy });
        let parked = policy.is_some_and(|policy| self.park(waker, policy));
        // Another thread may have ended a request since the host last looked.
        let busy = self.sleep.take_notified();
        if busy {
            self.sleep.attend();
        }
        self.alive().map(|()| parked && !busy)
    }

    /// Has `waker` woken at the end of a sleep, unless it is too early to sleep.
    fn park(&self, waker: &Waker, policy: Policy) -> bool {
        // A blocking call that polls futures does the sleeping itself.
        if self.sleep.is_last_poll() {
            return false;
        }
        let (shared, changed) = &*self.wakers.shared;
        let mut parked = lock(shared);
        if self.sleep.take_attended() {
            parked.streak = IdleStreak::default();
            return false;
        }
        if parked.sleep.is_none() {
            let Some(last) = self.prepare_sleep(&mut parked.streak, policy) else { return false };
            drop(parked);
            if self.progress(usize::MAX) || !self.has_wakeup_thread() {
                self.sleep.attend();
                return false;
            }
            let sleep = last.finish(LONGEST_TIMER);
            parked = lock(shared);
            parked.sleep.get_or_insert(sleep);
            changed.notify_one();
        }
        if !parked.wakers.last().is_some_and(|last| last.will_wake(waker)) {
            parked.wakers.push(waker.clone());
        }
        true
    }

    /// Without it, futures go on asking to be polled.
    fn has_wakeup_thread(&self) -> bool {
        *self.wakers.has_thread.get_or_init(|| {
            let (shared, sleepers) = (self.wakers.shared.clone(), self.sleep.sleepers.clone());
            let builder = thread::Builder::new().name("transport-wake".into());
            let spawned = builder.spawn(move || run(&shared, &sleepers)).map_err(explain_thread);
            spawned.inspect_err(|error| tracing::warn!(%error, "futures cannot sleep")).is_ok()
        })
    }
}

fn run((shared, changed): &(Mutex<Parked>, Condvar), sleepers: &Sleepers) {
    loop {
        let is_idle = |parked: &mut Parked| parked.sleep.is_none() && !parked.closed;
        let parked = changed.wait_while(lock(shared), is_idle);
        let parked = parked.unwrap_or_else(PoisonError::into_inner);
        let (Some(sleep), streak) = (parked.sleep, parked.streak) else { return };
        drop(parked);
        let streak = sleep.take(sleepers, streak);
        let mut parked = lock(shared);
        (parked.sleep, parked.streak) = (None, streak);
        let wakers = std::mem::take(&mut parked.wakers);
        drop(parked);
        for waker in wakers {
            // The panic has been reported, and the other futures still need this thread.
            drop(catch_unwind(AssertUnwindSafe(|| waker.wake())));
        }
    }
}
