//! The enums that a caller passes. C may pass any number, so they arrive as `MaybeUninit`.
//!
//! Their order is that of the core's lists, whose numbers are stable.

#![allow(missing_docs)]

use std::mem::{self, MaybeUninit};

use transport::{AtomicOp, Error, ReduceOp, Result, Scalar};

/// The type of an atomic cell, or of a reduction's elements.
#[repr(u32)]
pub enum transport_type {
    TRANSPORT_U8,
    TRANSPORT_U16,
    TRANSPORT_U32,
    TRANSPORT_U64,
    TRANSPORT_I8,
    TRANSPORT_I16,
    TRANSPORT_I32,
    TRANSPORT_I64,
    TRANSPORT_F32,
    TRANSPORT_F64,
    /// One byte that is 0 or 1. For reductions only.
    TRANSPORT_BOOL = 64,
}

/// An atomic operation. Integers wrap. For floats, NaN wins min and max, and -0 is below +0.
#[repr(u32)]
pub enum transport_op {
    TRANSPORT_LOAD = 1,
    TRANSPORT_STORE = 2,
    TRANSPORT_SWAP = 4,
    TRANSPORT_COMPARE_SWAP = 8,
    TRANSPORT_ADD = 16,
    TRANSPORT_MIN = 32,
    TRANSPORT_MAX = 64,
    TRANSPORT_AND = 128,
    TRANSPORT_OR = 256,
    TRANSPORT_XOR = 512,
}

/// A built-in operator of a reduction, with the same rules as the atomic operations.
#[repr(u32)]
pub enum transport_operator {
    TRANSPORT_REDUCE_SUM,
    TRANSPORT_REDUCE_PRODUCT,
    TRANSPORT_REDUCE_MIN,
    TRANSPORT_REDUCE_MAX,
    TRANSPORT_REDUCE_AND,
    TRANSPORT_REDUCE_OR,
    TRANSPORT_REDUCE_XOR,
    TRANSPORT_REDUCE_LOGICAL_AND,
    TRANSPORT_REDUCE_LOGICAL_OR,
    TRANSPORT_REDUCE_LOGICAL_XOR,
}

/// How a cell must compare with a value.
#[repr(u32)]
pub enum transport_comparison {
    TRANSPORT_EQ,
    TRANSPORT_NE,
    TRANSPORT_LT,
    TRANSPORT_LE,
    TRANSPORT_GT,
    TRANSPORT_GE,
}

/// # Safety
/// `raw` must hold some number, as any argument from C does.
#[inline]
pub(crate) unsafe fn number<E>(raw: &MaybeUninit<E>) -> u32 {
    const { assert!(size_of::<E>() == size_of::<u32>()) };
    // SAFETY: the caller's promise.
    unsafe { mem::transmute_copy(raw) }
}

#[cold]
pub(crate) fn unknown(number: u32, name: &str) -> Error {
    Error::Invalid(format!("{number} is not a valid {name} here"))
}

pub(crate) fn scalar(number: u32) -> Result<Scalar> {
    Scalar::ALL.get(number as usize).copied().ok_or_else(|| unknown(number, "transport_type"))
}

#[inline]
pub(crate) fn atomic_op(number: u32) -> Result<AtomicOp> {
    let op = AtomicOp::ALL.get(number.trailing_zeros() as usize);
    op.copied().filter(|_| number.is_power_of_two()).ok_or_else(|| unknown(number, "transport_op"))
}

pub(crate) fn reduce_op(number: u32) -> Result<ReduceOp> {
    ReduceOp::ALL.get(number as usize).copied().ok_or_else(|| unknown(number, "transport_operator"))
}

pub(crate) fn comparison<T: PartialOrd>(number: u32) -> Result<fn(&T, &T) -> bool> {
    let all: [fn(&T, &T) -> bool; 6] = [T::eq, T::ne, T::lt, T::le, T::gt, T::ge];
    all.get(number as usize).copied().ok_or_else(|| unknown(number, "transport_comparison"))
}

/// Evaluates `$body` with `$T` as the Rust type of a [`Scalar`].
macro_rules! with_type {
    ($scalar:expr, $T:ident => $body:expr) => {
        with_type!($scalar, $T => $body; U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32,
            I64 i64, F32 f32, F64 f64)
    };
    ($scalar:expr, $T:ident => $body:expr; $($name:ident $type:ty),*) => {
        match $scalar {
            $(transport::Scalar::$name => {
                type $T = $type;
                $body
            })*
            other => Err($crate::enums::unknown(other as u32, "transport_type")),
        }
    };
}
pub(crate) use with_type;
