//! Buffers on their way out of a rank.

use std::{collections::VecDeque, mem::take};

use super::{Buffer, Format, Label, Plan, Pool, pending::Pending, relay::RunKind};

/// A segment at the end of an open buffer that records still join, so its label is yet to be written.
pub(super) struct Run {
    pub(super) label: Label,
    pub(super) start: usize,
}

/// What is to be sent to one neighbour at one stage.
#[derive(Default)]
pub(super) struct TxQueue {
    pub(super) peer: usize,
    /// Being filled with relayed segments or replies.
    pub(super) open: Buffer,
    pub(super) run: Option<Run>,
    /// How long `open` may get by records that join the run. Zero without one.
    pub(super) run_end: usize,
    /// Whether it is among its stage's `runs`.
    pub(super) is_listed: bool,
    /// If `open` has relayed requests, their batch and the places of their answers.
    pub(super) batch: Option<usize>,
    pub(super) places: Buffer,
    /// How many earlier batches still await answers.
    pub(super) unanswered: usize,
    pub(super) full: VecDeque<Buffer>,
    pub(super) credits: usize,
}

impl TxQueue {
    fn close_run(&mut self) {
        if let Some(Run { label, start }) = self.run.take() {
            let (head, payload) = self.open.filled_mut()[start..].split_at_mut(Label::SIZE);
            head.copy_from_slice(&label.encode(payload.len()));
            self.run_end = 0;
        }
    }
}

/// A stage's queues, by the digit that they lead to.
#[derive(Default)]
pub(super) struct TxStage {
    pub(super) queues: Vec<TxQueue>,
    /// The digits whose open buffer, and whose queue, is not empty.
    filling: Vec<usize>,
    pub(super) waiting: Vec<usize>,
    pub(super) queued: usize,
    /// The digits that may have an open run, and what those runs hold.
    pub(super) runs: Vec<usize>,
    pub(super) kind: RunKind,
    /// How many buffers are kept for the answers to requests relayed here.
    pub(super) pending: usize,
}

impl TxStage {
    pub(super) fn enqueue(&mut self, digit: usize, buffer: Buffer) {
        let queue = &mut self.queues[digit].full;
        if queue.is_empty() {
            self.waiting.push(digit);
        }
        queue.push_back(buffer);
        self.queued += 1;
    }

    pub(super) fn has_room(&self) -> bool {
        self.queued < Plan::queue_limit(self.queues.len())
    }

    pub(super) fn close_runs(&mut self) {
        for digit in self.runs.drain(..) {
            self.queues[digit].close_run();
            self.queues[digit].is_listed = false;
        }
    }

    fn enqueue_open(&mut self, digit: usize, pending: &mut Pending) {
        let queue = &mut self.queues[digit];
        queue.close_run();
        if let Some(batch) = queue.batch.take() {
            pending.close_batch(batch, take(&mut queue.places));
            queue.unanswered += 1;
        }
        let open = take(&mut queue.open);
        self.enqueue(digit, open);
    }
}

pub(crate) struct Outgoing {
    pub(super) plan: Plan,
    pub(super) me: usize,
    pub(super) pool: Pool,
    pub(super) stages: Vec<TxStage>,
    pub(super) pending: Pending,
    /// Scratch space for uniform records that are relayed as pairs.
    pub(super) pairs: Vec<u8>,
}

impl Outgoing {
    pub(super) fn new(plan: Plan, me: usize) -> Self {
        let stages = (0..plan.stages()).map(|stage| {
            let hop = plan.hop(stage);
            let tx = |digit| TxQueue {
                peer: plan.grid.next(hop, me, digit),
                credits: plan.window,
                ..TxQueue::default()
            };
            TxStage { queues: (0..plan.grid.side(hop)).map(tx).collect(), ..TxStage::default() }
        });
        let (pool, pending) = (Pool::new(plan.bytes), Pending::default());
        Self { stages: stages.collect(), pool, pending, pairs: Vec::new(), plan, me }
    }

    /// Queues a pusher's buffer. Closures and handlers never wait, and may flush after each item. So
    /// past the planned number of buffers, the contents join the last one if they fit. Requests do
    /// not, since their answers must fit a buffer too.
    pub(super) fn submit(&mut self, stage: usize, digit: usize, buffer: Buffer) {
        let outgoing = &mut self.stages[stage];
        let planned = Plan::queue_limit(outgoing.queues.len()) + outgoing.queues.len();
        let may_join = outgoing.queued >= planned && !self.plan.has_replies();
        match outgoing.queues[digit].full.back_mut() {
            Some(last) if may_join && last.spare() >= buffer.len() => {
                last.extend(buffer.filled());
                self.pool.give(buffer);
            }
            _ => outgoing.enqueue(digit, buffer),
        }
    }

    pub(crate) fn longest_reply(&self) -> usize {
        self.plan.bytes - Label::SIZE - Label::TOKEN
    }

    /// Starts a reply of `len` bytes after any `token`, for the caller to fill in.
    #[inline]
    pub(crate) fn reply(
        &mut self,
        target: usize,
        format: Format,
        token: Option<u64>,
        len: usize,
    ) -> super::Result<&mut [u8]> {
        let (stage, label) = self.reply_route(target, format, token.is_some());
        let skip = token.map_or(0, |_| Label::TOKEN);
        if len > self.longest_reply() {
            return Err(super::malformed("a request for more than a buffer"));
        }
        let (start, rest) = self.append(stage, label, skip + len).split_at_mut(skip);
        start.copy_from_slice(&token.unwrap_or(0).to_ne_bytes()[..skip]);
        Ok(rest)
    }

    /// Replies with the values in `buffer`, which follow the room for a label and a token.
    pub(super) fn answer_with(&mut self, target: usize, token: u64, mut buffer: Buffer) {
        let (stage, label) = self.reply_route(target, Format::Answer, true);
        let digit = self.plan.grid.digit(self.plan.hop(stage), target);
        // It must not overtake the open buffer, and a short one had better share a message.
        let goes_alone =
            self.stages[stage].queues[digit].open.len() == 0 && buffer.len() > buffer.spare();
        let (head, payload) = buffer.filled_mut().split_at_mut(Label::SIZE);
        head.copy_from_slice(&label.encode(payload.len()));
        payload[..Label::TOKEN].copy_from_slice(&token.to_ne_bytes());
        if goes_alone {
            self.stages[stage].enqueue(digit, buffer);
        } else {
            self.append(stage, label, payload.len()).copy_from_slice(payload);
            self.pool.give(buffer);
        }
    }

    /// The stage at which a reply starts, and its label.
    #[inline]
    fn reply_route(&self, target: usize, format: Format, has_token: bool) -> (usize, Label) {
        let (source, grid) = (self.me, &self.plan.grid);
        // The hops on which it would stay here are left out.
        let leaves = |&hop: &usize| grid.digit(hop, target) != grid.digit(hop, source);
        let stage = grid.hops() + (0..grid.hops()).find(leaves).unwrap_or(grid.hops() - 1);
        (stage, Label { source, target, format, has_token, is_tagged: false })
    }

    /// Adds a segment that fits in a buffer to those that leave at `stage`.
    pub(super) fn append(&mut self, stage: usize, label: Label, len: usize) -> &mut [u8] {
        let digit = self.plan.grid.digit(self.plan.hop(stage), label.target);
        self.reserve(stage, digit, Label::SIZE + len);
        let open = &mut self.stages[stage].queues[digit].open;
        open.extend(&label.encode(len));
        open.grow(len)
    }

    /// Closes a queue's run, and goes on in a new buffer unless `bytes` are spare.
    pub(super) fn reserve(&mut self, stage: usize, digit: usize, bytes: usize) {
        let outgoing = &mut self.stages[stage];
        outgoing.queues[digit].close_run();
        if outgoing.queues[digit].open.spare() < bytes {
            match outgoing.queues[digit].open.len() {
                0 => outgoing.filling.push(digit),
                _ => outgoing.enqueue_open(digit, &mut self.pending),
            }
            outgoing.queues[digit].open = self.pool.take();
        }
    }

    /// Whether `stage` can keep track of the answers to more requests.
    pub(super) fn can_await(&self, stage: usize) -> bool {
        self.stages[stage].pending < self.plan.max_relayed(stage)
    }

    /// Queues the buffers that are only partly full, and says whether there were any. One may as
    /// well go on filling behind others, or while the neighbour has yet to answer the last.
    pub(super) fn seal(&mut self, stage: usize) -> bool {
        let outgoing = &mut self.stages[stage];
        let (mut filling, queued) = (take(&mut outgoing.filling), outgoing.queued);
        filling.retain(|&digit| {
            let queue = &outgoing.queues[digit];
            let waits = !queue.full.is_empty() || (queue.batch.is_some() && queue.unanswered > 0);
            if !waits {
                outgoing.enqueue_open(digit, &mut self.pending);
            }
            waits
        });
        outgoing.filling = filling;
        outgoing.queued > queued
    }

    pub(super) fn is_filling(&self) -> bool {
        self.stages.iter().any(|outgoing| !outgoing.filling.is_empty())
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.is_filling() && self.stages.iter().all(|outgoing| outgoing.queued == 0)
    }
}
