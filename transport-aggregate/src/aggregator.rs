//! A router on a channel of a team: the locking, the waiting and the giving up.
//!
//! The router's lock is taken inside progress, so nothing drives progress while holding it.

use std::{
    fmt::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use transport_core::{
    Error, Result, Team,
    backend::{lock, warn},
    extend::{self, Channel},
    phase::Opening,
    record,
    runtime::{self, Progress},
};

use crate::{
    Choice,
    handler::{ChannelHandler, ChannelNetwork},
    protocol::{Header, MessageKind, Plan, Router, Sink},
};

/// Runs the user's closure on what has arrived.
pub(crate) trait Drain: Sync {
    /// `ending` says that no pusher is left.
    fn drain(&self, ending: bool) -> Result<()>;
}

pub(crate) struct Aggregator {
    channel: Channel,
    pub(crate) handler: Arc<ChannelHandler>,
    pub(crate) plan: Plan,
    /// How many of the user's pushers have not been dropped.
    pub(crate) pushers: AtomicUsize,
}

type Opened = (Arc<Aggregator>, Choice);

impl Aggregator {
    /// The terms of its channel, and what makes an aggregator of that channel. Opening fails on all
    /// members unless they agree on `call`, `detail` and the choice. Nothing is delivered until the
    /// router has a sink.
    pub(crate) fn prepare(
        team: &Team,
        call: &'static str,
        detail: fmt::Arguments<'_>,
        chosen: Result<(Choice, Plan)>,
    ) -> (Opening, impl FnOnce(Result<Channel>) -> Result<Opened> + Send + use<>) {
        // One allocation, since this is a good part of what an empty phase costs.
        let mut terms = String::with_capacity(128);
        let written = match &chosen {
            Ok((Choice { mode, strategy, buffer, hops, .. }, Plan { window, bytes, .. })) => {
                write!(
                    terms,
                    "{detail} ({mode}, {strategy}, {hops} hop(s), {window} x {buffer} items in {bytes} bytes)"
                )
            }
            Err(error) => write!(terms, "{detail} ({error})"),
        };
        let chosen = written.map_err(Error::other).and(chosen);
        let parts = chosen.and_then(|(choice, plan)| {
            Ok((Arc::new(ChannelHandler::new(team, plan.clone())?), choice, plan))
        });
        let handler =
            parts.as_ref().map(|(handler, ..)| handler.clone() as _).map_err(Clone::clone);
        let complete = move |channel: Result<Channel>| {
            let ((handler, choice, plan), channel) = (parts?, channel?);
            tracing::debug!(call, %choice, "aggregating");
            Ok((Arc::new(Self { channel, handler, plan, pushers: AtomicUsize::new(0) }), choice))
        };
        (Opening { call, detail: terms, handler }, complete)
    }

    #[inline]
    pub(crate) fn team(&self) -> &Team {
        self.channel.team()
    }

    /// Looks at the router, or makes a change that sets nothing in motion.
    pub(crate) fn with<R>(&self, access: impl FnOnce(&mut Router) -> R) -> Result<R> {
        self.with_any_round(|router| unless_failed(router, access))?
    }

    /// [`with`](Self::with), even if a closure has failed the program's round.
    pub(crate) fn with_any_round<R>(&self, access: impl FnOnce(&mut Router) -> R) -> Result<R> {
        let mut state = lock(&self.handler.router);
        let router = state.as_mut().map_err(|failure| failure.clone())?;
        match router.failure().cloned() {
            None => Ok(access(router)),
            // The member that gave up has told all the others.
            Some(error @ Error::Remote { .. }) => {
                *state = Err(error.clone());
                Err(error)
            }
            Some(error) => {
                drop(state);
                Err(self.abandon(error))
            }
        }
    }

    /// Changes the router, and moves whatever can move then.
    pub(crate) fn drive<R>(&self, change: impl FnOnce(&mut Router) -> R) -> Result<R> {
        self.drive_any_round(|router| unless_failed(router, change))?
    }

    /// [`drive`](Self::drive), even if a closure has failed the program's round.
    pub(crate) fn drive_any_round<R>(&self, change: impl FnOnce(&mut Router) -> R) -> Result<R> {
        let network = &mut ChannelNetwork(self.channel.sender(), self.team());
        let _opener = record::on_behalf_of(network.0);
        let (changed, advanced) = self.with_any_round(|router| {
            let changed = change(router);
            (
                changed,
                router
                    .advance(network)
                    .and_then(|_| router.keep_alive(|| self.team().now(), network)),
            )
        })?;
        advanced.map(|()| changed).map_err(|error| self.abandon(error))
    }

    pub(crate) fn set_closure_running(&self, is_running: bool) {
        self.handler.closure_is_running.store(is_running, Relaxed);
    }

    /// What tells a wait whether the aggregation is getting on.
    pub(crate) fn progress(&self) -> impl FnMut() -> Progress + Send + use<> {
        let handler = self.handler.clone();
        move || lock(&handler.router).as_ref().map_or(Progress::new(0, None), Router::progress)
    }

    /// Starts delivering to `sink`. Any error is kept for the next call to report, so that opening
    /// succeeds on all members or on none.
    pub(crate) fn install(&self, sink: Box<dyn Sink>, direct: bool) {
        let _ = self.drive_any_round(|router| (router.sink, router.direct) = (Some(sink), direct));
    }

    /// Blocks until `ready`.
    #[track_caller]
    pub(crate) fn wait(
        &self,
        call: &'static str,
        drain: Option<(&dyn Drain, bool)>,
        ready: impl Fn(&Router) -> bool,
    ) -> Result<()> {
        let is_ready = || {
            drain.map_or(Ok(()), |(drain, ending)| drain.drain(ending))?;
            self.with(|router| ready(router))
        };
        runtime::wait(self.team(), call, is_ready, self.progress())
    }

    /// Blocks until pushers may start on another buffer.
    #[track_caller]
    pub(crate) fn wait_for_room(
        &self,
        call: &'static str,
        drain: Option<(&dyn Drain, bool)>,
    ) -> Result<()> {
        let end = record::waiting_for_credit(self.channel.sender());
        let waited = self.wait(call, drain, Router::allows_pushing);
        end();
        waited
    }

    /// [`wait_for_room`](Self::wait_for_room), without blocking.
    pub(crate) async fn wait_for_room_async(
        &self,
        drain: Option<(&dyn Drain, bool)>,
    ) -> Result<()> {
        let end = record::waiting_for_credit(self.channel.sender());
        let waited = self.wait_async("push", drain, Router::allows_pushing).await;
        end();
        waited
    }

    /// Records a buffer that a pusher hands over with so many `items` and `bytes`.
    pub(crate) fn note_buffer(&self, items: usize, bytes: usize) {
        let Plan { items: most_items, bytes: most_bytes, .. } = self.plan;
        let fill = || (items as f64 / most_items as f64).max(bytes as f64 / most_bytes as f64);
        record::note_buffer(self.channel.sender(), fill);
    }

    /// [`wait`](Self::wait), without blocking.
    pub(crate) async fn wait_async(
        &self,
        call: &'static str,
        drain: Option<(&dyn Drain, bool)>,
        ready: impl Fn(&Router) -> bool + Clone + Send + 'static,
    ) -> Result<()> {
        loop {
            extend::progress(self.team())?;
            drain.map_or(Ok(()), |(drain, ending)| drain.drain(ending))?;
            if self.with(|router| ready(router))? {
                return Ok(());
            }
            let (handler, ready) = (self.handler.clone(), ready.clone());
            let may_be_ready = move || {
                let needs_caller =
                    |router: &Router| router.sink.as_ref().is_some_and(|s| s.needs_caller());
                Ok(lock(&handler.router).as_ref().map_or(true, |router| {
                    ready(router)
                        || needs_caller(router)
                        || router.failure().or(router.round_error()).is_some()
                }))
            };
            // A future does not know who awaits it, so its warnings name where the channel was opened.
            let waiting = record::as_opener(self.channel.sender(), || {
                runtime::wait_async(self.team(), call, may_be_ready, self.progress())
            });
            waiting.await?;
        }
    }

    /// Says that this rank has pushed all of a round, and returns the round's number.
    pub(crate) fn end_round(&self, vote: i64) -> Result<u64> {
        if self.pushers.load(Relaxed) > 0 {
            let reason = "a pusher was leaked instead of dropped, and its items with it";
            return Err(self.abandon(Error::Invalid(reason.into())));
        }
        self.drive_any_round(|router| router.end_round(vote))
    }

    /// Closes this rank's end between two rounds.
    pub(crate) fn leave(&self) -> Result<()> {
        let sender = self.channel.sender();
        let (mut neighbours, header) = self.with_any_round(|router| {
            (router.neighbours(), router.departure_header(MessageKind::Left))
        })?;
        neighbours.try_for_each(|peer| sender.post(peer, bytemuck::bytes_of(&header), &[]))
    }

    /// Frees the buffers, and lets go of the region.
    pub(crate) fn close(&self) {
        *lock(&self.handler.router) =
            Err(Error::Closed("the aggregation has been finished".into()));
    }

    /// Makes every member's calls in the program's round fail, unless they do already. Returns the
    /// first cause.
    pub(crate) fn fail_round(&self, error: Error) -> Error {
        let sender = self.channel.sender();
        let network = &mut ChannelNetwork(sender, self.team());
        match self.with(|router| router.fail_round(error.clone(), sender.max_message(), network)) {
            Ok(Ok(())) => error,
            Ok(Err(_)) => self.abandon(error),
            Err(earlier) => earlier,
        }
    }

    /// Makes every member's calls fail, unless they do already. Returns the first cause.
    pub(crate) fn abandon(&self, error: Error) -> Error {
        let mut router = lock(&self.handler.router);
        let header = match &*router {
            Ok(router) => router.departure_header(MessageKind::Abandon),
            Err(earlier) => return earlier.clone(),
        };
        *router = Err(error.clone());
        drop(router);
        let (sender, team, text) = (self.channel.sender(), self.team(), error.to_string());
        let text = &text.as_bytes()[..text.len().min(sender.max_message() - Header::SIZE)];
        let mut peers = (0..team.size()).filter(|&peer| peer != team.rank());
        let told = peers.try_for_each(|peer| sender.post(peer, bytemuck::bytes_of(&header), text));
        if told.is_err() || error.is_fatal() {
            team.fail(error.clone());
        }
        error
    }

    /// Reports that `what` was dropped unfinished, unless a call has failed before. Without a
    /// region that stays closed, only failing the world keeps the loss from going unnoticed.
    pub(crate) fn report_drop(&self, what: &str, region_stays_closed: bool) {
        if self.with(|_| ()).is_err() {
            return;
        }
        let reason = format!("{what} was dropped without `finish`, so items may have been lost");
        let error = self.abandon(Error::Closed(reason));
        if !region_stays_closed {
            self.team().fail(error);
        } else if !std::thread::panicking() {
            warn(format_args!("rank {}: {error}", self.team().rank()));
        }
    }
}

fn unless_failed<R>(router: &mut Router, access: impl FnOnce(&mut Router) -> R) -> Result<R> {
    router.round_error().cloned().map_or_else(|| Ok(access(router)), Err)
}

/// Blocks on a future that awaits nothing but requests of `team`'s world.
pub(crate) fn block_on<T>(
    team: &Team,
    call: &'static str,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
    use std::task::{Context, Poll, Waker};
    let (mut future, mut output) = (std::pin::pin!(future), None);
    let ready = || {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            output = Some(result?);
        }
        Ok(output.is_some())
    };
    // The requests time out by themselves, and know whom they wait for.
    let mut steps = 0..;
    runtime::wait(team, call, ready, || Progress::new(steps.next().unwrap_or(0), None))?;
    output.ok_or_else(|| Error::Protocol(format!("{call} ended without a result")))
}
