//! Test data that any rank can compute, and serial arithmetic that shares no code with the library.

use std::fmt::Debug;

use transport::{AtomicOp, ReduceOp, Value};

/// Scrambles its inputs into one number.
pub(crate) fn mix(inputs: &[usize]) -> u64 {
    inputs.iter().fold(0x243f_6a88_85a3_08d3, |state, &input| {
        let product = (state ^ input as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (product ^ (product >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(32)
    })
}

/// Bytes that depend on their position and on `seed`.
pub(crate) fn pattern(seed: &[usize], len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(mix(seed)).fill(&mut bytes);
    bytes
}

pub(crate) fn samples<T: Sample>(seed: &[usize], len: usize) -> Vec<T> {
    let seed = mix(seed) as usize;
    (0..len).map(|i| T::sample(mix(&[seed, i]))).collect()
}

/// `rank`'s input to a reduction. In most elements all ranks but one agree, because an `and` or a
/// product of many random values is always zero.
pub(crate) fn contribution<T: Sample>(seed: usize, rank: usize, size: usize, len: usize) -> Vec<T> {
    let element = |i| match mix(&[seed, i]) {
        common if common % 3 == 0 || (common >> 8) as usize % size == rank => mix(&[seed, i, rank]),
        common => mix(&[common as usize]),
    };
    (0..len).map(|i| T::sample(element(i))).collect()
}

/// Combines the contributions of the first `ranks` ranks, one after another.
pub(crate) fn reduced<T: Sample>(
    op: ReduceOp,
    ranks: usize,
    contribution: impl Fn(usize) -> Vec<T>,
) -> Vec<T> {
    use ReduceOp::{LogicalAnd, LogicalOr, LogicalXor};
    let mut all = contribution(0);
    if matches!(op, LogicalAnd | LogicalOr | LogicalXor) {
        all.iter_mut().for_each(|value| *value = value.combine(LogicalOr, *value));
    }
    for next in (1..ranks).map(contribution) {
        all.iter_mut().zip(next).for_each(|(value, next)| *value = value.combine(op, next));
    }
    all
}

pub(crate) trait Sample: Value + Debug + PartialEq {
    const BITWISE: bool = true;

    /// Often zero or extreme. Floats are such that no grouping of sums or products rounds.
    fn sample(random: u64) -> Self;

    fn combine(self, op: ReduceOp, other: Self) -> Self;

    /// What a cell holds after `op`, or after a compare-swap that matched.
    fn updated(self, op: AtomicOp, operand: Self) -> Self {
        let op = match op {
            AtomicOp::Load => return self,
            AtomicOp::Add => ReduceOp::Sum,
            AtomicOp::Min => ReduceOp::Min,
            AtomicOp::Max => ReduceOp::Max,
            AtomicOp::And => ReduceOp::And,
            AtomicOp::Or => ReduceOp::Or,
            AtomicOp::Xor => ReduceOp::Xor,
            _ => return operand,
        };
        self.combine(op, operand)
    }
}

impl Sample for bool {
    fn sample(random: u64) -> Self {
        random & 1 == 1
    }

    fn combine(self, op: ReduceOp, other: Self) -> Self {
        match op {
            ReduceOp::Sum | ReduceOp::Max | ReduceOp::Or | ReduceOp::LogicalOr => self || other,
            ReduceOp::Xor | ReduceOp::LogicalXor => self != other,
            _ => self && other,
        }
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            fn sample(random: u64) -> Self {
                match random % 16 {
                    0 | 1 => 0,
                    2 => Self::MAX,
                    3 => Self::MIN,
                    _ => (u128::from(random) * 0xd134_2543_de82_ef95 >> 4) as Self,
                }
            }

            fn combine(self, op: ReduceOp, other: Self) -> Self {
                match op {
                    ReduceOp::Sum => self.wrapping_add(other),
                    ReduceOp::Product => self.wrapping_mul(other),
                    ReduceOp::Min => if other < self { other } else { self },
                    ReduceOp::Max => if other > self { other } else { self },
                    ReduceOp::And => self & other,
                    ReduceOp::Or => self | other,
                    ReduceOp::Xor => self ^ other,
                    _ => (self != 0).combine(op, other != 0).into(),
                }
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            const BITWISE: bool = false;

            fn sample(random: u64) -> Self {
                [0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0][(random % 7) as usize]
            }

            fn combine(self, op: ReduceOp, other: Self) -> Self {
                match op {
                    ReduceOp::Sum => self + other,
                    ReduceOp::Product => self * other,
                    ReduceOp::Min | ReduceOp::Max if self.is_nan() || other.is_nan() => Self::NAN,
                    ReduceOp::Min => std::cmp::min_by(self, other, Self::total_cmp),
                    ReduceOp::Max => std::cmp::max_by(self, other, Self::total_cmp),
                    _ => u8::from((self != 0.0).combine(op, other != 0.0)).into(),
                }
            }
        }
    )*};
}
floats!(f32, f64);
