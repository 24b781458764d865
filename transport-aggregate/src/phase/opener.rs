//! Choosing what kind of phase to open.

use std::{any::type_name, borrow::Borrow, fmt, marker::PhantomData};

use transport_core::{
    AtomicOp, Atomics, Context, Element, Error, Number, Region, Result, Team, extend::Shared,
    record,
};

use super::{
    Apply, Array, Gather, Phase,
    open::{Opened, Setup, Target, begin, closes_region},
    probe,
};
use crate::{
    Choice, Kind, Mode, Options, Strategy,
    aggregator::block_on,
    choice::choose,
    owner::{Action, Assign, Lender, Local, Read, Update},
    protocol::{ItemSize, Plan},
};

/// A phase that is about to be opened, from [`Aggregate`](super::Aggregate).
///
/// Each method is collective, and fails on all members unless they open the same kind of phase
/// with the same outcome of options and settings. An `_async` one takes its place among the
/// team's collectives when it is called, and dropping its future fails this rank's world.
#[must_use = "it opens nothing until one of its methods is called"]
pub struct Opener<'a, T, R> {
    target: Target<'a, R>,
    options: Options,
    element: PhantomData<fn() -> T>,
}

impl<'a, T: Element, R: Array<T>> Opener<'a, T, R> {
    pub(super) fn unique(array: &'a mut R, options: Options) -> Self {
        Self { target: Target::Unique(array), options, element: PhantomData }
    }

    pub(super) fn shared(array: &'a R, options: Options) -> Self {
        let options = options.mode(Mode::Shared);
        Self { target: Target::Shared(array), options, element: PhantomData }
    }

    fn region(&self) -> &Region<T> {
        self.target.get().as_region()
    }

    fn team(&self) -> Team {
        self.region().team().clone()
    }

    /// Opens a phase of atomic updates by `op`, which the domain must have declared: add, min,
    /// max, and, or, xor or swap.
    #[track_caller]
    pub fn aggregate(self, op: impl Into<AtomicOp>) -> Result<Phase<'a, T>>
    where
        T: Number,
        R: Borrow<Atomics<T>>,
    {
        let _call = record::enter_collective(self.region().team(), "aggregate");
        block_on(&self.team(), "aggregate", self.aggregate_async(op.into()))
    }

    /// [`aggregate`](Self::aggregate), without blocking.
    #[track_caller]
    pub fn aggregate_async<O: Into<AtomicOp>>(
        self,
        op: O,
    ) -> impl Future<Output = Result<Phase<'a, T>>> + Send + use<'a, T, R, O>
    where
        T: Number,
        R: Borrow<Atomics<T>>,
    {
        let _call = record::enter_collective(self.region().team(), "aggregate");
        let (op, atomics): (_, &Atomics<T>) = (op.into(), self.target.get().borrow());
        let (cost, item_size) = (atomics.cost(), ItemSize::records(size_of::<T>(), size_of::<T>()));
        let chosen = check_op(atomics, op).and_then(|()| {
            choose(atomics.team(), Kind::Atomics, Some(cost), item_size, self.options)
        });
        let strategy = chosen.as_ref().map_or(Strategy::Buffered, |(choice, _)| choice.strategy);
        let is_incoherent = self.options.mode == Mode::Shared && !cost.cpu_coherent;
        let library = (strategy == Strategy::Direct || is_incoherent).then(|| {
            let context = atomics.team().context();
            (atomics.in_context(&context), context)
        });
        let probed = (strategy == Strategy::Auto).then(|| atomics.clone());
        let names = ("aggregate", format!(" with {op}"));
        let opening = self.open(names, chosen, Update(op, PhantomData), library);
        async move {
            let mut opened = opening.await?;
            if let Some(atomics) = probed {
                probe::settle(&mut opened.session, &atomics).await?;
            }
            Ok(Phase::new(opened))
        }
    }

    /// Opens a phase of assignments. When buffered, a pusher's later assignment to a cell wins
    /// over its earlier one; any other two to one cell race as puts do.
    #[track_caller]
    pub fn scatter(self) -> Result<Phase<'a, T>> {
        let _call = record::enter_collective(self.region().team(), "scatter");
        block_on(&self.team(), "scatter", self.scatter_async())
    }

    /// [`scatter`](Self::scatter), without blocking.
    #[track_caller]
    pub fn scatter_async(self) -> impl Future<Output = Result<Phase<'a, T>>> + Send {
        let _call = record::enter_collective(self.region().team(), "scatter");
        let opening = self.open_plain("scatter", Kind::Assignments, Assign(PhantomData));
        async move { opening.await.map(Phase::new) }
    }

    /// Opens a phase of reads.
    #[track_caller]
    pub fn gather(self) -> Result<Gather<'a, T>> {
        let _call = record::enter_collective(self.region().team(), "gather");
        block_on(&self.team(), "gather", self.gather_async())
    }

    /// [`gather`](Self::gather), without blocking.
    #[track_caller]
    pub fn gather_async(self) -> impl Future<Output = Result<Gather<'a, T>>> + Send {
        let _call = record::enter_collective(self.region().team(), "gather");
        let opening = self.open_plain("gather", Kind::Gathers, Read(PhantomData));
        async move { opening.await.map(Gather::new) }
    }

    /// Opens a phase in which the owner of a cell calls `action` with its index, the cell and
    /// the pushed value. It needs exclusive mode, and is always buffered.
    #[track_caller]
    pub fn apply<V: Element>(
        self,
        action: impl FnMut(usize, &mut T, V) + Send + 'a,
    ) -> Result<Apply<'a, T, V>> {
        let _call = record::enter_collective(self.region().team(), "apply");
        block_on(&self.team(), "apply", self.apply_async(action))
    }

    /// [`apply`](Self::apply), without blocking.
    #[track_caller]
    pub fn apply_async<V: Element>(
        self,
        action: impl FnMut(usize, &mut T, V) + Send + 'a,
    ) -> impl Future<Output = Result<Apply<'a, T, V>>> + Send {
        let _call = record::enter_collective(self.region().team(), "apply");
        let is_exclusive = self.options.mode == Mode::Exclusive;
        let item_size = ItemSize::records(0, size_of::<V>());
        let chosen = match is_exclusive {
            true => choose(self.region().team(), Kind::Items, None, item_size, self.options),
            false => Err(Error::Invalid("a closure at the owner needs exclusive mode".into())),
        };
        let names = ("apply", format!(" with {}", type_name::<V>()));
        let opening = begin(self.target, names, chosen, is_exclusive);
        async move {
            let (session, lent) = opening.await?;
            let lent = lent.ok_or_else(|| Error::Protocol("the region was not closed".into()))?;
            Ok(Apply::new(session, Lender::of(lent), action))
        }
    }

    fn open_plain<A: Action<Cell = T, Handle = Region<T>>>(
        self,
        call: &'static str,
        kind: Kind,
        action: A,
    ) -> impl Future<Output = Result<Opened<'a, T, A::Operand>>> + Send {
        let (region, item_size) =
            (self.region(), ItemSize::records(size_of::<T>(), size_of::<A::Operand>()));
        let chosen = choose(region.team(), kind, None, item_size, self.options);
        let is_direct =
            chosen.as_ref().is_ok_and(|(choice, _)| choice.strategy == Strategy::Direct);
        let library = is_direct.then(|| {
            let context = region.team().context();
            (region.in_context(&context), context)
        });
        self.open((call, String::new()), chosen, action, library)
    }

    fn open<A: Action<Cell = T, Handle: Clone>>(
        self,
        (call, mut detail): (&'static str, String),
        chosen: Result<(Choice, Plan)>,
        action: A,
        library: Option<(A::Handle, Context)>,
    ) -> impl Future<Output = Result<Opened<'a, T, A::Operand>>> + Send {
        let (region, notice) = (self.region(), self.options.notice);
        let local = Local::Shared(Shared::new(region));
        let setup = Setup { action, notice, local, len: region.local_len(), library };
        if notice {
            detail += ", noticing changes";
        }
        let close = closes_region(self.options.mode, &chosen);
        let opening = begin(self.target, (call, detail), chosen, close);
        async move {
            let (session, lent) = opening.await?;
            Ok(setup.install(session, lent))
        }
    }
}

fn check_op<T: Number>(atomics: &Atomics<T>, op: AtomicOp) -> Result<()> {
    check_aggregates(op)?;
    let declared = atomics.ops();
    if declared.has(op) { Ok(()) } else { Err(Error::Undeclared { op, declared }) }
}

pub(super) fn check_aggregates(op: AtomicOp) -> Result<()> {
    if matches!(op, AtomicOp::Load | AtomicOp::Store | AtomicOp::CompareSwap) {
        let valid = "add, min, max, and, or, xor and swap can; see also gather, scatter and apply";
        return Err(Error::Invalid(format!("{op} cannot be aggregated: {valid}")));
    }
    Ok(())
}

impl<T, R> fmt::Debug for Opener<'_, T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opener").field("options", &self.options).finish_non_exhaustive()
    }
}
