//! Choosing the one path that all of a team's atomics on a region take.

use super::Handle;
use crate::{
    backend::{AtomicCost, Scalar, Scope, Site},
    collective::CollectiveOp,
    error::{Error, Result},
    memory::Origin,
    number::Number,
    op::{AtomicOp, Ops},
    transfer::{Action, Op, Route, same_length},
};

#[derive(Debug, Clone, Copy)]
pub(super) struct Domain {
    pub(super) ops: Ops,
    /// Where the operations run between the team's most distant members.
    pub(super) cost: AtomicCost,
}

impl Domain {
    pub(super) fn uses_library(&self) -> bool {
        !matches!(self.cost.site, Site::Owner | Site::Cpu)
    }

    /// A domain that needs no agreement, because the library has no part in it.
    pub(super) fn without_library(ops: Ops, mapped: bool) -> Self {
        let site = if mapped { Site::Cpu } else { Site::Owner };
        Self { ops: ops | Ops::LOAD, cost: AtomicCost::new(site, true) }
    }

    pub(super) async fn agree(
        collective: &mut CollectiveOp<'_>,
        handle: &Handle,
        scalar: Scalar,
        ops: Ops,
        vote: Result<()>,
    ) -> Result<Self> {
        let (memory, ops) = (&handle.memory, ops | Ops::LOAD);
        let scope = Scope::new(collective.team.same_node, memory.origin != Origin::Allocated);
        let costs =
            || ops.each().map(|op| collective.call.engine.capabilities(scope).atomic(scalar, op));
        let all_at = |site| costs().all(|cost| cost.site == site);
        let coherent = costs().all(|cost| cost.cpu_coherent);
        let in_library = costs().all(|cost| cost.site != Site::Owner)
            && memory.segment().window.as_ref().is_some_and(|window| window.can_mix(scalar, ops));

        let (segment, members) = (memory.segment(), memory.ranks.len());
        let (neighbours, by_library) =
            (|| segment.neighbours.members(), segment.count_library(members));
        let only_mapped = neighbours().filter(|&member| !segment.has_library(member)).count();
        let mut claims = [
            neighbours().count() == members,
            in_library && by_library == members,
            in_library && coherent && by_library + only_mapped == members,
            all_at(Site::Adapter),
            all_at(Site::Software),
        ]
        .map(u8::from);
        collective.agree_on(vote, &mut claims).await?;

        let [mapped, library, coherent, adapter, software] = claims.map(|claim| claim != 0);
        if mapped || !(library || coherent) {
            return Ok(Self::without_library(ops, mapped));
        }
        if !coherent {
            memory.set_routed();
        }
        let site = match (adapter, software) {
            (true, _) => Site::Adapter,
            (_, true) => Site::Software,
            _ => Site::Unknown,
        };
        Ok(Self { ops, cost: AtomicCost::new(site, coherent) })
    }
}

pub(super) fn check_ops(scalar: Scalar, ops: Ops) -> Result<()> {
    match ops.difference(scalar.ops()) {
        extra if extra.is_empty() => Ok(()),
        extra if Ops::all().contains(extra) => {
            Err(Error::Invalid(format!("{scalar} has no atomic {extra}")))
        }
        extra => Err(Error::Invalid(format!("{:#x} is no set of atomic operations", extra.bits()))),
    }
}

/// The kind of call that an operation was passed to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Update,
    Fetch,
    Compare,
}

impl Form {
    #[inline(always)]
    pub(super) fn allows(self, op: AtomicOp) -> bool {
        match op {
            AtomicOp::Store => self == Self::Update,
            AtomicOp::Load | AtomicOp::Swap => self == Self::Fetch,
            AtomicOp::CompareSwap => self == Self::Compare,
            _ => true,
        }
    }
}

impl Domain {
    #[inline]
    pub(super) fn check(&self, op: AtomicOp, form: Form) -> Result<()> {
        if !self.ops.has(op) {
            return Err(Error::Undeclared { op, declared: self.ops });
        }
        if !form.allows(op) {
            let call = if form == Form::Update { "an update" } else { "a fetch" };
            return Err(Error::Invalid(format!(
                "{op} cannot be {call}: it has a method of its own"
            )));
        }
        Ok(())
    }

    /// Describes `op` on these buffers. Only those that `form` uses are looked at.
    #[inline(always)]
    pub(super) fn operation<T: Number>(
        &self,
        op: AtomicOp,
        form: Form,
        [operands, expected]: [&[T]; 2],
        old: &mut [T],
    ) -> Result<Op> {
        self.check(op, form)?;
        let route = if self.uses_library() { Route::Library } else { Route::Messages };
        let mut atomic = Op::new(Action::Atomic(T::SCALAR, op), route, 0);
        (atomic.len, atomic.coherent) = (size_of_val(operands), self.cost.cpu_coherent);
        if op != AtomicOp::Load {
            atomic.input = operands.as_ptr().cast();
        }
        if form == Form::Compare {
            same_length("expected values", expected.len(), operands.len())?;
            atomic.expected = expected.as_ptr().cast();
        }
        if form != Form::Update {
            same_length("places for results", old.len(), operands.len())?;
            atomic.output = old.as_mut_ptr().cast();
        }
        Ok(atomic)
    }
}
