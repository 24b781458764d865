//! Moving buffers from stage to stage, as credits and room allow.

use std::{collections::VecDeque, mem::take};

use transport_core::Result;

use super::{
    Buffer, Header, Message, MessageKind, Network, Router, Segment, malformed, pending::Pending,
};

/// What has come from one neighbour at one stage.
#[derive(Default)]
pub(super) struct RxQueue {
    peer: usize,
    /// Messages that could not be consumed yet, with their round.
    held: VecDeque<(u32, Buffer)>,
    /// How many of the first of those have had their credit back already.
    credited: usize,
    owed: usize,
    listed: bool,
}

#[derive(Default)]
pub(super) struct RxStage {
    queues: Vec<RxQueue>,
    /// Those that hold a message, or owe enough credit to be worth one.
    listed: Vec<usize>,
}

impl RxStage {
    pub(super) fn new(count: usize) -> Self {
        Self { queues: (0..count).map(|_| RxQueue::default()).collect(), listed: Vec::new() }
    }

    pub(super) fn holds(&self, round: u32) -> bool {
        let is_due = |(of, _): &(u32, Buffer)| *of == round;
        self.listed.iter().any(|&number| self.queues[number].held.front().is_some_and(is_due))
    }
}

impl Router {
    /// Handles data or credit.
    pub(super) fn receive_data(
        &mut self,
        Message { from, header, body }: Message<'_>,
        network: &mut dyn Network,
    ) -> Result<()> {
        let refuse = || malformed(format_args!("a message from rank {from}"));
        let (stage, plan) = (usize::from(header.stage), &self.out.plan);
        let (hop, window) = (plan.hop(stage), plan.window);
        let outgoing = self.out.stages.get_mut(stage).ok_or_else(refuse)?;
        let tx = &mut outgoing.queues[plan.grid.digit(hop, from)];
        tx.credits += usize::from(header.credits);
        if tx.credits > window || (header.credits > 0 && tx.peer != from) {
            return Err(refuse());
        }
        if header.kind == MessageKind::Credit {
            return Ok(());
        }

        let number = plan.grid.sender_index(hop, from, self.out.me).ok_or_else(refuse)?;
        let rx = &self.incoming[stage].queues[number];
        let ahead = header.round.wrapping_sub(self.round as u32);
        if rx.held.len() - rx.credited + rx.owed >= window || body.len() > plan.bytes || ahead > 1 {
            return Err(refuse());
        }
        if ahead == 0 && rx.held.is_empty() && self.can_consume(stage) {
            self.consume(stage, body, false, network)?;
            self.counts.consumed += 1;
            self.incoming[stage].queues[number].owed += 1;
        } else {
            let mut copy = self.out.pool.take();
            copy.extend(body);
            self.incoming[stage].queues[number].held.push_back((header.round, copy));
        }
        let RxStage { queues, listed } = &mut self.incoming[stage];
        queues[number].peer = from;
        if !std::mem::replace(&mut queues[number].listed, true) {
            listed.push(number);
        }
        Ok(())
    }

    /// Rule 2.
    fn can_consume(&self, stage: usize) -> bool {
        let (out, Some(sink)) = (&self.out, &self.sink) else { return false };
        let hops = out.plan.grid.hops();
        let next_has_room = out.stages.get(stage + 1).is_none_or(|next| next.has_room());
        if stage >= hops {
            return next_has_room;
        }
        // A reply may start at any of its stages.
        next_has_room
            && out.stages[hops..].iter().all(|replies| replies.has_room())
            && if stage + 1 == hops { sink.has_room() } else { out.can_await(stage + 1) }
    }

    fn consume(
        &mut self,
        stage: usize,
        mut body: &[u8],
        is_own: bool,
        network: &mut dyn Network,
    ) -> Result<()> {
        self.keepalive.note_activity();
        if self.is_discarding() {
            return Ok(());
        }
        let Some(sink) = &mut self.sink else { return Ok(()) };
        let (out, mut relayed) = (&mut self.out, 0);
        let (ranks, hops) = (out.plan.grid.ranks(), out.plan.grid.hops());
        let (is_reply, is_last) = (stage >= hops, out.plan.hop(stage) + 1 == hops);
        while !body.is_empty() {
            let segment @ Segment { label, payload } = Segment::take(&mut body)?;
            let has_arrived = is_last || (is_reply && label.target == out.me);
            let is_misrouted = is_last && !is_own && label.target != out.me;
            let has_stray_tags =
                label.is_tagged && (is_reply || (is_last && !label.format.keeps_tags()));
            if label.source >= ranks || label.target >= ranks || is_misrouted || has_stray_tags {
                return Err(malformed(format_args!("a segment with {label:?}")));
            }
            if !has_arrived && label.is_tagged {
                relayed += out.relay(stage + 1, segment)?;
            } else if !has_arrived {
                out.append(stage + 1, label, payload.len()).copy_from_slice(payload);
                relayed += 1;
            } else if let (Some(token), values) = segment.split_token()?
                && is_reply
                && Pending::is_own(token)
            {
                relayed += out.relay_answers(token, values)?;
            } else {
                sink.deliver(segment, out)?;
            }
        }
        network.charge_pushes(relayed);
        self.idle_polls = 0;
        Ok(())
    }

    /// Consumes held messages, and says whether there were any.
    pub(super) fn release(&mut self, stage: usize, network: &mut dyn Network) -> Result<bool> {
        let mut moved = false;
        for position in 0..self.incoming[stage].listed.len() {
            let number = self.incoming[stage].listed[position];
            while self.can_consume(stage) {
                let rx = &mut self.incoming[stage].queues[number];
                let is_due = rx.held.front().is_some_and(|(of, _)| *of == self.round as u32);
                let Some((_, buffer)) = is_due.then(|| rx.held.pop_front()).flatten() else {
                    break;
                };
                match rx.credited {
                    0 => rx.owed += 1,
                    _ => rx.credited -= 1,
                }
                self.counts.consumed += 1;
                self.consume(stage, buffer.filled(), false, network)?;
                self.out.pool.give(buffer);
                moved = true;
            }
        }
        Ok(moved)
    }

    /// Sends queued buffers, and says whether there were any.
    pub(super) fn dispatch(&mut self, stage: usize, network: &mut dyn Network) -> Result<bool> {
        let (mut position, mut moved) = (0, false);
        while let Some(&digit) = self.out.stages[stage].waiting.get(position) {
            while self.dispatch_one(stage, digit, network)? {
                moved = true;
            }
            let outgoing = &mut self.out.stages[stage];
            match outgoing.queues[digit].full.is_empty() {
                true => drop(outgoing.waiting.swap_remove(position)),
                false => position += 1,
            }
        }
        Ok(moved)
    }

    fn dispatch_one(
        &mut self,
        stage: usize,
        digit: usize,
        network: &mut dyn Network,
    ) -> Result<bool> {
        let tx = &self.out.stages[stage].queues[digit];
        let Some(buffer) = tx.full.front() else { return Ok(false) };
        let is_own = tx.peer == self.out.me;
        if is_own && !self.can_consume(stage) {
            return Ok(false);
        }
        if !is_own {
            // If anything is owed to this sender, it is owed to this queue's peer.
            let owed = &mut self.incoming[stage].queues[digit].owed;
            let (credits, round) = (*owed as u16, self.round as u32);
            let header = Header { kind: MessageKind::Data, stage: stage as u8, credits, round };
            if tx.credits == 0 || !network.try_send(tx.peer, header, buffer.filled())? {
                return Ok(false);
            }
            *owed = 0;
            self.counts.sent += 1;
            self.keepalive.note_activity();
        }
        let outgoing = &mut self.out.stages[stage];
        outgoing.queued -= 1;
        outgoing.queues[digit].credits -= usize::from(!is_own);
        let buffer = outgoing.queues[digit].full.pop_front().unwrap_or_default();
        if is_own {
            self.consume(stage, buffer.filled(), true, network)?;
        }
        self.out.pool.give(buffer);
        Ok(true)
    }

    /// Returns the credit of messages that are still held, which sets rule 1 aside.
    pub(super) fn credit_held(&mut self, network: &mut dyn Network) -> Result<()> {
        for stage in 0..self.incoming.len() {
            let RxStage { queues, listed } = &mut self.incoming[stage];
            for &number in &*listed {
                let rx = &mut queues[number];
                rx.owed += rx.held.len() - rx.credited;
                rx.credited = rx.held.len();
            }
            self.return_credits(stage, network)?;
        }
        Ok(())
    }

    /// Returns credit that no data has carried back, once it is half of the window.
    pub(super) fn return_credits(
        &mut self,
        stage: usize,
        network: &mut dyn Network,
    ) -> Result<bool> {
        let (enough, mut moved) = (self.out.plan.window.div_ceil(2), false);
        let RxStage { queues, listed } = &mut self.incoming[stage];
        let mut position = 0;
        while let Some(rx) = listed.get(position).map(|&number| &mut queues[number]) {
            let (kind, credits) = (MessageKind::Credit, rx.owed as u16);
            let header = Header { kind, stage: stage as u8, credits, round: 0 };
            if rx.owed >= enough && network.try_send(rx.peer, header, &[])? {
                moved = take(&mut rx.owed) > 0;
            }
            rx.listed = rx.owed >= enough || !rx.held.is_empty();
            match rx.listed {
                true => position += 1,
                false => drop(listed.swap_remove(position)),
            }
        }
        Ok(moved)
    }
}
