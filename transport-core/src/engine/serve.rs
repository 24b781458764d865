//! The owner's side of operations that travel by message.

use std::{collections::HashMap, ptr};

use super::Engine;
use crate::{
    backend::cpu,
    error::{Error, Result},
    transfer::{Action, Op, Route},
    wire::{Header, Kind, ObjectId, Run},
};

/// How many records ahead a cell is fetched into the cache.
const PREFETCH: usize = 16;

#[derive(Default)]
pub(super) struct Server {
    reply: Vec<u8>,
    /// Refusals of runs that expect no reply, kept for the next flush of their context.
    unreported: HashMap<(usize, u64, ObjectId), Error>,
}

impl Server {
    pub(super) fn serve(
        &mut self,
        engine: &Engine,
        header: &Header,
        mut runs: &[u8],
    ) -> Result<()> {
        while !runs.is_empty() {
            let parsed = parse(&mut runs, engine.limits.payload);
            let is_answered = runs.is_empty() && header.token != 0;
            let Some((run, action, records)) =
                parsed.filter(|(run, ..)| run.replies() == is_answered)
            else {
                return Err(header.malformed());
            };
            self.reply.clear();
            let sender = (header.source(), header.offset, run.region);
            let outcome = match action {
                Action::Flush => self.unreported.remove(&sender).map_or(Ok(()), Err),
                _ => self.execute(engine, &run, action, records),
            };
            let answer = |kind, bytes: &[u8]| {
                let reply = Header::new(kind, run.region, header.token);
                engine.post(header.source(), reply, [bytes, &[]]).map(drop)
            };
            match outcome {
                Err(error) if error.is_fatal() => return Err(error),
                Ok(()) if !is_answered => {}
                Err(error) if !is_answered => drop(self.unreported.insert(sender, error)),
                Ok(()) => answer(Kind::Reply, &self.reply)?,
                Err(error) => answer(Kind::Refusal, error.to_string().as_bytes())?,
            }
        }
        Ok(())
    }

    fn execute(
        &mut self,
        engine: &Engine,
        run: &Run,
        action: Action,
        records: &[u8],
    ) -> Result<()> {
        let memory = engine.memories.find(run.region);
        let memory = memory.ok_or_else(|| Error::Closed("the memory has been detached".into()))?;
        let (len, size) = (run.block as usize, run.record_size());
        self.reply.resize(usize::from(run.fetches) * len * run.records as usize, 0);
        let (align, auditor) = match action {
            Action::Atomic(scalar, _) => (scalar.size(), memory.local.auditor()),
            _ => (1, None),
        };
        let results = self.reply.as_mut_ptr();
        memory.local.share(|base, bytes| {
            for record in records.chunks_exact(size) {
                let offset = offset_of(record).unwrap_or(usize::MAX);
                let address = base.addr().wrapping_add(offset);
                if offset > bytes || len > bytes - offset || address & (align - 1) != 0 {
                    let reason =
                        format!("{len} bytes at offset {offset} do not fit in its {bytes}");
                    return Err(Error::Invalid(reason));
                }
                if let Some(auditor) = auditor {
                    auditor.cpu_atomic(address, len);
                }
            }
            // SAFETY: every record is in bounds and aligned, and the reply has room for each result.
            unsafe { apply(base, (run, action, records), results) };
            Ok(())
        })?
    }
}

/// # Safety
/// The run must come from [`parse`], its records fit the part at `base`, and `results` have room for
/// whatever it fetches.
unsafe fn apply(base: *mut u8, (run, action, records): (&Run, Action, &[u8]), results: *mut u8) {
    let (len, size) = (run.block as usize, run.record_size());
    let records = records.chunks_exact(size).enumerate().map(|(number, record)| {
        if let Some(later) = records.get((number + PREFETCH) * size..).and_then(offset_of) {
            cpu::prefetch(base.wrapping_add(later));
        }
        (offset_of(record).unwrap_or_default(), record[Run::OFFSET..].as_ptr())
    });
    // SAFETY: the caller's promise; and a run that parses has the inputs that its action needs.
    unsafe {
        if let Action::Atomic(scalar, op) = action
            && (run.inputs, run.fetches, len) == (1, 0, scalar.size())
        {
            return cpu::update_each(
                scalar,
                op,
                records.map(|(offset, operand)| (base.add(offset), operand)),
            );
        }
        for (number, (offset, inputs)) in records.enumerate() {
            let mut op = Op { offset, len, input: inputs, ..Op::new(action, Route::Mapped, 0) };
            if run.inputs == 0 {
                op.input = ptr::null();
            } else if run.inputs == 2 {
                op.expected = inputs.add(len);
            }
            if run.fetches != 0 {
                op.output = results.add(number * len);
            }
            op.execute(base);
        }
    }
}

#[inline(always)]
fn offset_of(record: &[u8]) -> Option<usize> {
    usize::try_from(u64::from_ne_bytes(*record.first_chunk()?)).ok()
}

/// Takes a run and its records from `bytes`, if its fields agree and a reply could hold its cells.
fn parse<'a>(bytes: &mut &'a [u8], max_payload: usize) -> Option<(Run, Action, &'a [u8])> {
    let run: Run = bytemuck::pod_read_unaligned(bytes.split_off(..Run::SIZE)?);
    let action = run.action()?;
    let count = run.records as usize;
    (run.block as usize).checked_mul(count).filter(|&cells| cells <= max_payload)?;
    Some((run, action, bytes.split_off(..run.record_size().checked_mul(count)?)?))
}
