//! One collective under way: its place in the order, its messages, and its use of the backend's own.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Levels, Signature, TeamState};
use crate::{
    backend::{Collective, Step, Support, lock},
    engine::{Call, GroupSlot, Progress, Stream, Wait},
    error::{Error, Result},
    record::At,
    wire::ObjectId,
};

/// A place in a team's order of collectives.
#[must_use]
pub(crate) struct Sequence(pub(super) u64);

impl Sequence {
    /// Starts at once if no earlier collective is running and checking is off.
    #[inline(always)]
    pub(crate) fn try_start<'a>(
        self,
        team: &'a TeamState,
        name: &'static str,
    ) -> Result<CollectiveGuard<'a>, Self> {
        let engine = &team.engine;
        let is_next = team.ended.load(Acquire) == self.0;
        match is_next && !engine.config.check && engine.alive().is_ok() && crate::engine::may_wait()
        {
            true => Ok(CollectiveGuard { team, call: engine.call(name), sequence: self.0 }),
            false => Err(self),
        }
    }

    /// Waits for the team's earlier collectives.
    #[inline]
    pub(crate) async fn start<'a>(
        self,
        team: &'a TeamState,
        name: &'static str,
    ) -> Result<CollectiveGuard<'a>> {
        let call = team.engine.call(name);
        team.engine.alive()?;
        call.until_own_work_ends(|| team.ended.load(Acquire) == self.0).await?;
        Ok(CollectiveGuard { team, call, sequence: self.0 })
    }

    #[inline]
    pub(crate) async fn begin(
        self,
        team: &TeamState,
        signature: Signature,
    ) -> Result<CollectiveOp<'_>> {
        Ok(self.start(team, signature.name).await?.begin(signature))
    }
}

/// The right to run a collective, which passes on when this is dropped.
pub(crate) struct CollectiveGuard<'a> {
    pub(crate) team: &'a TeamState,
    pub(crate) call: Call<'a>,
    sequence: u64,
}

impl<'a> CollectiveGuard<'a> {
    /// Runs `call` in the backend, if the others are there already or within moments. It spares
    /// them the setting up of a [`CollectiveOp`]. Only for a blocking call.
    ///
    /// # Safety
    /// After `Ok(false)` the backend may have the buffers, so the caller must go on to make the
    /// same call through a `CollectiveOp`, and poll that to its end.
    #[inline(always)]
    pub(crate) unsafe fn run_at_once(
        &self,
        call: &mut Collective<'_>,
        fingerprint: u64,
    ) -> Result<bool> {
        let Self { team, call: Call { engine, .. }, .. } = *self;
        if tracing::enabled!(tracing::Level::DEBUG) {
            return Ok(false);
        }
        let mut slot = lock(&team.group);
        let Some((group, busy)) = &mut *slot else { return Ok(false) };
        if group.supports(call) != Support::Yes {
            return Ok(false);
        }
        *busy = true;
        for _ in 0..engine.idle.spins / 8 {
            // SAFETY: the buffers stay borrowed until the call is done or abandoned, here or by
            // the caller's promise.
            match unsafe { group.poll(call, fingerprint) } {
                Ok(Step::Done) => {
                    *busy = false;
                    self.count();
                    return Ok(true);
                }
                Ok(Step::Waiting(_)) => {}
                Err(error) => {
                    let free = group.abandon() || matches!(call, Collective::Barrier);
                    drop(slot);
                    return Err(self.fail(error, free));
                }
            }
        }
        Ok(false)
    }

    /// Returns only if the call's buffers are `free`.
    #[cold]
    fn fail(&self, error: Error, free: bool) -> Error {
        let error = self.call.engine.fail_with(self.team.members(), error);
        if free { error } else { self.call.engine.block_on(self.call.strand(error)) }
    }

    /// Counts a collective, and returns its number.
    #[inline(always)]
    fn count(&self) -> u64 {
        let number = self.team.count.load(Relaxed);
        self.team.count.store(number + 1, Relaxed);
        self.team.engine.count(|tally| &tally.collectives, 1);
        number
    }

    #[inline(always)]
    pub(crate) fn begin(self, signature: Signature) -> CollectiveOp<'a> {
        let Self { team, call, .. } = self;
        let number = self.count();
        let span = tracing::debug_span!("collective", team = team.id, number, call = %signature);
        let fingerprint = signature.fingerprint();
        let (agreed, recipients) = (false, Vec::new());
        CollectiveOp {
            team,
            call,
            number,
            signature,
            fingerprint,
            agreed,
            recipients,
            _span: span,
            _guard: self,
        }
    }
}

impl Drop for CollectiveGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() {
            let reason = format!("a panic interrupted {}", self.call.name);
            self.team.engine.fail_with(self.team.members(), Error::Protocol(reason));
        }
        self.team.ended.store(self.sequence + 1, Release);
    }
}

/// A collective call that is running.
pub(crate) struct CollectiveOp<'a> {
    pub(crate) team: &'a TeamState,
    pub(crate) call: Call<'a>,
    pub(super) number: u64,
    pub(super) signature: Signature,
    fingerprint: u64,
    pub(super) agreed: bool,
    /// Those sent to since the last [`drain_sends`](Self::drain_sends).
    recipients: Vec<usize>,
    _span: tracing::Span,
    _guard: CollectiveGuard<'a>,
}

impl CollectiveOp<'_> {
    /// A name for what this collective makes, the same on all members.
    pub(crate) fn address(&self) -> ObjectId {
        ObjectId { team: self.team.id, object: self.number }
    }

    fn tag(&self, stream: Stream) -> u64 {
        match stream {
            Stream::Agreement => self.number,
            _ => self.fingerprint.wrapping_add(self.number),
        }
    }

    pub(super) async fn send(&mut self, peer: usize, bytes: &[u8]) -> Result<()> {
        self.send_on(Stream::Collective, peer, bytes).await
    }

    pub(super) async fn send_on(
        &mut self,
        stream: Stream,
        peer: usize,
        bytes: &[u8],
    ) -> Result<()> {
        let engine = self.call.engine;
        self.recipients.push(peer);
        for (header, piece) in engine.pieces(stream.of(self.team.id), self.tag(stream), bytes) {
            self.call.until_sent(peer, || engine.try_send(peer, header, [piece, &[]])).await?;
        }
        Ok(())
    }

    pub(super) async fn receive(&self, peer: usize) -> Result<Vec<u8>> {
        self.receive_on(Stream::Collective, peer).await
    }

    pub(super) async fn receive_exactly(&self, peer: usize, len: usize) -> Result<Vec<u8>> {
        let bytes = self.receive(peer).await?;
        if bytes.len() == len { Ok(bytes) } else { Err(self.out_of_step(peer)) }
    }

    pub(super) async fn receive_into(&self, peer: usize, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.receive_exactly(peer, into.len()).await?);
        Ok(())
    }

    pub(super) async fn receive_on(&self, stream: Stream, peer: usize) -> Result<Vec<u8>> {
        let (address, tag) = (stream.of(self.team.id), self.tag(stream));
        let (mailbox, mut wait) = (&self.call.engine.mailbox, self.call.wait_for_message());
        let progress =
            || Progress::new(lock(mailbox).arriving(address, tag, Some(peer)), Some(peer));
        loop {
            let message = lock(mailbox).take(address, peer);
            match message {
                Some(message) if message.tag == tag => return Ok(message.bytes),
                Some(_) => return Err(self.out_of_step(peer)),
                None => self.pause(&mut wait, progress).await?,
            }
        }
    }

    /// Waits until no message needs this rank's progress, since the caller may now block elsewhere.
    pub(crate) async fn drain_sends(&mut self) -> Result<()> {
        while let Some(peer) = self.recipients.pop() {
            self.call.until_sent(peer, || Ok(!self.call.engine.is_sending(peer))).await?;
        }
        Ok(())
    }

    async fn pause(&self, wait: &mut Wait<'_>, progress: impl FnOnce() -> Progress) -> Result<()> {
        if wait.is_checkpoint() && !self.agreed {
            self.look_for_other_call()?;
        }
        wait.pause_with(progress).await
    }

    #[cold]
    pub(super) fn out_of_step(&self, peer: usize) -> Error {
        let me = self.call.engine.startup.rank;
        self.give_up(format!(
            "ranks disagree: rank {me} called {}, but rank {peer} made another call \
             (TRANSPORT_CHECK=1 shows both){}",
            self.signature,
            At(self.call.engine.call_site())
        ))
    }

    pub(super) fn give_up(&self, reason: String) -> Error {
        self.call.engine.fail_with(self.team.members(), Error::Protocol(reason))
    }

    /// Runs `call` in the backend, if it will. Says whether it did.
    pub(super) async fn try_native(&mut self, call: &mut Collective<'_>) -> Result<bool> {
        let team = self.team;
        let support = lock(&team.group).as_ref().map(|(group, _)| group.supports(call));
        match support {
            None | Some(Support::No) => return Ok(false),
            Some(Support::IfAgreed) if !self.agreed => self.agree(Ok(())).await?,
            Some(_) => {}
        }
        self.run_in(&team.group, &team.ranks, call).await.map(|()| true)
    }

    /// Runs `call` among this node's members in their group, if it will. Says whether it did.
    pub(super) async fn offer_node(
        &self,
        levels: &Levels,
        call: &mut Collective<'_>,
    ) -> Result<bool> {
        let slot = &self.team.node_group;
        if lock(slot).as_ref().is_none_or(|(group, _)| group.supports(call) != Support::Yes) {
            return Ok(false);
        }
        self.run_in(slot, levels.node().ranks, call).await.map(|()| true)
    }

    /// Runs `call` in the group of these world `ranks`.
    async fn run_in(
        &self,
        slot: &GroupSlot,
        ranks: &[usize],
        call: &mut Collective<'_>,
    ) -> Result<()> {
        let engine = self.call.engine;
        // Members in step are nanoseconds apart, which is less than one pass of the progress loop.
        let mut retries = engine.idle.spins / 8;
        let mut wait = self.call.wait_for_group(call);
        let error = 'call: loop {
            let member = {
                let Some((group, busy)) = &mut *lock(slot) else {
                    return Err(Error::Closed("the world has been finalized".into()));
                };
                *busy = true;
                loop {
                    // SAFETY: the buffers stay borrowed until the call is done, abandoned or stranded.
                    match unsafe { group.poll(call, self.fingerprint) } {
                        Ok(Step::Done) => {
                            *busy = false;
                            return Ok(());
                        }
                        Ok(Step::Waiting(_)) if retries > 0 => retries -= 1,
                        Ok(Step::Waiting(member)) => break member,
                        Err(error) => break 'call engine.fail_with(self.team.members(), error),
                    }
                }
            };
            let peer = member.and_then(|member| ranks.get(member).copied());
            let progress = || Progress::new(0, peer.or(self.team.only_peer()));
            if let Err(error) = self.pause(&mut wait, progress).await {
                break error;
            }
        };
        let free = lock(slot).as_mut().is_none_or(|(group, _)| group.abandon());
        if free { Err(error) } else { self.call.strand(error).await }
    }
}
