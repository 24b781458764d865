//! The owner's side of operations that travel by message.

use std::{collections::HashMap, ptr};

use super::Engine;
use crate::{
    backend::{Atomic, AtomicOp, Scalar, cpu},
    error::{Error, Result},
    wire::{Address, Header, Kind},
};

#[derive(Default)]
pub(super) struct Server {
    reply: Vec<u8>,
    /// Refusals of requests that expect no reply, kept for their sender's next flush.
    unreported: HashMap<(usize, Address), Error>,
}

impl Server {
    pub(super) fn serve(&mut self, engine: &Engine, header: &Header, payload: &[u8]) -> Result<()> {
        self.reply.clear();
        let sender = (header.source(), header.address);
        let outcome = match header.kind {
            Kind::Flush => self.unreported.remove(&sender).map_or(Ok(()), Err),
            _ => self.execute(engine, header, payload),
        };
        let answer = |kind, bytes: &[u8]| {
            let reply = Header::new(kind, header.address, header.token);
            engine.post(header.source(), reply, [bytes, &[]]).map(drop)
        };
        match outcome {
            Err(error) if error.is_fatal() => return Err(error),
            Ok(()) if header.token == 0 => {}
            Err(error) if header.token == 0 => drop(self.unreported.insert(sender, error)),
            Ok(()) => answer(Kind::Reply, &self.reply)?,
            Err(error) => answer(Kind::Refusal, error.to_string().as_bytes())?,
        }
        Ok(())
    }

    fn execute(&mut self, engine: &Engine, header: &Header, payload: &[u8]) -> Result<()> {
        let Some(request) = Request::parse(header, payload, engine.limits.payload) else {
            return Err(header.malformed());
        };
        let memory = engine.memories.find(header.address);
        let memory = memory.ok_or_else(|| Error::Closed("the memory has been detached".into()))?;
        if header.token != 0 {
            self.reply.resize(request.len, 0);
        }
        let result = if header.token == 0 { ptr::null_mut() } else { self.reply.as_mut_ptr() };
        memory.local.share(|base, bytes| {
            let offset = usize::try_from(header.offset).unwrap_or(usize::MAX);
            let at = base.wrapping_add(offset);
            let align = request.atomic.map_or(1, |(scalar, _)| scalar.size());
            if offset > bytes || request.len > bytes - offset || !at.addr().is_multiple_of(align) {
                let len = request.len;
                let reason = format!("{len} bytes at offset {offset} do not fit in its {bytes}");
                return Err(Error::Invalid(reason));
            }
            // SAFETY: `at` is in bounds and aligned, `parse` has matched the payload's length to
            // the request, and `result` has room whenever the request has a result.
            unsafe {
                match request.atomic {
                    Some((scalar, op)) => {
                        let part = |wanted, skip| match wanted {
                            true => payload.as_ptr().add(skip),
                            false => ptr::null(),
                        };
                        let operand = part(op != AtomicOp::Load, 0);
                        let expected = part(op == AtomicOp::CompareSwap, request.len);
                        let count = request.len / scalar.size();
                        let atomic = Atomic { scalar, op, count, operand, expected, result };
                        if let Some(auditor) = memory.local.auditor() {
                            auditor.cpu_atomic(at.addr(), request.len);
                        }
                        cpu::execute_atomic(at, &atomic);
                    }
                    None if header.kind == Kind::Put => {
                        cpu::copy(at, payload.as_ptr(), request.len)
                    }
                    None => cpu::copy(result, at, request.len),
                }
            }
            Ok(())
        })?
    }
}

/// A put, get or atomic whose fields agree with each other.
struct Request {
    /// The bytes that it touches.
    len: usize,
    atomic: Option<(Scalar, AtomicOp)>,
}

impl Request {
    fn parse(header: &Header, payload: &[u8], max_payload: usize) -> Option<Self> {
        let count = usize::try_from(header.len).ok().filter(|&count| count <= max_payload)?;
        let (request, inputs) = match header.kind {
            Kind::Put if header.token == 0 => (Self { len: count, atomic: None }, 1),
            Kind::Get if header.token != 0 => (Self { len: count, atomic: None }, 0),
            Kind::Atomic => {
                let scalar = *Scalar::ALL.get(usize::from(header.scalar))?;
                let op = *AtomicOp::ALL.get(usize::from(header.op))?;
                let inputs = match op {
                    AtomicOp::Load => 0,
                    AtomicOp::CompareSwap => 2,
                    _ => 1,
                };
                (Self { len: count * scalar.size(), atomic: Some((scalar, op)) }, inputs)
            }
            _ => return None,
        };
        (request.len <= max_payload && payload.len() == inputs * request.len).then_some(request)
    }
}
