//! Where the user's calls come from, and what they cost. `transport` does not export this.
//!
//! A call that may wait marks its thread with its `Caller`, for warnings and errors to name. With
//! `TRANSPORT_REPORT` or `TRANSPORT_TRACE` it is also counted and timed in that thread's log.
//! Operations are then not inlined, but take the same routes.

mod caller;
mod channel;
mod log;

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

pub(crate) use caller::{At, Caller};
pub use caller::{
    Binding, Entered, enter, enter_at, enter_collective, enter_untimed, finalize_at, leave,
    note_by_owner,
};
pub use channel::{as_opener, note_buffer, note_sent, on_behalf_of, waiting_for_credit};
pub(crate) use log::Kind;
pub use log::{Event, Figures, Route, Row};
use thread_local::ThreadLocal;

use self::log::Log;
use crate::{
    backend::lock,
    engine::Engine,
    error::{Error, Result},
    team::Team,
};

/// All that one rank has recorded.
#[derive(Debug, Default)]
pub struct Recording {
    /// One for each site and thread.
    pub rows: Vec<Row>,
    /// The world's time when it ended.
    pub ended: Duration,
}

/// What becomes of a recording. One of its methods is called, once.
pub trait Reporter: Send {
    /// Collective, while the world is being finalized.
    fn finish(self: Box<Self>, world: &Team, recording: Recording) -> Result<()>;

    /// The world has ended otherwise, so no other rank can be reached.
    fn abandon(self: Box<Self>, recording: Recording);
}

#[derive(Default)]
pub(crate) struct Recorder {
    logs: ThreadLocal<Mutex<Log>>,
    /// How many events a trace may have, and how many it has.
    most_events: AtomicUsize,
    events: AtomicUsize,
    reporter: Mutex<Option<Box<dyn Reporter>>>,
}

/// Forgets what has been recorded so far, and keeps up to `most_events` from now on.
pub fn start(world: &Team, most_events: usize, reporter: Box<dyn Reporter>) {
    if let Some(recorder) = &world.engine().recorder {
        drop(world.engine().take_recording(recorder));
        recorder.most_events.store(most_events, Relaxed);
        *lock(&recorder.reporter) = Some(reporter);
    }
}

impl Recorder {
    fn with_log<R>(&self, work: impl FnOnce(&mut Log) -> R) -> R {
        work(&mut lock(self.logs.get_or_default()))
    }

    fn is_tracing(&self) -> bool {
        self.most_events.load(Relaxed) > 0
    }

    /// Whether a row that has `kept` events may have another. One busy site must not take all.
    fn admits_event(&self, kept: usize) -> bool {
        let most = self.most_events.load(Relaxed);
        kept < most.div_ceil(4) && self.events.fetch_add(1, Relaxed) < most
    }
}

impl Engine {
    fn take_recording(&self, recorder: &Recorder) -> Recording {
        let logs = recorder.logs.iter().map(|log| std::mem::take(&mut *lock(log)));
        let ended = self.now();
        let rows = logs.enumerate().flat_map(|(thread, log)| log.into_rows(self, thread));
        Recording { rows: rows.collect(), ended }
    }

    fn take_report(&self) -> Option<(Box<dyn Reporter>, Recording)> {
        let recorder = self.recorder.as_ref()?;
        let reporter = lock(&recorder.reporter).take()?;
        Some((reporter, self.take_recording(recorder)))
    }

    /// Gives this rank's own part of the report, unless it has only followed another's failure.
    pub(crate) fn abandon_report(&self) {
        let is_effect = matches!(self.alive(), Err(Error::PeerFailed { rank, .. })
            if ![0, rank].contains(&self.startup.rank));
        if let Some((reporter, recording)) = self.take_report().filter(|_| !is_effect) {
            reporter.abandon(recording);
        }
    }
}

/// Collective.
pub(crate) fn finish_report(world: &Team) -> Result<()> {
    let report = world.engine().take_report();
    report.map_or(Ok(()), |(reporter, recording)| reporter.finish(world, recording))
}
