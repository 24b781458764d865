//! The steps of opening a phase.

use std::{any::type_name, sync::Arc};

use transport_core::{
    Context, Element, Error, Result, Team,
    extend::{Lent, Loan},
};

use super::{Array, session::Session};
use crate::{
    Choice, Mode, Strategy,
    aggregator::Aggregator,
    owner::{Action, Executor, Lender, Library, Local, Owner},
    protocol::Plan,
    push::{Answers, Bounds, DirectOp},
};

pub(super) enum Target<'a, R> {
    Unique(&'a mut R),
    Shared(&'a R),
}

impl<R> Target<'_, R> {
    pub(super) fn get(&self) -> &R {
        match self {
            Self::Unique(array) => array,
            Self::Shared(array) => array,
        }
    }
}

/// Whether a phase closes the region. The direct strategy needs it open.
pub(super) fn closes_region(mode: Mode, chosen: &Result<(Choice, Plan)>) -> bool {
    mode == Mode::Exclusive
        && !chosen.as_ref().is_ok_and(|(choice, _)| choice.strategy == Strategy::Direct)
}

/// Fails the world if an opening is dropped, as the others go on to wait for this rank's part.
struct Unopened(Option<Team>);

impl Unopened {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for Unopened {
    fn drop(&mut self) {
        let reason = "an aggregation phase was dropped without `finish`, while it was opening";
        self.0.iter().for_each(|team| team.fail(Error::Closed(reason.into())));
    }
}

enum Started<E, S> {
    Exclusive(E),
    Shared(S),
}

/// Opens the channel, completes earlier operations, and may `close` the region. It takes its place
/// among the team's collectives at once.
pub(super) fn begin<'a, T: Element, R: Array<T>>(
    target: Target<'a, R>,
    (call, detail): (&'static str, String),
    chosen: Result<(Choice, Plan)>,
    close: bool,
) -> impl Future<Output = Result<(Session<'a, T>, Option<Lent<T>>)>> + Send {
    let region = target.get().as_region();
    let (team, bounds) = (region.team().clone(), Bounds::of(region));
    let (opening, complete) =
        Aggregator::prepare(&team, call, format_args!("of {}{detail}", type_name::<T>()), chosen);
    let opening = match target {
        Target::Unique(array) if close => Started::Exclusive(array.enter(opening)),
        _ => Started::Shared(opening.shared(&team)),
    };
    let mut guard = Unopened(Some(team));
    async move {
        let (channel, exclusive) = match opening {
            Started::Exclusive(opening) => match opening.await {
                Ok((channel, exclusive)) => (Ok(channel), Some(exclusive)),
                Err(error) => (Err(error), None),
            },
            Started::Shared(opening) => (opening.await, None),
        };
        guard.disarm();
        let (aggregator, choice) = complete(channel)?;
        let (loan, lent) = exclusive.map(Loan::new).unzip();
        Ok((Session { aggregator, choice, bounds, loan, is_finished: false }, lent))
    }
}

/// A phase with a built-in action.
pub(super) struct Opened<'a, T, V> {
    pub(super) session: Session<'a, T>,
    pub(super) local: Local<T>,
    pub(super) len: usize,
    pub(super) answers: Arc<Answers<T>>,
    pub(super) direct_op: Option<Box<DirectOp<V>>>,
}

/// What a built-in action needs, taken from the region before that is closed.
pub(super) struct Setup<A: Action> {
    pub(super) action: A,
    pub(super) notice: bool,
    /// What applies records, unless the region is lent.
    pub(super) local: Local<A::Cell>,
    pub(super) len: usize,
    /// Set if records must go through the library.
    pub(super) library: Option<(A::Handle, Context)>,
}

impl<A: Action<Handle: Clone>> Setup<A> {
    /// Makes the phase ready to receive.
    pub(super) fn install<'a>(
        self,
        session: Session<'a, A::Cell>,
        lent: Option<Lent<A::Cell>>,
    ) -> Opened<'a, A::Cell, A::Operand> {
        let Self { action, notice, local, len, library } = self;
        let (aggregator, answers) = (&session.aggregator, Arc::new(Answers::new()));
        let team: &Team = aggregator.team();
        let local = lent.map_or(local, |lent| Local::Lent(Lender::of(lent)));
        // To notice a change takes a fetch, and fetches are only pipelined in batches.
        let direct_op = library.as_ref().filter(|_| !notice).map(|(handle, _)| {
            let handle = handle.clone();
            Box::new(move |rank, index, operand| action.direct(&handle, rank, index, operand)) as _
        });
        let executor = match library {
            Some((handle, context)) => Executor::Library(Library::new(handle, context)),
            None => Executor::Cpu(local.clone()),
        };
        let owner =
            Owner::new(team, (action, executor), (len, notice), answers.clone(), &aggregator.plan);
        aggregator.install(Box::new(owner), session.choice.strategy == Strategy::Direct);
        Opened { session, local, len, answers, direct_op }
    }
}
