//! Atomic domains, and operations on one cell.

mod requests;
mod slices;

use std::{fmt, ops::Deref, slice, sync::Arc};

use super::{
    Exclusive, Handle, Region,
    domain::{Domain, Form, check_ops},
};
use crate::{
    backend::{AtomicCost, Site, cpu},
    collective::{Sequence, Signature},
    error::Result,
    memory::Origin,
    number::Number,
    op::{AtomicOp, Ops},
    record::Kind,
    request::Request,
    transfer::{Action, Op},
};

/// The operations that a rank spins on. Where others need its progress, they must drive some.
const POLLING: Ops = Ops::LOAD.union(Ops::SWAP).union(Ops::COMPARE_SWAP);

/// A region whose cells are updated atomically, by a set of operations that was declared up front.
///
/// The team picks one path for the whole set (CPU, library, or the cell's owner), because the
/// paths are not atomic with respect to each other. So use one domain for any one cell. Puts and
/// gets, which this derefs to, are not atomic.
///
/// An operation that fetches has taken effect when it returns. Any other is like a put: it is
/// visible, and ordered with later operations, only after a flush.
#[derive(Clone)]
pub struct Atomics<T> {
    pub(super) region: Region<T>,
    pub(super) domain: Domain,
    /// The operations that may run on the CPU.
    inline: Ops,
}

impl<T: Number> Region<T> {
    /// Makes a domain for `ops` and loads on this region's elements. Collective, except on memory
    /// that one rank has [shared](crate::Team::share).
    #[track_caller]
    pub fn atomics(&self, ops: Ops) -> Result<Atomics<T>> {
        let _call = self.access.engine().enter("atomics", Kind::Collective(0));
        self.atomics_async(ops).wait()
    }

    /// [`atomics`](Self::atomics), without blocking.
    #[track_caller]
    pub fn atomics_async(&self, ops: Ops) -> Request<Atomics<T>> {
        let _call = self.access.engine().enter("atomics_async", Kind::Collective(0));
        let region = self.clone();
        let vote = check_ops(T::SCALAR, ops).and_then(|()| self.require_alignment(size_of::<T>()));
        if matches!(self.handle().memory.origin, Origin::Shared | Origin::Opened) {
            return Request::ready(
                vote.map(|()| Atomics::new(region, Domain::without_library(ops, false))),
            );
        }
        self.team().spawn(|_, sequence| async move {
            let domain = agree_on_domain::<T>(region.handle(), sequence, ops, vote).await?;
            Ok(Atomics::new(region, domain))
        })
    }
}

async fn agree_on_domain<T: Number>(
    handle: &Arc<Handle>,
    sequence: Sequence,
    ops: Ops,
    vote: Result<()>,
) -> Result<Domain> {
    let (region, all) = (handle.memory.id.object, ops | Ops::LOAD);
    let signature =
        Signature::of::<T>("atomics").detail(format_args!("with {all} on region {region}"));
    let mut collective = sequence.begin(&handle.team.0, signature).await?;
    Domain::agree(&mut collective, handle, T::SCALAR, ops, vote).await
}

macro_rules! shorthands {
    ($($op:ident: $update:ident, $fetch:ident, $what:literal;)*) => {$(
        #[doc = concat!($what, ".")]
        #[inline(always)]
        #[track_caller]
        pub fn $update(&self, rank: usize, index: usize, operand: T) -> Result<()> {
            self.update(rank, index, AtomicOp::$op, operand)
        }

        #[doc = concat!($what, ", and returns what the cell held.")]
        #[inline(always)]
        #[track_caller]
        pub fn $fetch(&self, rank: usize, index: usize, operand: T) -> Result<T> {
            self.fetch(rank, index, AtomicOp::$op, operand)
        }
    )*};
}

impl<T: Number> Atomics<T> {
    pub(super) fn new(region: Region<T>, domain: Domain) -> Self {
        let inline = match domain.cost {
            AtomicCost { site: Site::Cpu, .. } => domain.ops,
            AtomicCost { cpu_coherent: true, .. } => domain.ops - POLLING,
            _ => Ops::empty(),
        };
        Self { region, domain, inline }
    }

    /// The operations that were declared.
    pub fn ops(&self) -> Ops {
        self.domain.ops
    }

    /// The path that the team has chosen, the same on every member.
    pub fn cost(&self) -> AtomicCost {
        self.domain.cost
    }

    /// A handle to the same cells whose operations belong to `context`.
    pub fn in_context(&self, context: &crate::Context) -> Self {
        Self::new(self.region.in_context(context), self.domain)
    }

    /// [`Region::exclusive`], during which no rank can use atomics on the region.
    #[track_caller]
    pub fn exclusive(&mut self) -> Result<Exclusive<'_, T>> {
        self.region.exclusive()
    }

    /// [`exclusive`](Self::exclusive), without blocking.
    #[track_caller]
    pub fn exclusive_async(&mut self) -> impl Future<Output = Result<Exclusive<'_, T>>> + Send {
        self.region.exclusive_async()
    }

    /// Reads a cell.
    #[inline(always)]
    #[track_caller]
    pub fn load(&self, rank: usize, index: usize) -> Result<T> {
        self.fetch(rank, index, AtomicOp::Load, T::default())
    }

    shorthands! {
        Add: add, fetch_add, "Adds `operand` to a cell";
        Min: min, fetch_min, "Lowers a cell to `operand`";
        Max: max, fetch_max, "Raises a cell to `operand`";
        And: and, fetch_and, "Clears the bits of a cell that `operand` lacks";
        Or: or, fetch_or, "Sets the bits of a cell that `operand` has";
        Xor: xor, fetch_xor, "Flips the bits of a cell that `operand` has";
    }

    /// Writes a cell.
    #[inline(always)]
    #[track_caller]
    pub fn store(&self, rank: usize, index: usize, value: T) -> Result<()> {
        self.update(rank, index, AtomicOp::Store, value)
    }

    /// Writes a cell, and returns what it held.
    #[inline(always)]
    #[track_caller]
    pub fn swap(&self, rank: usize, index: usize, value: T) -> Result<T> {
        self.fetch(rank, index, AtomicOp::Swap, value)
    }

    /// Writes `value` to a cell if its bits are those of `expected`, and returns what it held.
    #[inline(always)]
    #[track_caller]
    pub fn compare_swap(&self, rank: usize, index: usize, expected: T, value: T) -> Result<T> {
        self.one(rank, index, AtomicOp::CompareSwap, Form::Compare, [value, expected])
    }

    /// Applies `op` to a cell: any operation but load, swap and compare-swap.
    #[inline(always)]
    #[track_caller]
    pub fn update(
        &self,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operand: T,
    ) -> Result<()> {
        self.one(rank, index, op.into(), Form::Update, [operand; 2]).map(drop)
    }

    /// Applies `op` to a cell and returns what it held: any operation but store and compare-swap.
    #[inline(always)]
    #[track_caller]
    pub fn fetch(
        &self,
        rank: usize,
        index: usize,
        op: impl Into<AtomicOp>,
        operand: T,
    ) -> Result<T> {
        self.one(rank, index, op.into(), Form::Fetch, [operand; 2])
    }

    /// Describes `op` on one cell, whose operand, expected value and old value are in `cells`.
    #[inline(always)]
    pub(super) fn on_one(
        &self,
        op: AtomicOp,
        form: Form,
        [operand, expected, old]: &mut [T; 3],
    ) -> Result<Op> {
        let inputs = [slice::from_ref(operand), slice::from_ref(expected)];
        self.domain.operation(op, form, inputs, slice::from_mut(old))
    }

    #[inline(always)]
    #[track_caller]
    fn one(
        &self,
        rank: usize,
        index: usize,
        op: AtomicOp,
        form: Form,
        [operand, expected]: [T; 2],
    ) -> Result<T> {
        match self.mapped(rank, index, 1) {
            Some(at) if self.inline.has(op) && form.allows(op) => {
                // SAFETY: the cell is in bounds, and a domain is made only on aligned cells.
                Ok(unsafe { cpu::atomic(at, op, operand, expected) })
            }
            _ if form == Form::Update
                && self.access.context.is_batching()
                && self.try_batch(rank, index, op, operand) =>
            {
                Ok(operand)
            }
            _ => self.routed(rank, index, op, form, operand, expected),
        }
    }

    #[inline(never)]
    fn try_batch(&self, rank: usize, index: usize, op: AtomicOp, operand: T) -> bool {
        let mut update = Op::put(slice::from_ref(&operand));
        (update.action, update.coherent) =
            (Action::Atomic(T::SCALAR, op), self.domain.cost.cpu_coherent);
        let is_allowed = self.domain.ops.has(op) && Form::Update.allows(op);
        // SAFETY: the operand outlives the call.
        is_allowed && unsafe { self.access.try_batch(update, (rank, index), size_of::<T>()) }
    }

    #[inline(never)]
    #[track_caller]
    fn routed(
        &self,
        rank: usize,
        index: usize,
        op: AtomicOp,
        form: Form,
        operand: T,
        expected: T,
    ) -> Result<T> {
        let mut cells = [operand, expected, T::default()];
        let atomic = self.on_one(op, form, &mut cells)?;
        // SAFETY: the buffers outlive the blocking call, and the cells are aligned.
        unsafe { self.access.run(atomic, (rank, index), size_of::<T>()) }?;
        // Only an operation on a distant cell has waited, and so served others, on its way.
        if POLLING.has(op)
            && (rank == self.team().rank() || !self.handle().memory.mapped(rank).is_null())
        {
            self.team().engine().progress_now_and_then();
        }
        Ok(cells[2])
    }
}

impl<T> Deref for Atomics<T> {
    type Target = Region<T>;

    #[inline(always)]
    fn deref(&self) -> &Region<T> {
        &self.region
    }
}

impl<T> fmt::Debug for Atomics<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Atomics({}) of {:?}", self.domain.ops, self.region)
    }
}
