//! A phase of updates or assignments.

use std::fmt;

use transport_core::{Element, Request, Result, record};

use super::open::Opened;
use crate::{Choice, Fetcher, Kind, Pusher, Strategy, protocol::Router};

/// Atomic updates or assignments that all members push, until they [`finish`](Self::finish).
///
/// Any wait of this rank applies what arrives. Dropping the phase unfinished makes the other
/// members' calls on it fail. If the phase has closed the region, that stays closed; if not, this
/// rank's world fails.
#[must_use = "updates are only complete once the phase has been finished"]
pub struct Phase<'a, T>(Opened<'a, T, T>);

impl<'a, T: Element> Phase<'a, T> {
    pub(super) fn new(mut opened: Opened<'a, T, T>) -> Self {
        opened.direct_op.take_if(|_| opened.session.choice.strategy != Strategy::Direct);
        Self(opened)
    }

    /// A way in for one thread.
    pub fn pusher(&self) -> Pusher<'_, T> {
        let Opened { session, direct_op, .. } = &self.0;
        Pusher::new(&session.aggregator, &session.bounds, None, direct_op.as_deref())
    }

    /// A way in for one thread that wants to know what each cell held before its update.
    pub fn fetcher(&self) -> Fetcher<'_, T> {
        self.fetcher_into(Vec::new())
    }

    /// A [`fetcher`](Self::fetcher) whose first results overwrite `storage`.
    pub fn fetcher_into(&self, storage: Vec<T>) -> Fetcher<'_, T> {
        let Opened { session, answers, .. } = &self.0;
        let mut fetcher = Fetcher::new(&session.aggregator, &session.bounds, answers, storage);
        let is_put = matches!(
            session.choice,
            Choice { kind: Kind::Assignments, strategy: Strategy::Direct, .. }
        );
        fetcher.refusal =
            is_put.then_some("a direct assignment cannot fetch: buffer it, or aggregate a swap");
        fetcher
    }

    /// Waits until everything that any member has pushed so far has been applied, and keeps the
    /// phase open. Collective, but apart from the order of the team's other collectives.
    ///
    /// With [`Options::notice_changes`](crate::Options::notice_changes), it returns this rank's
    /// cells that an update of the round has changed, each once and in ascending order.
    #[track_caller]
    pub fn end_round(&mut self) -> Result<Vec<usize>> {
        let _call = record::enter_collective(self.0.session.aggregator.team(), "end_round");
        let aggregator = &self.0.session.aggregator;
        let round = aggregator.end_round(0)?;
        aggregator.wait("end_round", None, |router| router.has_ended(round))?;
        aggregator.with(take_changed)
    }

    /// [`end_round`](Self::end_round), without blocking. If the future is dropped the round still
    /// ends, and its changes are returned before those of the next.
    pub fn end_round_async(&mut self) -> impl Future<Output = Result<Vec<usize>>> + Send {
        let aggregator = &self.0.session.aggregator;
        let round = aggregator.end_round(0);
        async move {
            let round = round?;
            aggregator.wait_async("end_round", None, move |router| router.has_ended(round)).await?;
            aggregator.with(take_changed)
        }
    }

    /// This rank's own cells at `indices`. Updates that faster members have pushed in the next
    /// round may show already, unless a collective holds those members back.
    pub fn read(&self, indices: &[usize]) -> Result<Vec<T>> {
        let aggregator = &self.0.session.aggregator;
        aggregator.with(Router::settle)??;
        self.0.local.read(indices, aggregator.team().rank(), self.0.len)
    }

    /// Waits until everything that any member has pushed has been applied, and ends the phase.
    /// Collective.
    #[track_caller]
    pub fn finish(self) -> Result<()> {
        let _call = record::enter_collective(self.0.session.aggregator.team(), "finish");
        self.finish_async().wait()
    }

    /// [`finish`](Self::finish), without blocking. A closed region reopens when the request ends.
    #[track_caller]
    pub fn finish_async(mut self) -> Request<()> {
        let _call = record::enter_collective(self.0.session.aggregator.team(), "finish_async");
        self.0.session.finish()
    }

    /// The strategy and sizes in use, and why.
    pub fn choice(&self) -> &Choice {
        &self.0.session.choice
    }

    /// The most bytes that this rank's message buffers have taken so far.
    pub fn peak_memory(&self) -> usize {
        self.0.session.peak_memory()
    }
}

fn take_changed(router: &mut Router) -> Vec<usize> {
    std::mem::take(&mut router.changed)
}

impl<T> fmt::Debug for Phase<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Phase").field(&self.0.session.choice).finish()
    }
}
