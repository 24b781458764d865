//! Applying records through the network library: this rank's own under the direct strategy, or
//! those that it owns where the CPU's atomics are not coherent with the library's.

use std::collections::VecDeque;

use transport_core::{Context, Request, Result};

use super::Action;
use crate::{
    protocol::{Format, Label, Outgoing},
    push::Records,
};

/// How many segments may be under way.
const DEPTH: usize = 4;

struct Job<A: Action> {
    request: Request<Vec<A::Cell>>,
    label: Label,
    token: Option<u64>,
    /// Kept if changes are to be noticed.
    records: Option<(Vec<usize>, Vec<A::Operand>)>,
}

pub(crate) struct Library<A: Action> {
    handle: A::Handle,
    context: Context,
    jobs: VecDeque<Job<A>>,
    flush: Option<Request<()>>,
    /// Whether a flush has been started since the last write.
    is_flushed: bool,
}

impl<A: Action> Library<A> {
    /// The operations of `handle` belong to `context`.
    pub(crate) fn new(handle: A::Handle, context: Context) -> Self {
        Self { handle, context, jobs: VecDeque::new(), flush: None, is_flushed: false }
    }

    pub(super) fn start(
        &mut self,
        action: A,
        (label, token): (Label, Option<u64>),
        records: Records<'_, A::Operand>,
        notice: bool,
    ) -> Result<()> {
        let mut lists = (Vec::with_capacity(records.len()), Vec::with_capacity(records.len()));
        records.visit(
            &mut lists,
            |_, _| (),
            |(indices, operands), index, operand| {
                indices.push(index);
                operands.push(operand);
                Some(())
            },
        )?;
        let records = notice.then(|| lists.clone());
        let request = action.start(&self.handle, label.target, lists, notice || token.is_some());
        self.jobs.push_back(Job { request, label, token, records });
        self.is_flushed = false;
        Ok(())
    }

    /// Pushers write without telling, so every round needs a flush.
    pub(super) fn end_round(&mut self) {
        self.is_flushed = false;
    }

    pub(super) fn has_room(&self) -> bool {
        self.jobs.len() < DEPTH
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_flushed && self.flush.is_none()
    }

    pub(super) fn poll(&mut self, action: A, out: &mut Outgoing, ending: bool) -> Result<bool> {
        let mut busy = false;
        while self.jobs.front().is_some_and(|job| job.request.is_done())
            && let Some(Job { request, label, token, records }) = self.jobs.pop_front()
        {
            let old = request.wait()?;
            if token.is_some() {
                let old = bytemuck::cast_slice(&old);
                out.reply(label.source, Format::Answer, token, old.len())?.copy_from_slice(old);
            }
            if let Some((indices, operands)) = records {
                let changes = |&at: &usize| action.changes(old[at], operands[at]);
                let changed: Vec<_> =
                    (0..old.len()).filter(changes).map(|at| indices[at] as u64).collect();
                for some in changed.chunks(out.longest_reply() / 8) {
                    let some = bytemuck::cast_slice(some);
                    out.reply(label.target, Format::Notice, None, some.len())?
                        .copy_from_slice(some);
                }
            }
            busy = true;
        }
        if ending && self.jobs.is_empty() && self.flush.is_none() && !self.is_flushed {
            (self.flush, self.is_flushed) = (Some(self.context.flush_async()), true);
        }
        if let Some(flush) = self.flush.take_if(|flush| flush.is_done()) {
            flush.wait()?;
            busy = true;
        }
        Ok(busy)
    }
}
