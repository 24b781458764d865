//! A context's operations for one rank by one route. They are posted and completed in order.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Action, Mark, Op, Route,
    message::SendBuffer,
    post::{Endpoint, abandon, test},
    written::WrittenParts,
};
use crate::{
    backend::{Posted, Ticket},
    engine::Engine,
    error::{Error, Result},
    memory::RegionState,
    wire::ObjectId,
};

/// How many posts may be pending.
const DEPTH: usize = 64;

/// Owns what an operation points to.
pub(crate) trait BufferOwner: Send + Sync {
    /// Called for [`Report::Request`], with no lock held.
    fn complete(&self, _engine: &Engine, _result: Result<()>) {}
}

/// Who hears how an entry ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Report {
    /// The next entry, which is part of the same call and is skipped after an error.
    Next,
    /// Whoever holds its [`Mark`].
    Mark,
    Request,
    /// The next flush that covers its part.
    Flush,
}

#[derive(Clone)]
pub(crate) struct Completion {
    pub(crate) buffer_owner: Option<Arc<dyn BufferOwner>>,
    pub(crate) report: Report,
    /// A buffer is the caller's, so it cannot be leaked if the library does not give it back.
    pub(crate) borrows: bool,
}

impl Completion {
    pub(crate) const CALLER: Self =
        Self { buffer_owner: None, report: Report::Mark, borrows: true };
    pub(super) const CONTEXT: Self =
        Self { buffer_owner: None, report: Report::Flush, borrows: false };

    pub(super) fn reporting_to(&self, report: Report) -> Self {
        Self { report, ..self.clone() }
    }
}

pub(super) struct Entry {
    /// Valid for `memory` while the entry lasts.
    pub(super) op: Op,
    pub(super) memory: Arc<RegionState>,
    pub(super) completion: Completion,
    pub(super) number: u64,
}

/// An entry's buffers, and its result if it is a request's last.
type Ended = (Arc<dyn BufferOwner>, Option<Result<()>>);

/// How a context's entries have ended, until somebody asks.
#[derive(Default)]
pub(super) struct Outcomes {
    /// By entry number.
    errors: Vec<(u64, Error)>,
    /// By region and world rank.
    refusals: Vec<((ObjectId, usize), Error)>,
    /// To be told and dropped once the context is unlocked.
    pub(super) buffer_owners: Vec<Ended>,
}

impl Outcomes {
    #[inline]
    pub(super) fn take_error(&mut self, number: u64) -> Result<()> {
        let position = self.errors.iter().position(|(failed, _)| *failed == number);
        position.map_or(Ok(()), |position| Err(self.errors.swap_remove(position).1))
    }

    pub(super) fn has_refusals(&self) -> bool {
        !self.refusals.is_empty()
    }

    /// The first refusal for `part`, or for any. The others that it covers are forgotten.
    #[inline]
    pub(super) fn take_refusal(&mut self, part: Option<(ObjectId, usize)>) -> Result<()> {
        let covered = |(refused, _): &mut (_, Error)| part.is_none_or(|part| part == *refused);
        let first = self.refusals.extract_if(.., covered).reduce(|first, _| first);
        first.map_or(Ok(()), |(_, error)| Err(error))
    }

    fn report(&mut self, Entry { memory, completion, number, .. }: Entry, peer: usize) {
        let result = match completion.report {
            Report::Next | Report::Mark => None,
            Report::Request => Some(self.take_error(number)),
            Report::Flush => {
                let part = (memory.id, peer);
                if let Err(error) = self.take_error(number)
                    && !self.refusals.iter().any(|(refused, _)| *refused == part)
                {
                    self.refusals.push((part, error));
                }
                None
            }
        };
        self.buffer_owners
            .extend(completion.buffer_owner.map(|buffer_owner| (buffer_owner, result)));
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// Twice the world rank, plus one for messages.
    pub(super) key: usize,
    pub(super) entries: VecDeque<Entry>,
    /// How many entries have been posted whole, and how many bytes of the next.
    posted: (usize, usize),
    /// The limit that the backend has asked to split the next entry at.
    split: Option<usize>,
    /// Each with the number of its entry.
    tickets: VecDeque<(Ticket, u64)>,
    /// Nothing is posted until the tickets are done.
    draining: bool,
    /// Changes whenever it makes progress.
    pub(super) steps: u64,
    pub(super) written: WrittenParts,
    pub(super) buffer: SendBuffer,
    /// Whether it is in its context's lists of queues with unflushed writes, entries, and batches.
    pub(super) held_back: bool,
    pub(super) active: bool,
    pub(super) batching: bool,
}

impl Queue {
    #[inline]
    pub(super) fn peer(&self) -> usize {
        self.key / 2
    }

    #[inline]
    pub(super) fn route(&self) -> Route {
        if self.key.is_multiple_of(2) { Route::Library } else { Route::Messages }
    }

    pub(super) fn push(&mut self, entry: Entry) {
        // Doubling would nearly double what a pending request costs.
        if self.entries.len() == self.entries.capacity() {
            self.entries.reserve_exact(self.entries.len() / 4 + 4);
        }
        self.entries.push_back(entry);
    }

    /// Takes `ticket` as the post of its only entry.
    pub(super) fn adopt(&mut self, ticket: Ticket) {
        self.tickets.push_back((ticket, self.entries[0].number));
        self.posted = (1, 0);
    }

    /// The entry that must be done before any more is posted.
    pub(super) fn awaited(&self) -> Option<Mark> {
        let Op { action, member, offset, len, .. } = self.entries.get(self.posted.0)?.op;
        (action == Action::Await)
            .then_some(Mark { key: member as usize, number: offset as u64 | (len as u64) << 32 })
    }

    /// Goes on now that the awaited entry has ended with `result`.
    pub(super) fn resume(&mut self, result: Result<()>, outcomes: &mut Outcomes) {
        self.entries[self.posted.0].op.action = Action::Noop;
        result.unwrap_or_else(|error| self.fail_call(self.posted.0, error, outcomes));
    }

    /// Posts and completes what it can. After an error, the world has failed.
    pub(super) fn advance(
        &mut self,
        engine: &Engine,
        endpoint: Endpoint,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        loop {
            self.post(engine, endpoint, outcomes)?;
            let steps = self.steps;
            self.complete(engine, endpoint, outcomes)?;
            if self.steps == steps || self.posted.0 == self.entries.len() {
                return Ok(());
            }
        }
    }

    fn post(&mut self, engine: &Engine, endpoint: Endpoint, outcomes: &mut Outcomes) -> Result<()> {
        self.draining &= !self.tickets.is_empty();
        while self.posted.0 < self.entries.len() && self.tickets.len() < DEPTH && !self.draining {
            match engine.fail_if_fatal(self.post_piece(engine, endpoint)) {
                Ok(true) => self.steps += 1,
                Ok(false) => break,
                Err(error) if error.is_fatal() => return Err(error),
                Err(error) => {
                    self.fail_call(self.posted.0, error, outcomes);
                    (self.posted, self.split) = ((self.posted.0 + 1, 0), None);
                }
            }
        }
        Ok(())
    }

    /// Says whether there was room.
    fn post_piece(&mut self, engine: &Engine, endpoint: Endpoint) -> Result<bool> {
        let (peer, skip) = (self.peer(), self.posted.1);
        let Entry { op, memory, completion, number } = &mut self.entries[self.posted.0];
        let window = op.window(memory, endpoint);
        if let (Action::Fence, Some(window)) = (op.action, window) {
            if memory.segment().skew(op.member as usize)?.is_none() {
                return Ok(false);
            }
            op.action =
                if window.fence(op.member as usize)? { Action::Noop } else { Action::Flush };
        }
        let mut part = self.written.find(memory.id).filter(|_| op.is_write());
        let overfull = part.as_ref().is_some_and(|part| part.is_overfull());
        let flush = Op::new(Action::Flush, op.route, op.member);
        let (next, skip) = if overfull { (&flush, 0) } else { (&*op, skip) };

        // SAFETY: the entry stays until its tickets are spent, and a piece is within its limit.
        let (posted, len) = unsafe {
            match (op.action, window) {
                (Action::Await, _) => return Ok(false),
                (Action::Noop, _) => {
                    (self.posted, self.split) = ((self.posted.0 + 1, 0), None);
                    return Ok(true);
                }
                _ if op.route == Route::Mapped => {
                    op.execute(memory.mapped(op.member as usize));
                    op.action = Action::Noop;
                    return Ok(true);
                }
                (_, Some(window)) => {
                    let piece = next.piece(skip, self.split.unwrap_or(op.limit(engine)));
                    (piece.post(memory, window)?, piece.len)
                }
                (_, None) => {
                    let more = completion.report == Report::Next;
                    self.buffer.post(engine, (peer, memory.id), (next, skip), more)?
                }
            }
        };
        match posted {
            Posted::Done | Posted::Visible => {}
            Posted::Pending(ticket) => self.tickets.push_back((ticket, *number)),
            Posted::TryAgain => return Ok(false),
            Posted::Split(limit)
                if limit.get() < len && matches!(op.action, Action::Put | Action::Get) =>
            {
                tracing::debug!(op.len, "copying a buffer that cannot be registered");
                self.split = Some(limit.get());
                return Ok(true);
            }
            Posted::Split(_) => {
                return Err(Error::library(
                    op.name(),
                    "the backend asked to split what cannot be split",
                ));
            }
        }
        if overfull {
            part.iter_mut().for_each(|part| part.reset_posts());
            self.draining = true;
            return Ok(true);
        }
        part.iter_mut().for_each(|part| part.count_post());
        self.posted.1 += len;
        if self.posted.1 == op.len {
            (self.posted, self.split) = ((self.posted.0 + 1, 0), None);
        }
        Ok(true)
    }

    fn complete(
        &mut self,
        engine: &Engine,
        endpoint: Endpoint,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        while let Some(Entry { op, memory, number, .. }) = self.entries.front() {
            if let Some(&(ticket, _)) = self.tickets.front().filter(|(_, of)| of == number) {
                let window = op.window(memory, endpoint);
                // SAFETY: a ticket leaves the list as soon as it is spent.
                match unsafe { test(engine, window, ticket) } {
                    Ok(true) => {}
                    Ok(false) => break,
                    // An owner's refusal leaves the world alive.
                    Err(error) if window.is_none() => {
                        // SAFETY: the ticket is not spent, and leaves the list here.
                        unsafe { abandon(engine, window, ticket) };
                        self.fail_call(0, error, outcomes);
                    }
                    Err(error) => return Err(engine.fail(error)),
                }
                self.tickets.pop_front();
            } else if self.posted.0 > 0 {
                if op.action == Action::Flush {
                    self.written
                        .find(memory.id)
                        .into_iter()
                        .for_each(|part| part.end_flush(*number));
                }
                self.posted.0 -= 1;
                let peer = self.peer();
                self.entries.pop_front().into_iter().for_each(|entry| outcomes.report(entry, peer));
            } else {
                break;
            }
            self.steps += 1;
        }
        Ok(())
    }

    /// Skips what is left of the call that has the entry at `position`, except for its flushes.
    fn fail_call(&mut self, position: usize, error: Error, outcomes: &mut Outcomes) {
        for entry in self.entries.range_mut(position..) {
            if entry.op.action != Action::Flush {
                entry.op.action = Action::Noop;
            }
            if entry.completion.report != Report::Next {
                let first = outcomes.take_error(entry.number).err().unwrap_or(error);
                return outcomes.errors.push((entry.number, first));
            }
        }
    }

    /// Ends every entry, because the world has failed with `error`.
    pub(super) fn cancel(
        &mut self,
        engine: &Engine,
        endpoint: Endpoint,
        error: &Error,
        outcomes: &mut Outcomes,
    ) {
        for Entry { op, memory, completion, number } in self.entries.drain(..) {
            let mut free = true;
            while let Some(&(ticket, _)) = self.tickets.front().filter(|(_, of)| *of == number) {
                // SAFETY: the ticket is not spent, and leaves the list here.
                free &= unsafe { abandon(engine, op.window(&memory, endpoint), ticket) };
                self.tickets.pop_front();
            }
            if !free && op.len > 0 && completion.borrows {
                engine.abort_stranded(error);
            }
            if !free {
                std::mem::forget(completion.buffer_owner.clone());
            }
            let result = (completion.report == Report::Request).then(|| Err(error.clone()));
            outcomes
                .buffer_owners
                .extend(completion.buffer_owner.map(|buffer_owner| (buffer_owner, result)));
        }
        (self.posted, self.split) = ((0, 0), None);
        self.buffer.reset();
    }
}
