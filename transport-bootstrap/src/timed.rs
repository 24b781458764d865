//! The warning and the timeout for waits at a world's start and end.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use transport_core::{
    Error, Result, Settings,
    backend::{Bootstrap, Directory, Merge, warn},
};

const CALL: &str = "the start-up or shutdown exchange";

/// A bootstrap whose waits obey `TRANSPORT_WARN_AFTER` and `TRANSPORT_TIMEOUT`.
pub struct TimedBootstrap {
    inner: Arc<dyn Bootstrap>,
    warn_after: Option<Duration>,
    timeout: Option<Duration>,
}

impl TimedBootstrap {
    /// Wraps `inner`. A bad value counts as no limit, so that the ranks can still meet and report
    /// it together.
    pub fn new(inner: Arc<dyn Bootstrap>, settings: &Settings) -> Self {
        let warn_after = settings.warn_after().unwrap_or_default();
        Self { inner, warn_after, timeout: settings.timeout().unwrap_or_default() }
    }

    /// `progress`, for a wait that begins now.
    fn timed(&self, progress: &mut dyn FnMut() -> Result<()>) -> impl FnMut() -> Result<()> {
        let (began, mut warn_after) = (Instant::now(), self.warn_after);
        move || {
            let waited = began.elapsed();
            if warn_after.take_if(|limit| waited >= *limit).is_some() {
                let (rank, seconds) = (self.rank(), waited.as_secs_f64());
                warn(format_args!("rank {rank}: {CALL} has waited {seconds:.1} s for other ranks"));
            }
            if self.timeout.is_some_and(|limit| waited >= limit) {
                return Err(Error::Timeout { call: CALL, peer: None, waited });
            }
            progress()
        }
    }
}

impl Bootstrap for TimedBootstrap {
    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn allgather(
        &self,
        mine: &[u8],
        progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<Vec<u8>>> {
        self.inner.allgather(mine, &mut self.timed(progress))
    }

    fn allreduce(
        &self,
        part: &[u8],
        merge: Merge,
        entry: &[u8],
        progress: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<(Vec<u8>, Directory)>> {
        self.inner.allreduce(part, merge, entry, &mut self.timed(progress))
    }

    fn finalize(&self) -> Result<()> {
        self.inner.finalize()
    }

    fn abort(&self, status: i32) {
        self.inner.abort(status);
    }
}
