//! MPI's names for types and operations, and which pairs of them a library gets right.

use transport_core::{
    AtomicOp, Ops, Scalar,
    backend::{Builtin, ReduceOp},
};

use crate::{
    FLAVOR, Flavor,
    ffi::{self, MPI_Datatype, MPI_Op, constant},
};

#[inline]
pub(crate) fn datatype(scalar: Scalar) -> Option<MPI_Datatype> {
    Some(match scalar {
        Scalar::U8 => constant!(RSMPI_UINT8_T),
        Scalar::U16 => constant!(RSMPI_UINT16_T),
        Scalar::U32 => constant!(RSMPI_UINT32_T),
        Scalar::U64 => constant!(RSMPI_UINT64_T),
        Scalar::I8 => constant!(RSMPI_INT8_T),
        Scalar::I16 => constant!(RSMPI_INT16_T),
        Scalar::I32 => constant!(RSMPI_INT32_T),
        Scalar::I64 => constant!(RSMPI_INT64_T),
        Scalar::F32 => constant!(RSMPI_FLOAT),
        Scalar::F64 => constant!(RSMPI_DOUBLE),
        _ => return None,
    })
}

/// The operator of an accumulate. Compare-and-swap has none.
#[inline]
pub(crate) fn operator(op: AtomicOp) -> Option<MPI_Op> {
    Some(match op {
        AtomicOp::Load => ffi::TRANSPORT_MPI_NO_OP,
        AtomicOp::Store | AtomicOp::Swap => ffi::TRANSPORT_MPI_REPLACE,
        AtomicOp::Add => constant!(RSMPI_SUM),
        AtomicOp::Min => constant!(RSMPI_MIN),
        AtomicOp::Max => constant!(RSMPI_MAX),
        AtomicOp::And => constant!(RSMPI_BAND),
        AtomicOp::Or => constant!(RSMPI_BOR),
        AtomicOp::Xor => constant!(RSMPI_BXOR),
        _ => return None,
    })
}

/// Open MPI's vector code saturates 8- and 16-bit arithmetic.
fn wraps(scalar: Scalar) -> bool {
    scalar.size() >= 4 || FLAVOR == Flavor::Mpich
}

/// MPICH compares unsigned numbers as signed, and no MPI orders NaN and -0 as we promise.
fn compares(scalar: Scalar) -> bool {
    let signed = matches!(scalar, Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64);
    signed || !scalar.is_float() && FLAVOR == Flavor::OpenMpi
}

/// The atomics on `scalar` that MPI has and gets right.
pub(crate) fn correct_atomics(scalar: Scalar) -> Ops {
    let mut ops = Ops::LOAD | Ops::STORE | Ops::SWAP;
    ops.set(Ops::ADD, wraps(scalar));
    ops.set(Ops::MIN | Ops::MAX, compares(scalar));
    ops.set(Ops::COMPARE_SWAP | Ops::AND | Ops::OR | Ops::XOR, !scalar.is_float());
    if datatype(scalar).is_some() { ops } else { Ops::empty() }
}

/// MPI's name for a reduction, if it gets that one right. Floats are never among them, since MPI
/// does not promise every rank the same bits.
pub(crate) fn reduction(builtin: Builtin) -> Option<(MPI_Datatype, MPI_Op)> {
    let logical = |op| match op {
        ReduceOp::LogicalAnd => Some(constant!(RSMPI_LAND)),
        ReduceOp::LogicalOr => Some(constant!(RSMPI_LOR)),
        ReduceOp::LogicalXor => Some(constant!(RSMPI_LXOR)),
        _ => None,
    };
    let (scalar, op) = match builtin {
        Builtin::Bool(op) => return Some((constant!(RSMPI_C_BOOL), logical(op)?)),
        Builtin::Number(scalar, op) if !scalar.is_float() => (scalar, op),
        _ => return None,
    };
    let op = match op {
        ReduceOp::Sum if wraps(scalar) => constant!(RSMPI_SUM),
        ReduceOp::Product if wraps(scalar) => constant!(RSMPI_PROD),
        ReduceOp::Min if compares(scalar) => constant!(RSMPI_MIN),
        ReduceOp::Max if compares(scalar) => constant!(RSMPI_MAX),
        ReduceOp::And => constant!(RSMPI_BAND),
        ReduceOp::Or => constant!(RSMPI_BOR),
        ReduceOp::Xor => constant!(RSMPI_BXOR),
        op => logical(op)?,
    };
    Some((datatype(scalar)?, op))
}
