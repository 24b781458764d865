//! The part of an aggregator that any wait drives.

use std::{
    sync::{
        Mutex, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use transport_core::{
    Result, Team,
    backend::{Work, lock},
    extend::{self, Handler, Sender},
    record,
};

use crate::{
    protocol::{Header, Message, MessageKind, Network, Plan, Router, malformed},
    stream::Server,
};

/// How long senders are held up while this rank drives progress but does not run its closure. After
/// that it may well be waiting for them.
const HOLD_LIMIT: Duration = Duration::from_millis(10);

/// The same while the closure itself, or a progress thread, may be what drives it.
const LONG_HOLD_LIMIT: Duration = Duration::from_millis(250);

pub(crate) struct ChannelHandler {
    /// An error once it is closed, or any rank has given up.
    pub(crate) router: Mutex<Result<Router>>,
    pub(crate) closure_is_running: AtomicBool,
    pub(crate) server: OnceLock<Weak<dyn Server>>,
    has_progress_thread: bool,
    team: Team,
}

impl ChannelHandler {
    pub(crate) fn new(team: &Team, plan: Plan) -> Result<Self> {
        let (settings, mut router) = (team.settings(), Router::new(plan, team.rank()));
        router.set_stall_limit(settings.timeout()?.into_iter().chain(settings.warn_after()?).min());
        Ok(Self {
            router: Mutex::new(Ok(router)),
            closure_is_running: AtomicBool::new(false),
            server: OnceLock::new(),
            has_progress_thread: settings.text("TRANSPORT_PROGRESS") == Some("thread"),
            team: team.clone(),
        })
    }
}

pub(crate) struct ChannelNetwork<'a>(pub(crate) Sender<'a>, pub(crate) &'a Team);

impl Network for ChannelNetwork<'_> {
    fn try_send(&mut self, peer: usize, header: Header, body: &[u8]) -> Result<bool> {
        let sent = self.0.try_send(peer, bytemuck::bytes_of(&header), body)?;
        if sent && header.kind == MessageKind::Data {
            self.0.count_buffer_flush();
            record::note_sent(self.0, peer, body.len());
        }
        Ok(sent)
    }

    fn post(&mut self, peer: usize, header: Header, body: &[u8]) -> Result<()> {
        self.0.post(peer, bytemuck::bytes_of(&header), body)
    }

    fn charge_pushes(&mut self, count: usize) {
        if count > 0 {
            extend::charge(self.1, Work::Push, count);
        }
    }
}

impl Handler for ChannelHandler {
    fn receive(&self, sender: Sender<'_>, rank: usize, message: &[u8]) -> Result<()> {
        let mut state = lock(&self.router);
        let Ok(router) = &mut *state else { return Ok(()) };
        let message = Message::parse(rank, message).ok_or_else(|| malformed("a header"))?;
        router.receive(message, &mut ChannelNetwork(sender, &self.team))
    }

    fn poll(&self, sender: Sender<'_>) -> Result<bool> {
        let (mut state, network) = (lock(&self.router), &mut ChannelNetwork(sender, &self.team));
        let Ok(router) = &mut *state else { return Ok(false) };
        if router.is_tick_due() {
            let is_busy = self.has_progress_thread || self.closure_is_running.load(Relaxed);
            router.tick(
                self.team.now(),
                if is_busy { LONG_HOLD_LIMIT } else { HOLD_LIMIT },
                network,
            )?;
        }
        let busy = router.poll(network)?;
        drop(state);
        let server = self.server.get().and_then(Weak::upgrade);
        Ok(server.map_or(Ok(false), Server::poll)? | busy)
    }
}
