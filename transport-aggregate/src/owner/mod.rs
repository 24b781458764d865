//! Built-in actions on a region, which any wait applies as they arrive.

mod action;
mod changed;
mod counts;
mod library;
mod local;
mod partitions;

use std::sync::Arc;

pub(crate) use action::{Action, Assign, Read, Update};
pub(crate) use library::Library;
pub use local::Lender;
pub(crate) use local::Local;
use transport_core::{Result, Team, backend::Work, extend};

use self::changed::Changed;
use crate::{
    protocol::{Format, Outgoing, Plan, Segment, Sink, malformed},
    push::{Answers, Records},
};

/// What applies records.
pub(crate) enum Executor<A: Action> {
    Cpu(Local<A::Cell>),
    Library(Library<A>),
}

/// Puts off updates of cells `T` by operands `V`, to wait less for memory.
pub(crate) trait Deferred<T, V>: Send {
    /// Takes `records` on, or says that it has not.
    fn try_defer(&mut self, cells: &mut [T], records: Records<'_, V>) -> Result<bool>;

    /// Brings the cells up to date.
    fn settle(&mut self, cells: &mut [T]);
}

pub(crate) struct Owner<A: Action> {
    action: A,
    executor: Executor<A>,
    changed: Option<Changed>,
    deferred: Option<Box<dyn Deferred<A::Cell, A::Operand>>>,
    answers: Arc<Answers<A::Cell>>,
    /// How many buffers may await their answers.
    batches: usize,
    team: Team,
}

impl<A: Action> Owner<A> {
    /// `len` is the length of this rank's part, in which it may have to `notice` changes.
    pub(crate) fn new(
        team: &Team,
        (action, executor): (A, Executor<A>),
        (len, notice): (usize, bool),
        answers: Arc<Answers<A::Cell>>,
        plan: &Plan,
    ) -> Self {
        let is_unseen = !notice && matches!(executor, Executor::Cpu(Local::Lent(_)));
        let deferred = is_unseen.then(|| action.deferred(len, plan.budget / 4)).flatten();
        let (changed, batches) = (notice.then(|| Changed::new(len)), plan.max_pending());
        Self { action, executor, changed, deferred, answers, batches, team: team.clone() }
    }

    /// Says whether `records` have been put off. If they fetch, all earlier ones are applied.
    fn try_defer(&mut self, records: Records<'_, A::Operand>, fetch: bool) -> Result<bool> {
        match (&mut self.deferred, &self.executor) {
            _ if fetch => self.settle().map(|()| false),
            (Some(deferred), Executor::Cpu(Local::Lent(lent))) => {
                lent.with(|cells| deferred.try_defer(cells, records))?
            }
            _ => Ok(false),
        }
    }
}

impl<A: Action> Sink for Owner<A> {
    fn deliver(&mut self, segment: Segment<'_>, out: &mut Outgoing) -> Result<()> {
        let (label, (token, payload)) = (segment.label, segment.split_token()?);
        if let (Format::Answer, Some(token)) = (label.format, token) {
            extend::charge(&self.team, Work::Push, self.answers.accept(token, payload)?);
            return Ok(());
        }
        if let (Format::Notice, Some(changed)) = (label.format, &mut self.changed) {
            let mut indices = payload.chunks_exact(8).map(bytemuck::pod_read_unaligned::<u64>);
            let marked = indices.try_for_each(|index| changed.mark(index.try_into().ok()?));
            return marked.ok_or_else(|| malformed("a notice"));
        }
        let records = Records::parse(label.format, payload)?;
        if self.try_defer(records, token.is_some())? {
            extend::charge(&self.team, Work::Plain, records.len());
            return Ok(());
        }
        match &mut self.executor {
            Executor::Library(library) => {
                library.start(self.action, (label, token), records, self.changed.is_some())
            }
            Executor::Cpu(local) => {
                let len = records.len() * size_of::<A::Cell>();
                let answer = token.map(|_| out.reply(label.source, Format::Answer, token, len));
                let work = local.apply(
                    self.action,
                    records,
                    answer.transpose()?,
                    self.changed.as_mut(),
                )?;
                extend::charge(&self.team, work, records.len());
                Ok(())
            }
        }
    }

    fn has_room(&self) -> bool {
        !matches!(&self.executor, Executor::Library(library) if !library.has_room())
    }

    fn allows_pushing(&self) -> bool {
        self.answers.awaited() < self.batches
    }

    fn is_idle(&self) -> bool {
        !matches!(&self.executor, Executor::Library(library) if !library.is_idle())
    }

    fn awaited(&self) -> Option<usize> {
        self.answers.awaited_digit()
    }

    fn poll(&mut self, out: &mut Outgoing, ending: bool) -> Result<bool> {
        match &mut self.executor {
            Executor::Library(library) => library.poll(self.action, out, ending),
            Executor::Cpu(_) => Ok(false),
        }
    }

    fn settle(&mut self) -> Result<()> {
        match (&mut self.deferred, &self.executor) {
            (Some(deferred), Executor::Cpu(Local::Lent(lent))) => {
                lent.with(|cells| deferred.settle(cells))
            }
            _ => Ok(()),
        }
    }

    fn end_round(&mut self, list: &mut Vec<usize>) {
        if let Executor::Library(library) = &mut self.executor {
            library.end_round();
        }
        if let Some(changed) = &mut self.changed {
            changed.drain_into(list);
        }
    }
}
