//! Waiting: how a call blocks, idles, warns and times out.

use std::{
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use super::{
    Engine,
    sleep::{IdleStreak, LONGEST_TIMER, LastPoll},
};
use crate::{
    backend::{Collective, Startup, lock, warn},
    error::{Awaited, Error, Result},
    record::{self, At},
    sys,
};

/// How many of the engine's other operations a waiting call advances between its own polls.
pub(super) const TASKS_PER_POLL: usize = 8;

/// The clock is too slow to read on every poll.
const POLLS_PER_CHECK: u32 = 128;

/// Where ranks share cores, most waits end within this many yields. Each page that a rank touches
/// then costs a TLB miss, so these leave the clock alone.
const UNTIMED_YIELDS: u32 = 2;

const REPEATS_PER_PROGRESS: u32 = 64;

/// A backend may run a collective on more bytes than this in pieces, one for each poll.
const ONE_PIECE: usize = 4096;

pub(crate) struct Idle {
    /// Fruitless polls before giving up the core: none if another rank needs it.
    pub(crate) spins: u32,
    repeats: AtomicU32,
    /// Changes whenever a wait that has a timeout of its own is polled.
    pauses: AtomicU64,
    pub(crate) hook: Mutex<Option<Arc<dyn Fn() + Send + Sync>>>,
}

impl Idle {
    pub(super) fn new(startup: &Startup, modelled: bool) -> Self {
        let crowded = modelled || startup.ranks_on_machine > sys::cores();
        Self {
            spins: if crowded { 0 } else { 256 },
            repeats: AtomicU32::new(0),
            pauses: AtomicU64::new(0),
            hook: Mutex::new(None),
        }
    }
}

impl Engine {
    /// Drives progress until `operation` ends.
    #[inline(always)]
    pub(crate) fn block_on<T>(&self, operation: impl Future<Output = T>) -> T {
        if !super::may_wait() {
            self.refuse_wait();
        }
        let mut operation = pin!(operation);
        let mut context = Context::from_waker(Waker::noop());
        let mut idling = Idling::default();
        loop {
            let failure = self.failure.get();
            if let Poll::Ready(result) = operation.as_mut().poll(&mut context) {
                return result;
            }
            self.between_polls(failure, &mut idling);
        }
    }

    fn between_polls<'a>(&'a self, failure: Option<&Error>, idling: &mut Idling<'a>) {
        if let Some(error) = failure {
            // Only a stranded operation stays pending after a failure.
            self.abort_stranded(error);
        }
        if idling.last_poll.is_some() && self.sleep_between_polls(idling) {
            return;
        }
        self.sleep.attend();
        if self.progress(TASKS_PER_POLL) {
            (idling.spins, idling.streak) = (0, None);
        } else if idling.spins < self.idle.spins {
            idling.spins += 1;
        } else if !self.backend.idle() {
            self.give_up_core(idling);
        }
    }

    #[inline(never)]
    fn give_up_core<'a>(&'a self, idling: &mut Idling<'a>) {
        self.check_interrupt();
        let hook = lock(&self.idle.hook).clone();
        if let Some(hook) = hook {
            let _left = record::leave();
            self.shield("the idle hook", || hook());
        } else if idling.yields < UNTIMED_YIELDS || !self.begin_last_poll(idling) {
            idling.yields = idling.yields.saturating_add(1);
            std::thread::yield_now();
            // A library may be serving peers without saying so, and each yield delays that.
            idling.spins -= self.idle.spins / 4;
        }
    }

    fn check_interrupt(&self) {
        let Some(binding) = self.binding.get() else { return };
        if let Some(Err(error)) = self.shield("an interrupt", || binding.check_interrupt()) {
            self.fail(error);
        }
    }

    /// Says whether it was time to. The caller's operation is polled next, which ends the poll.
    fn begin_last_poll<'a>(&'a self, idling: &mut Idling<'a>) -> bool {
        let streak = idling.streak.get_or_insert_default();
        idling.last_poll = self.wait_policy().and_then(|policy| self.prepare_sleep(streak, policy));
        let began = idling.last_poll.is_some();
        if began && self.progress(usize::MAX) {
            *idling = Idling::default();
        }
        began
    }

    /// Says whether progress has been driven since the sleep.
    #[cold]
    fn sleep_between_polls<'a>(&'a self, idling: &mut Idling<'a>) -> bool {
        if let (Some(last), Some(streak)) = (idling.last_poll.take(), &mut idling.streak) {
            *streak = last.finish(LONGEST_TIMER).take(&self.sleep.sleepers, *streak);
        }
        self.check_interrupt();
        self.begin_last_poll(idling)
    }

    /// Progress for a caller that does its own waiting, and may be in another rank's way.
    pub(crate) fn progress_politely(&self, tasks: usize) -> bool {
        let busy = self.progress(tasks);
        if !busy && self.idle.spins == 0 && !self.backend.idle() {
            std::thread::yield_now();
        }
        busy
    }

    /// For a call that never waits, but that a rank may repeat until another has acted.
    #[inline]
    pub(crate) fn progress_now_and_then(&self) {
        // Racing threads may lose a count, which is cheaper than an atomic add.
        let repeats = self.idle.repeats.load(Relaxed).wrapping_add(1);
        self.idle.repeats.store(repeats, Relaxed);
        if repeats.is_multiple_of(REPEATS_PER_PROGRESS) {
            self.progress_politely(TASKS_PER_POLL);
        }
    }

    pub(crate) fn call(&self, name: &'static str) -> Call<'_> {
        Call { engine: self, name }
    }
}

#[derive(Default)]
struct Idling<'a> {
    spins: u32,
    yields: u32,
    /// Begun once the spins are over, because it reads the clock.
    streak: Option<IdleStreak>,
    last_poll: Option<LastPoll<'a>>,
}

/// How a wait is getting on. The warning and the timeout count from when `steps` last changed.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress {
    /// Any number that changes whenever the wait gets nearer to its end.
    pub steps: u64,
    /// The rank that it needs next, if that is known.
    pub peer: Option<usize>,
}

impl Progress {
    /// Sets both fields.
    pub fn new(steps: u64, peer: Option<usize>) -> Self {
        Self { steps, peer }
    }
}

/// A user's call, by the name that warnings and errors give it.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) name: &'static str,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn wait(self) -> Wait<'a> {
        Wait {
            call: self,
            polls: 0,
            since: None,
            warned: false,
            follows: false,
            steps_are_work: true,
            need: Need::Timer,
        }
    }

    /// A wait for a message. That wakes the rank, so it needs no timer.
    #[inline]
    pub(crate) fn wait_for_message(self) -> Wait<'a> {
        Wait { need: Need::Nothing, ..self.wait() }
    }

    /// A wait for the backend's group to finish `collective`.
    #[inline]
    pub(crate) fn wait_for_group(self, collective: &Collective<'_>) -> Wait<'a> {
        let bytes = match collective {
            Collective::Barrier => 0,
            Collective::Broadcast { data, .. } | Collective::Allreduce { data, .. } => data.len(),
            Collective::Allgather { output, .. } | Collective::Alltoall { output, .. } => {
                output.len()
            }
        };
        Wait { need: if bytes > ONE_PIECE { Need::Polling } else { Need::Nothing }, ..self.wait() }
    }

    /// Waits until `ready`. The peer of `progress` is a world rank.
    pub(crate) async fn until(
        self,
        mut ready: impl FnMut() -> Result<bool>,
        mut progress: impl FnMut() -> Progress,
    ) -> Result<()> {
        let mut wait = Wait { steps_are_work: false, ..self.wait() };
        while !ready()? {
            wait.pause_with(&mut progress).await?;
        }
        Ok(())
    }

    /// Waits until `ready`, which takes messages leaving for the world rank `peer`.
    pub(crate) fn until_sent(
        self,
        peer: usize,
        ready: impl FnMut() -> Result<bool>,
    ) -> impl Future<Output = Result<()>> {
        self.until(ready, move || Progress::new(self.engine.sent(peer), Some(peer)))
    }

    /// Waits for other operations of this rank. They know whether they are getting on and whom
    /// they need, so this times out only if none of them is being polled.
    pub(crate) async fn until_own_work_ends(self, mut ready: impl FnMut() -> bool) -> Result<()> {
        let mut wait = Wait { follows: true, steps_are_work: false, ..self.wait() };
        while !ready() {
            wait.pause_with(|| Progress::new(self.engine.idle.pauses.load(Relaxed), None)).await?;
        }
        Ok(())
    }

    /// Never returns, because a library still has a buffer that returning would free. The task is
    /// leaked whole; a blocking call, whose buffer is the caller's, aborts the job.
    pub(crate) async fn strand<T>(self, error: Error) -> T {
        self.engine.fail(error);
        std::future::pending().await
    }
}

/// One wait for one thing, which is what the warning and the timeout apply to.
pub(crate) struct Wait<'a> {
    call: Call<'a>,
    polls: u32,
    /// When its steps were first seen to have this value.
    since: Option<(Duration, u64)>,
    warned: bool,
    /// It waits for other waits.
    follows: bool,
    /// Its own polls make its steps. Others' steps come from progress, or only put off the timeout.
    steps_are_work: bool,
    need: Need,
}

/// What a wait needs of a sleep, besides the backend's descriptors.
#[derive(Clone, Copy)]
enum Need {
    Nothing,
    Timer,
    Polling,
}

impl Wait<'_> {
    /// Lets progress run once. Fails if the world has, or if the wait has lasted too long without a
    /// step. `progress` is called only now and then.
    pub(crate) async fn pause_with(&mut self, progress: impl FnOnce() -> Progress) -> Result<()> {
        self.call.engine.alive()?;
        self.polls = self.polls.wrapping_add(1);
        if !self.follows {
            let pauses = &self.call.engine.idle.pauses;
            pauses.store(pauses.load(Relaxed).wrapping_add(1), Relaxed);
        }
        if self.is_checkpoint() {
            self.checkpoint(progress())?;
        }
        let mut paused = false;
        let once = |_: &mut Context<'_>| match std::mem::replace(&mut paused, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        };
        std::future::poll_fn(once).await;
        Ok(())
    }

    /// True now and then and before each sleep, for checks that are too slow for every poll.
    #[inline]
    pub(crate) fn is_checkpoint(&self) -> bool {
        self.polls % POLLS_PER_CHECK == POLLS_PER_CHECK - 1 || self.call.engine.sleep.is_last_poll()
    }

    #[cold]
    fn checkpoint(&mut self, Progress { steps, peer }: Progress) -> Result<()> {
        let Call { engine, name: call } = self.call;
        let now = engine.now();
        let is_new = self.since.is_none();
        let has_stepped = self.since.take_if(|(_, before)| *before != steps).is_some();
        let is_getting_on = is_new || has_stepped && self.steps_are_work;
        match self.need {
            // A wait that is getting on is not idle, even if progress has found nothing.
            _ if is_getting_on && engine.sleep.is_last_poll() => engine.notify(),
            Need::Nothing => {}
            Need::Timer => engine.need_timer(),
            Need::Polling => engine.need_polling(),
        }
        let waited = now.saturating_sub(self.since.get_or_insert((now, steps)).0);
        if engine.config.timeout.is_some_and(|limit| waited >= limit) {
            return Err(engine.fail(Error::timeout(call, engine.call_site(), peer, waited)));
        }
        if !self.warned && engine.config.warn_after.is_some_and(|limit| waited >= limit) {
            self.warned = true;
            let (rank, seconds, peer) = (engine.startup.rank, waited.as_secs_f64(), Awaited(peer));
            let at = At(engine.call_site());
            warn(format_args!("rank {rank}: {call} has waited {seconds:.1} s for {peer}{at}"));
        }
        Ok(())
    }
}
