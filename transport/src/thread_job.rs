//! Jobs whose ranks are threads of this process.

use std::{
    io::Write,
    panic::{AssertUnwindSafe, Location, catch_unwind},
    sync::{Mutex, OnceLock, mpsc},
    thread,
    time::Duration,
};

use transport_bootstrap::Threads;
use transport_core::{limits::explain_io, record, runtime::panic_text};

use crate::{
    Error, Result, World,
    backend::{Bootstrap, lock},
};

/// What a thread's stack takes by default.
const STACK: usize = 2 << 20;

/// Ends all ranks when one fails, and remembers why.
pub(crate) struct ThreadJob {
    /// Where the user started it, which stands for the site of each rank's `finalize`.
    site: &'static Location<'static>,
    worlds: Mutex<Vec<World>>,
    failure: OnceLock<Error>,
}

impl ThreadJob {
    #[track_caller]
    pub(crate) fn new() -> Self {
        Self { site: Location::caller(), worlds: Mutex::default(), failure: OnceLock::new() }
    }

    /// The life of one rank.
    pub(crate) fn serve<T>(
        &self,
        rank: usize,
        start: impl FnOnce() -> Result<World>,
        program: &impl Fn(&World) -> Result<T>,
    ) -> Option<T> {
        let life = || {
            let world = start()?;
            lock(&self.worlds).push(world.clone());
            self.spread_failure();
            let value = program(&world)?;
            record::finalize_at(world, self.site).map(|()| value)
        };
        let reason = match catch_unwind(AssertUnwindSafe(life)) {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(error)) => format!("failed: {error}"),
            Err(panic) => format!("panicked: {}", panic_text(&*panic)),
        };
        self.failure.get_or_init(|| Error::PeerFailed { rank, reason });
        self.spread_failure();
        None
    }

    fn spread_failure(&self) {
        if let Some(failure) = self.failure.get() {
            lock(&self.worlds).iter().for_each(|world| world.fail(failure.clone()));
        }
    }

    /// Every rank's value, or the first failure.
    pub(crate) fn outcome<T>(self, values: Result<Vec<Option<T>>>) -> Result<Vec<T>> {
        match self.failure.into_inner() {
            Some(failure) => Err(failure),
            None => Ok(values?.into_iter().flatten().collect()),
        }
    }

    /// Runs `rank` on a thread for each of `ranks`. A thread cannot be stopped from outside, so one
    /// that outlasts a failure by `timeout` ends the process.
    pub(crate) fn on_threads<T: Send>(
        &self,
        ranks: usize,
        timeout: Option<Duration>,
        rank: impl Fn(std::sync::Arc<Threads>) -> Option<T> + Sync,
    ) -> Result<Vec<Option<T>>> {
        let (sender, ended) = mpsc::channel();
        let mut values: Vec<_> = (0..ranks).map(|_| None).collect();
        thread::scope(|scope| {
            for place in Threads::job(ranks) {
                let (sender, rank, number) = (sender.clone(), &rank, place.rank());
                let held = place.clone();
                let life = move || {
                    let value = rank(place.clone());
                    place.leave();
                    sender.send((number, value)).is_ok()
                };
                let builder = thread::Builder::new().name(format!("rank {number}"));
                if let Err(error) = builder.spawn_scoped(scope, life) {
                    // Before it leaves, or the others would report that as the first failure.
                    let error = Error::library("starting a rank", explain_io(error, STACK));
                    let failure = self.failure.get_or_init(|| error);
                    held.leave();
                    return Err(failure.clone());
                }
            }
            let mut running: Vec<_> = (0..ranks).collect();
            while !running.is_empty() {
                let failure = self.failure.get();
                match (ended.recv_timeout(timeout.unwrap_or(Duration::MAX)), failure) {
                    (Ok((number, value)), _) => {
                        values[number] = value;
                        running.retain(|&rank| rank != number);
                    }
                    (Err(_), Some(failure)) => {
                        say(format_args!("{failure}; and rank {} is stuck", running[0]));
                        std::process::exit(101);
                    }
                    (Err(_), None) => {}
                }
            }
            Ok(values)
        })
    }
}

/// Prints last words in one write, past the test harness's capture.
pub(crate) fn say(message: impl std::fmt::Display) {
    // With standard error closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(format!("transport: {message}\n").as_bytes());
}
