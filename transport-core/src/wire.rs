//! The header of every message, and of the runs in a request.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use crate::{
    error::{Error, Result},
    op::{AtomicOp, Scalar},
    transfer::{Action, Op},
};

/// Names a region, a channel or a mail stream. Never reused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ObjectId {
    pub(crate) team: u64,
    pub(crate) object: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u64)]
pub(crate) enum Kind {
    /// A piece of message number `offset`, which has `len` bytes in all and the tag `token`.
    Mail,
    /// For a channel's handler, from the member `token`.
    Channel,
    /// [`Run`]s of the context `offset`, for the owner to execute in order. It replies
    /// to the last if `token` is set.
    Request,
    /// The result of request `token`.
    Reply,
    /// Why request `token` was refused.
    Refusal,
    /// Why the world of the rank `token` has failed.
    Failure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) source: u32,
    /// Counts the source's messages to this rank, since backends may reorder them.
    pub(crate) sequence: u32,
    pub(crate) kind: Kind,
    pub(crate) address: ObjectId,
    pub(crate) token: u64,
    pub(crate) offset: u64,
    pub(crate) len: u64,
}

impl Header {
    pub(crate) const SIZE: usize = size_of::<Self>();

    pub(crate) fn new(kind: Kind, address: ObjectId, token: u64) -> Self {
        Self { source: 0, sequence: 0, kind, address, token, offset: 0, len: 0 }
    }

    /// Splits a message from one of `ranks` ranks into its header and payload.
    pub(crate) fn parse(message: &[u8], ranks: usize) -> Result<(Self, &[u8])> {
        let parsed = message.split_at_checked(Self::SIZE).and_then(|(header, payload)| {
            let header: Self = bytemuck::checked::try_pod_read_unaligned(header).ok()?;
            ((header.source as usize) < ranks).then_some((header, payload))
        });
        parsed.ok_or_else(|| {
            Error::Protocol(format!("a message of {} bytes has no valid header", message.len()))
        })
    }

    pub(crate) fn source(&self) -> usize {
        self.source as usize
    }

    pub(crate) fn malformed(&self) -> Error {
        Error::Protocol(format!("rank {} sent a malformed message: {self:?}", self.source))
    }
}

/// Operations of one kind on one region. It is followed by `records`, each of which is a 64-bit
/// offset and then `block` bytes for each of the `inputs`, without padding.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Run {
    pub(crate) region: ObjectId,
    /// Put, get, flush, or from [`ATOMIC`](Self::ATOMIC) on, an atomic operation.
    pub(crate) action: u16,
    pub(crate) scalar: u16,
    pub(crate) inputs: u16,
    /// 1 if the reply has `block` bytes for each record.
    pub(crate) fetches: u16,
    pub(crate) block: u32,
    pub(crate) records: u32,
}

impl Run {
    pub(crate) const SIZE: usize = size_of::<Self>();
    pub(crate) const OFFSET: usize = size_of::<u64>();
    const PUT: u16 = 0;
    const GET: u16 = 1;
    const FLUSH: u16 = 2;
    const ATOMIC: u16 = 3;

    /// An empty run for pieces like `op`.
    #[inline(always)]
    pub(crate) fn new(region: ObjectId, op: &Op) -> Self {
        let (action, scalar) = match op.action {
            Action::Put => (Self::PUT, 0),
            Action::Get => (Self::GET, 0),
            Action::Atomic(scalar, op) => (Self::ATOMIC + op as u16, scalar as u16),
            _ => (Self::FLUSH, 0),
        };
        let inputs = u16::from(!op.input.is_null()) + u16::from(!op.expected.is_null());
        let (fetches, block) = ((!op.output.is_null()).into(), op.len as u32);
        Self { region, action, scalar, inputs, fetches, block, records: 0 }
    }

    /// Its action, if all its fields agree with that.
    pub(crate) fn action(&self) -> Option<Action> {
        let (action, inputs, fetches) = match self.action {
            Self::PUT => (Action::Put, 1, 0),
            Self::GET => (Action::Get, 0, 1),
            Self::FLUSH => (Action::Flush, 0, 0),
            atomic => {
                let scalar = *Scalar::ALL.get(usize::from(self.scalar))?;
                let op = *AtomicOp::ALL.get(usize::from(atomic - Self::ATOMIC))?;
                let inputs =
                    u16::from(op != AtomicOp::Load) + u16::from(op == AtomicOp::CompareSwap);
                let whole = (self.block as usize).is_multiple_of(scalar.size());
                (whole.then_some(Action::Atomic(scalar, op))?, inputs, self.fetches.min(1))
            }
        };
        ((inputs, fetches) == (self.inputs, self.fetches)).then_some(action)
    }

    /// Whether a write of `other` could be one of its records.
    #[inline(always)]
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let kind = |run: &Self| (run.region, run.action, run.scalar, run.block);
        kind(self) == kind(other)
    }

    #[inline(always)]
    pub(crate) fn record_size(&self) -> usize {
        Self::OFFSET + usize::from(self.inputs) * self.block as usize
    }

    pub(crate) fn replies(&self) -> bool {
        self.fetches != 0 || self.action == Self::FLUSH
    }
}
