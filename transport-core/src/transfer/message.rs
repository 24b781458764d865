//! Writing operations into requests for their owner: see [`Run`].

use std::slice;

use super::{Action, Op};
use crate::{
    backend::{Posted, lock},
    engine::Engine,
    error::Result,
    wire::{Header, Kind, ObjectId, Run},
};

/// A put of this many bytes goes to the backend from where it is, without a copy here.
const LONG: usize = 512;

/// The request that is being filled for one rank.
#[derive(Default)]
pub(super) struct SendBuffer {
    bytes: Vec<u8>,
    /// The last run and where it starts. Its header is written when it ends.
    run: Option<(usize, Run)>,
    /// The engine's number for the last request.
    last: u64,
    /// Names its context, to whose flush the owner reports a refusal.
    pub(super) context: u64,
}

impl SendBuffer {
    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Adds a record to the last run, if that is like `run` and the request stays within `limit`.
    #[inline(always)]
    pub(super) fn join(
        &mut self,
        run: &Run,
        (offset, input): (usize, &[u8]),
        limit: usize,
    ) -> bool {
        let fits = self.bytes.len() + Run::OFFSET + input.len() <= limit;
        let Some((_, last)) = self.run.as_mut().filter(|(_, last)| fits && last.is_like(run))
        else {
            return false;
        };
        last.records += 1;
        self.bytes.extend_from_slice(&(offset as u64).to_ne_bytes());
        self.bytes.extend_from_slice(input);
        true
    }

    /// [`join`](Self::join), or else begins a run. Says whether there was room.
    pub(super) fn add(&mut self, run: &Run, record: (usize, &[u8]), limit: usize) -> bool {
        self.join(run, record, limit) || {
            let fits = self.bytes.len() + Run::SIZE + run.record_size() <= limit;
            fits && {
                self.begin(*run);
                self.join(run, record, limit)
            }
        }
    }

    /// Takes as much of `op` after its first `skip` bytes as one request holds, and says how much.
    /// Sends the request, unless all fits and `more` is to follow.
    ///
    /// # Safety
    /// `op` must be valid until it is done or abandoned.
    pub(super) unsafe fn post(
        &mut self,
        engine: &Engine,
        (peer, region): (usize, ObjectId),
        (op, skip): (&Op, usize),
        more: bool,
    ) -> Result<(Posted, usize)> {
        // The engine would queue requests without limit.
        if !engine.has_sent(peer, self.last) {
            return Ok((Posted::TryAgain, 0));
        }
        if matches!(op.action, Action::Send | Action::Fence) {
            if !self.is_empty() {
                self.send(engine, peer, 0, &[])?;
            }
            let gone = || engine.has_sent(peer, self.last) && !engine.is_sending(peer);
            let done = op.action == Action::Send || gone();
            return Ok((if done { Posted::Done } else { Posted::TryAgain }, 0));
        }

        let payload = engine.limits.payload;
        let room = payload - Run::SIZE - Run::OFFSET;
        let limit = if op.expected.is_null() { room } else { room / 16 * 8 };
        // SAFETY: the caller's promise.
        let (first, block) = unsafe { (op.piece(skip, limit), op.block()) };
        let run = Run::new(region, &first);
        let fitting = (payload - self.bytes.len()).saturating_sub(Run::SIZE) / run.record_size();
        if fitting == 0 {
            self.send(engine, peer, 0, &[])?;
            // SAFETY: the caller's promise.
            return unsafe { self.post(engine, (peer, region), (op, skip), more) };
        }
        let count = match block > 0 && first.len == block {
            true => fitting.min((op.len - skip).min(payload) / block),
            false => 1,
        };
        let len = count * first.len;
        let holds = more && skip + len == op.len && !run.replies();

        self.begin(run);
        let mut tail = &[][..];
        // SAFETY: the caller's promise.
        unsafe {
            if op.action == Action::Put && count == 1 && len >= LONG && !holds {
                self.record(&Op { len: 0, ..first });
                tail = slice::from_raw_parts(first.input, len);
            } else {
                self.bytes.reserve(count * run.record_size());
                op.pieces(skip, first.len, count).for_each(|piece| self.record(&piece));
            }
        }
        if holds {
            return Ok((Posted::Done, len));
        }
        if !run.replies() {
            return self.send(engine, peer, 0, tail).map(|()| (Posted::Done, len));
        }
        // SAFETY: the caller's promise.
        let (ticket, token) =
            unsafe { lock(&engine.replies).expect(peer, op, skip, (first.len, count)) };
        self.send(engine, peer, token, tail)
            .inspect_err(|_| lock(&engine.replies).abandon(ticket))
            .map(|()| (Posted::Pending(ticket), len))
    }

    /// # Safety
    /// Each input of `op` must be null or readable.
    #[inline(always)]
    unsafe fn record(&mut self, op: &Op) {
        self.bytes.extend_from_slice(&(op.offset as u64).to_ne_bytes());
        for input in [op.input, op.expected].into_iter().filter(|input| !input.is_null()) {
            // SAFETY: the caller's promise.
            self.bytes.extend_from_slice(unsafe { slice::from_raw_parts(input, op.len) });
        }
        self.run.iter_mut().for_each(|(_, run)| run.records += 1);
    }

    #[inline(never)]
    fn begin(&mut self, run: Run) {
        self.end_run();
        self.run = Some((self.bytes.len(), run));
        self.bytes.extend_from_slice(&[0; Run::SIZE]);
    }

    fn end_run(&mut self) {
        if let Some((start, run)) = self.run.take() {
            self.bytes[start..][..Run::SIZE].copy_from_slice(bytemuck::bytes_of(&run));
        }
    }

    fn send(&mut self, engine: &Engine, peer: usize, token: u64, tail: &[u8]) -> Result<()> {
        self.end_run();
        let header = Header {
            offset: self.context,
            ..Header::new(Kind::Request, ObjectId::default(), token)
        };
        let sent = engine.post(peer, header, [&self.bytes, tail]);
        self.bytes.clear();
        sent.map(|number| self.last = number)
    }

    /// Readies it for another rank.
    pub(super) fn reset(&mut self) {
        self.bytes.clear();
        (self.run, self.last) = (None, 0);
    }

    /// Gives its memory back, if it is empty and holds more than `limit`.
    pub(super) fn trim(&mut self, limit: usize) {
        if self.is_empty() && self.bytes.capacity() > limit {
            self.bytes = Vec::new();
        }
    }
}
