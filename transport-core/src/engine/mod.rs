//! One rank's state, and the progress loop that serves all of its teams.
//!
//! Every waiting operation is an `async fn` that polls for its condition and never registers a
//! waker. A blocking call polls one on its own stack ([`wait`]); any other hands it to the engine
//! ([`tasks`]), which wakes the user's future when it ends. Whoever polls and finds nothing to do
//! comes to [`sleep`].

mod blocking;
mod channels;
mod config;
mod failures;
mod forbid;
mod futures;
mod links;
mod mailbox;
mod matching;
mod poller;
mod replies;
mod serve;
mod sleep;
mod sleepers;
mod tasks;
#[cfg(test)]
mod tests;
mod thread;
mod wait;

use std::{
    collections::BTreeMap,
    os::fd::AsFd,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

pub(crate) use blocking::BlockingGuard;
pub(crate) use channels::Endpoint;
pub use channels::{Handler, Sender};
pub(crate) use config::{Config, Driver};
pub use config::{SETTINGS, check_settings, sleeps};
pub use forbid::{WaitsForbidden, check_may_wait, forbid_waits, may_wait};
pub(crate) use mailbox::Stream;
pub(crate) use matching::{Arrival, Envelope};
pub(crate) use tasks::Task;
pub use wait::Progress;
pub(crate) use wait::{Call, Wait};

use crate::{
    backend::{Capabilities, Group, Scope, Startup, Transport, lock, say},
    counters::Tally,
    error::{Error, Result},
    memory::Regions,
    record::{Binding, Recorder},
    runtime::{Finalizer, panic_text},
    transfer::Contexts,
    wire::{Header, Kind},
};

/// A team's own collectives, which the engine must be able to drop before the backend ends.
pub(crate) type GroupSlot = Mutex<Option<(Box<dyn Group>, Busy)>>;

/// Whether a collective is under way in a group.
pub(crate) type Busy = bool;

pub(crate) struct Engine {
    // Windows are declared first so that they are dropped before their backend.
    pub(crate) memories: Regions,
    pub(crate) contexts: Contexts,
    pub(crate) backend: Box<dyn Transport>,
    pub(crate) startup: Startup,
    pub(crate) config: Config,
    capabilities: [Capabilities; 4],
    pub(crate) limits: Limits,
    /// Whether another rank's memory may be mapped here.
    pub(crate) maps_neighbours: bool,
    failure: OnceLock<Error>,
    pub(crate) large_teams: failures::LargeTeams,
    /// Held by the one thread that is receiving.
    receiver: Mutex<Receiver>,
    links: links::Links,
    pub(crate) mailbox: Mutex<mailbox::Mailbox>,
    pub(crate) replies: Mutex<replies::Replies>,
    pub(crate) channels: channels::Channels,
    pub(crate) groups: Mutex<Vec<Weak<GroupSlot>>>,
    /// By the id of their team.
    pub(crate) finalizers: Mutex<BTreeMap<u64, Finalizer>>,
    blocking: Mutex<blocking::BlockingLock>,
    pub(crate) tasks: tasks::Tasks,
    pub(crate) idle: wait::Idle,
    sleep: sleep::SleepState,
    wakers: futures::Wakers,
    pub(crate) tally: Option<Tally>,
    pub(crate) recorder: Option<Recorder>,
    /// Whether there is either. Operations are then not inlined.
    pub(crate) is_observed: bool,
    pub(crate) binding: OnceLock<&'static dyn Binding>,
    thread: OnceLock<std::thread::Thread>,
    numbers: AtomicU64,
    teams: AtomicU64,
    started: Instant,
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.abandon_report();
    }
}

/// The sizes that operations are split at: the tightest of any scope.
pub(crate) struct Limits {
    /// What one message can carry after its header, a multiple of 8.
    pub(crate) payload: usize,
    pub(crate) transfer: usize,
    pub(crate) atomic_count: usize,
}

struct Receiver {
    sequencer: links::Sequencer,
    server: serve::Server,
}

impl Engine {
    pub(crate) fn new(backend: Box<dyn Transport>, startup: Startup) -> Result<Self> {
        let config = Config::read(&startup.settings)?;
        let capabilities: [_; 4] = std::array::from_fn(|i| {
            config.apply(backend.capabilities(Scope::new(i & 1 != 0, i & 2 != 0)))
        });
        let least = |limit: fn(&Capabilities) -> usize| {
            capabilities.iter().map(limit).fold(usize::MAX, usize::min)
        };
        let max_message = least(|c| c.max_message);
        if max_message < 1024 {
            let reason = format!("a backend must carry 1024-byte messages, not {max_message}");
            return Err(Error::Invalid(reason));
        }
        let ranks = startup.size();
        Ok(Self {
            memories: Regions::default(),
            contexts: Contexts::default(),
            limits: Limits {
                payload: (max_message.min(1 << 30) - Header::SIZE) / 8 * 8,
                transfer: least(|c| c.max_transfer),
                atomic_count: least(|c| c.max_atomic_count),
            },
            maps_neighbours: capabilities.iter().any(|scope| scope.mapped)
                && (0..ranks).any(|peer| peer != startup.rank && startup.is_local(peer)),
            failure: OnceLock::new(),
            large_teams: failures::LargeTeams::default(),
            receiver: Mutex::new(Receiver {
                sequencer: links::Sequencer::new(ranks),
                server: serve::Server::default(),
            }),
            links: links::Links::default(),
            mailbox: Mutex::default(),
            replies: Mutex::default(),
            channels: channels::Channels::default(),
            groups: Mutex::default(),
            finalizers: Mutex::default(),
            blocking: Mutex::default(),
            tasks: tasks::Tasks::default(),
            idle: wait::Idle::new(&startup, capabilities[0].modelled),
            sleep: sleep::SleepState::new(ranks),
            wakers: futures::Wakers::default(),
            tally: config.counters.then(Tally::default),
            recorder: (config.reports || config.traces).then(Recorder::default),
            is_observed: config.counters || config.reports || config.traces,
            binding: OnceLock::new(),
            thread: OnceLock::new(),
            numbers: AtomicU64::new(1),
            teams: AtomicU64::new(1),
            started: Instant::now(),
            backend,
            startup,
            config,
            capabilities,
        })
    }

    pub(crate) fn capabilities(&self, scope: Scope) -> &Capabilities {
        &self.capabilities[usize::from(scope.same_node) + 2 * usize::from(scope.attached)]
    }

    pub(crate) fn now(&self) -> Duration {
        self.backend.now().unwrap_or_else(|| self.started.elapsed())
    }

    /// A number that this rank has never used, and that is not zero.
    pub(crate) fn unique_number(&self) -> u64 {
        self.numbers.fetch_add(1, Relaxed)
    }

    /// A team id that no rank has used. The world's is 0.
    pub(crate) fn unique_team(&self) -> u64 {
        let number = self.teams.fetch_add(1, Relaxed);
        number * self.startup.size() as u64 + self.startup.rank as u64
    }

    #[inline]
    pub(crate) fn count(&self, counter: impl FnOnce(&Tally) -> &AtomicU64, amount: usize) {
        if let Some(tally) = &self.tally {
            counter(tally).fetch_add(amount as u64, Relaxed);
        }
    }

    /// Receives, retries, and advances at most `tasks` operations. Says whether anything happened.
    pub(crate) fn progress(&self, tasks: usize) -> bool {
        let mut busy = false;
        if let Ok(mut receiver) = self.receiver.try_lock()
            && self.failure.get().is_none()
        {
            match self.shield("a message handler", || self.receive(&mut receiver)) {
                Some(Ok(received)) => busy = received,
                Some(Err(error)) => drop(self.fail(error)),
                None => {}
            }
        } else {
            // The thread that is receiving may have passed what this one was to find.
            self.need_timer();
        }
        busy |= self.poll_tasks(tasks);
        if busy {
            self.notify();
        }
        busy
    }

    /// Returns once no thread is receiving. After a failure, none starts to.
    pub(crate) fn wait_for_receiver(&self) {
        drop(lock(&self.receiver));
    }

    fn receive(&self, receiver: &mut Receiver) -> Result<bool> {
        let Receiver { sequencer, server } = receiver;
        let mut notice = None;
        let mut handle = |header: &Header, payload: &[u8]| match header.kind {
            Kind::Mail => self.receive_mail(header, payload),
            Kind::Channel => self.channels.receive(self, header, payload),
            Kind::Request => server.serve(self, header, payload),
            Kind::Reply | Kind::Refusal => lock(&self.replies).receive(header, payload),
            Kind::Failure => Err(notice.insert(failures::Notice::read(header, payload)).error()),
        };
        let mut deliver = |message: &[u8]| {
            if self.failure.get().is_none()
                && let Err(error) = sequencer.accept(message, &mut handle)
            {
                self.fail(error);
            }
        };
        let arrived =
            self.backend.progress(&mut deliver).map(|it| it | self.loop_back(&mut deliver));
        if let Some(notice) = notice {
            self.forward(&notice);
        }
        Ok(arrived? | self.retry_backlogs()? | self.channels.poll(self)?)
    }

    /// Runs foreign code. Its panic must not unwind through a call whose buffers a library holds,
    /// so it fails the world instead.
    pub(crate) fn shield<T>(&self, what: &str, work: impl FnOnce() -> T) -> Option<T> {
        let report = |panic: Box<dyn std::any::Any + Send>| {
            self.fail(Error::Protocol(format!("{what} panicked: {}", panic_text(&*panic))));
        };
        catch_unwind(AssertUnwindSafe(work)).map_err(report).ok()
    }

    #[inline(always)]
    pub(crate) fn alive(&self) -> Result<()> {
        #[cold]
        fn copy(failure: &Error) -> Error {
            failure.clone()
        }
        self.failure.get().map_or(Ok(()), |failure| Err(copy(failure)))
    }

    /// Makes every later call fail. Returns the first failure, which is the one that counts.
    #[cold]
    pub(crate) fn fail(&self, error: Error) -> Error {
        let failure = self.failure.get_or_init(|| {
            if !matches!(error, Error::Closed(_)) {
                tracing::error!(rank = self.startup.rank, %error, "the world has failed");
            }
            error
        });
        self.memories.all().iter().for_each(|memory| memory.close());
        self.wake_thread();
        failure.clone()
    }

    /// Passes on a backend's result, and fails the world if it is fatal.
    #[inline]
    pub(crate) fn fail_if_fatal<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| if error.is_fatal() { self.fail(error) } else { error })
    }

    pub(crate) fn abort(&self, status: i32) -> ! {
        self.abandon_report();
        // MPICH's launcher drops the output that it has not read yet, and with it the reason.
        crate::sys::await_reader(std::io::stderr().as_fd(), Duration::from_millis(500));
        // The launcher first, or it would blame a rank that the library kills.
        self.startup.bootstrap.abort(status);
        self.backend.abort(status);
        std::process::exit(status)
    }

    /// For a blocking call whose buffer is the caller's, and which a library has not given back.
    pub(crate) fn abort_stranded(&self, error: &Error) -> ! {
        self.abort_because(format_args!("{error}; aborting, as the library still has a buffer"))
    }

    fn abort_because(&self, reason: impl std::fmt::Display) -> ! {
        say(format_args!("rank {}: {reason}", self.startup.rank));
        self.abort(1)
    }
}
