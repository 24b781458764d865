//! The number types, and their arithmetic under our rules.

use std::fmt::Debug;

use bytemuck::Pod;

use crate::op::{AtomicOp, Builtin, ReduceOp, Scalar};

/// A type that atomics work on: the 8- to 64-bit integers, `usize`, `isize`, `f32` and `f64`.
pub trait Number: Arithmetic + Reducible + PartialOrd + Debug + Default {
    /// The name that capabilities use for this type.
    const SCALAR: Scalar;

    /// What a cell that holds `self` holds after `op`. For compare-swap, that is after a match.
    #[inline]
    fn after(self, op: AtomicOp, operand: Self) -> Self {
        let op = match op {
            AtomicOp::Load => return self,
            AtomicOp::Store | AtomicOp::Swap | AtomicOp::CompareSwap => return operand,
            AtomicOp::Add => ReduceOp::Sum,
            AtomicOp::Min => ReduceOp::Min,
            AtomicOp::Max => ReduceOp::Max,
            AtomicOp::And => ReduceOp::And,
            AtomicOp::Or => ReduceOp::Or,
            AtomicOp::Xor => ReduceOp::Xor,
        };
        self.reduce(op, operand)
    }
}

pub(crate) use sealed::{Arithmetic, Reducible};

mod sealed {
    use super::{Builtin, Pod, ReduceOp};

    pub trait Arithmetic: Pod + Send + Sync {
        fn reduce(self, op: ReduceOp, other: Self) -> Self;
    }

    pub trait Reducible {
        const FLOAT: bool = false;

        fn builtin(op: ReduceOp) -> Option<Builtin>;

        fn combine(op: ReduceOp, into: &mut [u8], next: &[u8]);
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Arithmetic for $type {
            #[inline(always)]
            fn reduce(self, op: ReduceOp, other: Self) -> Self {
                match op {
                    ReduceOp::Sum => self.wrapping_add(other),
                    ReduceOp::Product => self.wrapping_mul(other),
                    ReduceOp::Min => self.min(other),
                    ReduceOp::Max => self.max(other),
                    ReduceOp::And => self & other,
                    ReduceOp::Or => self | other,
                    ReduceOp::Xor => self ^ other,
                    ReduceOp::LogicalAnd => ((self != 0) & (other != 0)).into(),
                    ReduceOp::LogicalOr => ((self != 0) | (other != 0)).into(),
                    ReduceOp::LogicalXor => ((self != 0) ^ (other != 0)).into(),
                }
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Arithmetic for $type {
            #[inline(always)]
            fn reduce(self, op: ReduceOp, other: Self) -> Self {
                let (left, right) = (self.to_bits(), other.to_bits());
                match op {
                    ReduceOp::Sum => self + other,
                    ReduceOp::Product => self * other,
                    // Equal values can differ only in the sign of a zero.
                    ReduceOp::Min if self == other => Self::from_bits(left | right),
                    ReduceOp::Max if self == other => Self::from_bits(left & right),
                    ReduceOp::Min if self < other || self.is_nan() => self,
                    ReduceOp::Max if self > other || self.is_nan() => self,
                    ReduceOp::Min | ReduceOp::Max => other,
                    ReduceOp::And | ReduceOp::Or | ReduceOp::Xor => {
                        Self::from_bits(left.reduce(op, right))
                    }
                    ReduceOp::LogicalAnd | ReduceOp::LogicalOr | ReduceOp::LogicalXor => {
                        u8::from(self != 0.0).reduce(op, u8::from(other != 0.0)).into()
                    }
                }
            }
        }
    )*};
}
floats!(f32, f64);

macro_rules! numbers {
    ($($type:ty => $scalar:expr),*) => {$(
        impl Number for $type {
            const SCALAR: Scalar = $scalar;
        }
    )*};
}
numbers!(
    u8 => Scalar::U8, u16 => Scalar::U16, u32 => Scalar::U32, u64 => Scalar::U64,
    i8 => Scalar::I8, i16 => Scalar::I16, i32 => Scalar::I32, i64 => Scalar::I64,
    f32 => Scalar::F32, f64 => Scalar::F64,
    usize => if usize::BITS == 64 { Scalar::U64 } else { Scalar::U32 },
    isize => if isize::BITS == 64 { Scalar::I64 } else { Scalar::I32 }
);
