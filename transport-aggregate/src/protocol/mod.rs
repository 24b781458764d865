//! One rank's part in routing, flow control and termination. It reads no socket and no clock.
//!
//! A buffer passes through one *stage* for each hop, and replies through as many again.
//!
//! 1. A rank sends to a neighbour only against a credit, which comes back once the message has
//!    been consumed. So what a rank must hold is bounded.
//! 2. A message is consumed only while the later stages that it feeds have room, and the last stage
//!    of replies needs none: what it completes at a relay was counted with the request. So every
//!    stage drains in the end, and nothing deadlocks.
//! 3. Every queue is first in, first out, and two ranks always use the same path. So a pusher's
//!    segments arrive in order.
//! 4. A message from the next round is held until this rank has heard that its own has ended.
//! 5. A rank that gives up fails the round that it is in, and never one that has ended.
//! 6. Rule 2 rests on the program emptying the sink. If it does not, `timers` lifts the bound.

mod append;
mod buffer;
mod departure;
mod failure;
mod flow;
mod grid;
mod keepalive;
mod message;
mod outgoing;
mod pending;
mod plan;
mod relay;
mod sort;
#[cfg(test)]
mod tests;
mod timers;
#[cfg(target_arch = "x86_64")]
mod vector;
mod waves;

use std::collections::BTreeMap;

pub(crate) use append::{AppendBuffer, SharedBuffer};
pub(crate) use buffer::{Buffer, Pool};
pub(crate) use grid::{Axis, Grid, Tag};
pub(crate) use message::{Format, Header, Label, Message, MessageKind, Segment, malformed};
pub(crate) use outgoing::Outgoing;
pub(crate) use plan::{ItemSize, Plan, Requirements};
use transport_core::{Error, Result};

use self::{
    flow::RxStage,
    keepalive::Keepalive,
    timers::Timers,
    waves::{Counts, Waves},
};

/// After this many polls in which nothing came, buffers leave though they are not full.
const IDLE_POLLS: u32 = 4;

/// The network.
pub(crate) trait Network {
    /// Sends in order, unless the network is full.
    fn try_send(&mut self, peer: usize, header: Header, body: &[u8]) -> Result<bool>;

    /// Sends in order, or else queues.
    fn post(&mut self, peer: usize, header: Header, body: &[u8]) -> Result<()>;

    /// Accounts for sorting `count` items into buffers.
    fn charge_pushes(&mut self, _count: usize) {}
}

/// What becomes of segments at the end of their way. No method waits.
pub(crate) trait Sink: Send {
    /// Takes a segment, and may reply.
    fn deliver(&mut self, segment: Segment<'_>, out: &mut Outgoing) -> Result<()>;

    /// Whether it can take another message. Replies are delivered regardless.
    fn has_room(&self) -> bool;

    /// Whether pushers may start on more buffers.
    fn allows_pushing(&self) -> bool {
        true
    }

    /// Whether pushers may still join a round that is ending. That is safe only while it is not
    /// idle, since this rank then has another report to make.
    fn extends_round(&self) -> bool {
        false
    }

    /// Whether all that it was given has had its full effect, or will by [`settle`](Self::settle).
    fn is_idle(&self) -> bool;

    /// Whether it has work that only one of the user's calls can do.
    fn needs_caller(&self) -> bool {
        false
    }

    /// Takes at least `bytes` more than it should, until that call comes.
    fn make_room(&mut self, _bytes: usize) {}

    /// Forgets what it keeps for that call.
    fn discard(&mut self) {}

    /// The digit at the first hop of a request that has not been answered.
    fn awaited(&self) -> Option<usize> {
        None
    }

    /// Goes on with its work, and says whether anything happened.
    fn poll(&mut self, _out: &mut Outgoing, _ending: bool) -> Result<bool> {
        Ok(false)
    }

    /// Applies whatever it has put off.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Adds the cells that the round has changed to `changed`.
    fn end_round(&mut self, changed: &mut Vec<usize>);
}

pub(crate) struct Router {
    out: Outgoing,
    incoming: Vec<RxStage>,
    waves: Waves,
    /// Messages are held until there is one.
    pub(crate) sink: Option<Box<dyn Sink>>,
    /// Pushed buffers go straight to this rank's own sink, whatever their target.
    pub(crate) direct: bool,
    /// How many rounds have ended, and how many this rank has asked to end.
    round: u64,
    wanted: u64,
    /// The round of an exchange that the program is in.
    current: u64,
    /// The rounds that a closure has failed.
    failed: BTreeMap<u64, Error>,
    /// Buffers that were pushed before their round began, with that round and their digit.
    early: Vec<(u64, usize, Buffer)>,
    timers: Timers,
    keepalive: Keepalive,
    counts: Counts,
    idle_polls: u32,
    /// Whether this rank takes part in the current round yet.
    pub(crate) has_begun: bool,
    /// The first round that another rank will not end, and why.
    departure: Option<(u64, Error)>,
    /// The sum of the votes at the end of the last round.
    pub(crate) votes: i64,
    /// What ended rounds have changed, until it is taken.
    pub(crate) changed: Vec<usize>,
}

impl Router {
    pub(crate) fn new(plan: Plan, me: usize) -> Self {
        let queues = |stage| RxStage::new(plan.grid.senders(plan.hop(stage)));
        let waves = Waves::new(me, plan.grid.ranks());
        Self {
            incoming: (0..plan.stages()).map(queues).collect(),
            keepalive: Keepalive::new(waves.neighbours()),
            waves,
            out: Outgoing::new(plan, me),
            sink: None,
            direct: false,
            round: 0,
            wanted: 0,
            current: 0,
            failed: BTreeMap::new(),
            early: Vec::new(),
            timers: Timers::default(),
            counts: Counts::default(),
            idle_polls: 0,
            has_begun: false,
            departure: None,
            votes: 0,
            changed: Vec::new(),
        }
    }

    pub(crate) fn pool(&mut self) -> &mut Pool {
        &mut self.out.pool
    }

    /// Where a pusher's buffers enter.
    fn entry(&self) -> usize {
        if self.direct { self.out.plan.grid.hops() - 1 } else { 0 }
    }

    /// Whether a pusher may start on another buffer.
    pub(crate) fn allows_pushing(&self) -> bool {
        self.takes_pushes()
            && self.out.stages[self.entry()].has_room()
            && self.sink.as_ref().is_some_and(|sink| sink.allows_pushing())
    }

    /// Queues segments whose targets have `digit` at the first hop. [`advance`](Self::advance) next.
    pub(crate) fn submit(&mut self, digit: usize, buffer: Buffer) {
        let stage = self.entry();
        let digit = if self.direct { self.out.plan.grid.digit(stage, self.out.me) } else { digit };
        self.out.submit(stage, digit, buffer);
        (self.idle_polls, self.has_begun) = (0, true);
    }

    /// Whether what pushers hand over now belongs to the current round.
    pub(crate) fn takes_pushes(&self) -> bool {
        !self.is_ending() || self.sink.as_ref().is_some_and(|sink| sink.extends_round())
    }

    /// [`submit`](Self::submit) for a pusher, which has no part in a round that is ending.
    pub(crate) fn submit_pushed(&mut self, digit: usize, buffer: Buffer) {
        if self.takes_pushes() {
            self.submit_early();
            self.submit(digit, buffer);
        } else {
            self.early.push((self.wanted, digit, buffer));
        }
    }

    /// Submits the buffers that were put off, so that no later one overtakes them.
    fn submit_early(&mut self) {
        for (_, digit, buffer) in std::mem::take(&mut self.early) {
            self.submit(digit, buffer);
        }
    }

    /// Says that this rank's pushers are done. Returns a number for [`has_ended`](Self::has_ended).
    pub(crate) fn end_round(&mut self, vote: i64) -> u64 {
        self.counts.vote = vote;
        self.wanted += 1;
        self.wanted
    }

    pub(crate) fn has_ended(&self, round: u64) -> bool {
        self.round >= round && self.waves.has_sent_all()
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.round < self.wanted
    }

    /// The round that `header` has the low bits of.
    fn round_of(&self, header: Header) -> u64 {
        let ahead = header.round.wrapping_sub(self.round as u32) as i32;
        self.round.saturating_add_signed(ahead.into())
    }

    pub(crate) fn receive(
        &mut self,
        message: Message<'_>,
        network: &mut dyn Network,
    ) -> Result<()> {
        let Message { from, header, body } = message;
        match header.kind {
            MessageKind::Data | MessageKind::Credit => self.receive_data(message, network)?,
            MessageKind::Abandon | MessageKind::Left => self.note_departure(message),
            MessageKind::Failed => self.hear_failure(message, network)?,
            MessageKind::Alive if self.round_of(header) < self.round => {}
            MessageKind::Alive => self.keepalive.hear(Some(from)),
            MessageKind::Report | MessageKind::Again | MessageKind::Ended => {
                if let Some(total) = self.waves.hear(from, header.kind, body)? {
                    self.next_round(total);
                }
            }
        }
        self.advance(network).map(drop)
    }

    /// [`advance`](Self::advance), for a rank that may have nothing better to do. It counts as busy
    /// until it has sent its partly filled buffers.
    pub(crate) fn poll(&mut self, network: &mut dyn Network) -> Result<bool> {
        let is_waiting = self.out.is_filling() && self.idle_polls < IDLE_POLLS;
        self.idle_polls += u32::from(is_waiting);
        Ok(self.advance(network)? | is_waiting)
    }

    /// Moves everything that can move, and says whether anything did.
    pub(crate) fn advance(&mut self, network: &mut dyn Network) -> Result<bool> {
        let mut busy = false;
        loop {
            let ending = self.is_ending();
            let Some(sink) = &mut self.sink else { return Ok(busy) };
            let mut moved = sink.poll(&mut self.out, ending)?;
            for stage in (0..self.incoming.len()).rev() {
                if self.should_seal(stage) {
                    moved |= self.out.seal(stage);
                }
                moved |= self.release(stage, network)? | self.dispatch(stage, network)?;
            }
            if !moved && ending && self.waves.is_due() && self.is_quiet() {
                // Before each report, since others may hear of the end first and read the cells.
                self.settle()?;
                if let Some(total) = self.waves.offer(self.report()) {
                    self.next_round(total);
                    moved = true;
                }
            }
            if !moved {
                break;
            }
            busy = true;
        }
        for stage in 0..self.incoming.len() {
            busy |= self.return_credits(stage, network)?;
        }
        Ok(self.waves.send(network)? | busy)
    }

    /// Has the sink apply whatever it has put off.
    pub(crate) fn settle(&mut self) -> Result<()> {
        self.sink.as_mut().map_or(Ok(()), |sink| sink.settle())
    }

    /// Whether there is no point in waiting for the buffers of `stage` to fill.
    fn should_seal(&self, stage: usize) -> bool {
        let hops = self.out.plan.grid.hops();
        match stage < hops {
            _ if self.idle_polls >= IDLE_POLLS => true,
            true => !self.out.can_await(stage),
            // Replies answer whole buffers, except where the library is given single records.
            false => hops == 1 || !self.direct,
        }
    }

    /// This rank's counts. Its vote is for the last round that it has asked to end.
    fn report(&self) -> Counts {
        let vote = if self.round + 1 == self.wanted { self.counts.vote } else { 0 };
        Counts { vote, ..self.counts }
    }

    fn is_quiet(&self) -> bool {
        self.out.is_empty()
            && self.sink.as_ref().is_some_and(|sink| sink.is_idle() || self.is_discarding())
            && !self.incoming.iter().any(|rx| rx.holds(self.round as u32))
    }

    fn next_round(&mut self, total: Counts) {
        (self.round, self.has_begun) = (self.round + 1, false);
        self.votes = total.vote;
        if let Some(sink) = &mut self.sink {
            sink.end_round(&mut self.changed);
        }
        self.keepalive.end_round();
        for (round, digit, buffer) in std::mem::take(&mut self.early) {
            match round == self.round {
                true => self.submit(digit, buffer),
                false => self.early.push((round, digit, buffer)),
            }
        }
    }
}
