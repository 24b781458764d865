//! Counting and recording an operation, once its route has been chosen.

use super::access::Access;
use crate::{
    engine::Engine,
    memory::RegionState,
    op::AtomicOp,
    record::{self, Entered, Kind},
    transfer::{Action, Op, Route},
};

/// A mapped operation of up to this many bytes takes less time than reading the clock does.
const UNTIMED_BYTES: usize = 1024;

/// The name of the method that most likely made `op`.
fn call_name(op: &Op) -> &'static str {
    let Action::Atomic(_, atomic) = op.action else { return op.name() };
    match atomic {
        _ if op.is_write() => atomic.name(),
        AtomicOp::Add => "fetch_add",
        AtomicOp::Min => "fetch_min",
        AtomicOp::Max => "fetch_max",
        AtomicOp::And => "fetch_and",
        AtomicOp::Or => "fetch_or",
        AtomicOp::Xor => "fetch_xor",
        _ => atomic.name(),
    }
}

impl Access {
    /// Begins the user's call of `op`. Only one that `blocks` can join a batch.
    #[inline(always)]
    #[track_caller]
    pub(super) fn observe(&self, op: &Op, blocks: bool) -> Entered {
        if self.engine().is_observed { self.begin_observed(op, blocks) } else { Entered::NESTED }
    }

    #[cold]
    #[track_caller]
    fn begin_observed(&self, op: &Op, blocks: bool) -> Entered {
        let engine = self.engine();
        let name = call_name(op);
        let mut entered = engine.locate(name);
        let is_mapped = op.route == Route::Mapped;
        let is_batched = blocks && !is_mapped && self.context.batches(op);
        let kind = match op.is_write() {
            true if !is_mapped && !is_batched && op.could_be_batched(engine) => Kind::SmallWrite,
            true => Kind::Write,
            false => Kind::Other,
        };
        engine.observe(op, &self.handle.memory, is_batched);
        let is_brief = is_batched || is_mapped && op.len <= UNTIMED_BYTES;
        engine.record_call(&mut entered, kind, !is_brief);
        entered
    }
}

impl Engine {
    /// Adds `op` to the counters, and to the figures of the call that this thread is in.
    pub(crate) fn observe(&self, op: &Op, memory: &RegionState, is_batched: bool) {
        match op.action {
            Action::Put => {
                self.count(|tally| &tally.puts, 1);
                self.count(|tally| &tally.bytes_put, op.len);
            }
            Action::Atomic(scalar, _) => self.count(|tally| &tally.atomics, op.len / scalar.size()),
            _ => {
                self.count(|tally| &tally.gets, 1);
                self.count(|tally| &tally.bytes_got, op.len);
            }
        }
        self.record(|figures| {
            let route = match op.route {
                _ if is_batched => record::Route::Batched,
                Route::Mapped => record::Route::Mapped,
                Route::Library => record::Route::Native,
                Route::Messages => record::Route::Owner,
            };
            let target = Some(op.peer(memory)).filter(|&peer| peer != self.startup.rank);
            figures.add(route, target, op.len);
        });
    }
}
