//! Phases on memory that is no region, and so is reached only through its owner.

use std::{any::type_name, marker::PhantomData};

use transport_core::{AtomicOp, Element, Number, Result, Team};

use super::{
    Apply, Gather, Phase,
    open::{Opened, Setup},
    opener::check_aggregates,
    session::Session,
};
use crate::{
    Kind, Options, Strategy,
    aggregator::Aggregator,
    choice::choose,
    owner::{Action, Assign, Lender, Local, Read, Update},
    protocol::ItemSize,
    push::Bounds,
};

/// A phase that is about to be opened. Each method is collective.
pub struct Private<'a, T> {
    /// Its members.
    pub team: &'a Team,
    /// This rank's cells.
    pub cells: Lender<T>,
    /// How many they are.
    pub len: usize,
    /// The most that any member has. The caller checks its indices: one that is past its owner's
    /// cells fails the world.
    pub longest: usize,
    /// What the members must agree on.
    pub detail: String,
}

impl<'a, T: Element> Private<'a, T> {
    /// A phase of updates by `op`.
    pub fn aggregate(self, call: &'static str, op: AtomicOp) -> Result<Phase<'a, T>>
    where
        T: Number,
    {
        self.open(call, check_aggregates(op), Kind::Atomics, Update(op, PhantomData))
            .map(Phase::new)
    }

    /// A phase of assignments.
    pub fn scatter(self) -> Result<Phase<'a, T>> {
        self.open("scatter", Ok(()), Kind::Assignments, Assign(PhantomData)).map(Phase::new)
    }

    /// A phase of reads.
    pub fn gather(self) -> Result<Gather<'a, T>> {
        self.open("gather", Ok(()), Kind::Gathers, Read(PhantomData)).map(Gather::new)
    }

    /// A phase in which the owner calls `action`.
    pub fn apply<V: Element>(
        self,
        action: impl FnMut(usize, &mut T, V) + Send + 'a,
    ) -> Result<Apply<'a, T, V>> {
        let item_size = ItemSize::records(0, size_of::<V>());
        let detail = format!("{} with {}", self.detail, type_name::<V>());
        let this = Self { detail, ..self };
        Ok(Apply::new(this.begin("apply", Ok(()), (Kind::Items, item_size))?, this.cells, action))
    }

    fn open<A: Action<Cell = T, Handle: Clone>>(
        self,
        call: &'static str,
        vote: Result<()>,
        kind: Kind,
        action: A,
    ) -> Result<Opened<'a, T, A::Operand>> {
        let item_size = ItemSize::records(size_of::<T>(), size_of::<A::Operand>());
        let session = self.begin(call, vote, (kind, item_size))?;
        let local = Local::Lent(self.cells);
        Ok(Setup { action, notice: false, local, len: self.len, library: None }
            .install(session, None))
    }

    fn begin(
        &self,
        call: &'static str,
        vote: Result<()>,
        (kind, item_size): (Kind, ItemSize),
    ) -> Result<Session<'a, T>> {
        let Self { team, longest, detail, .. } = self;
        let chosen =
            choose(team, kind, None, item_size, Options::new().strategy(Strategy::Buffered));
        let (mut opening, complete) = Aggregator::prepare(
            team,
            call,
            format_args!("of {} {detail}", type_name::<T>()),
            chosen,
        );
        opening.handler = vote.and(opening.handler);
        let (aggregator, choice) = complete(opening.shared(team).wait())?;
        let bounds = Bounds::equal(*longest);
        Ok(Session { aggregator, choice, bounds, loan: None, is_finished: false })
    }
}
