//! The loops of the built-in reductions.

use bytemuck::{Pod, pod_read_unaligned};

use crate::{
    number::{Arithmetic, Number, Reducible},
    op::{Builtin, ReduceOp},
};

#[inline(always)]
pub(crate) fn zip<T: Pod>(into: &mut [u8], next: &[u8], op: impl Fn(T, T) -> T) {
    let size = size_of::<T>();
    for (into, next) in into.chunks_exact_mut(size).zip(next.chunks_exact(size)) {
        let result = op(pod_read_unaligned(into), pod_read_unaligned(next));
        into.copy_from_slice(bytemuck::bytes_of(&result));
    }
}

/// Chooses the operator outside the loop, so that each loop vectorises.
#[inline(always)]
fn loops<T: Arithmetic>(op: ReduceOp, into: &mut [u8], next: &[u8]) {
    macro_rules! each {
        ($($op:ident),*) => {
            match op {
                $(ReduceOp::$op => zip(into, next, |a: T, b| a.reduce(ReduceOp::$op, b)),)*
            }
        };
    }
    each!(Sum, Product, Min, Max, And, Or, Xor, LogicalAnd, LogicalOr, LogicalXor);
}

fn widest<T: Arithmetic>(op: ReduceOp, into: &mut [u8], next: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if std::is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn avx2<T: Arithmetic>(op: ReduceOp, into: &mut [u8], next: &[u8]) {
            loops::<T>(op, into, next);
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { avx2::<T>(op, into, next) };
    }
    loops::<T>(op, into, next);
}

macro_rules! reducible {
    ($($type:ty),*) => {$(
        impl Reducible for $type {
            const FLOAT: bool = Self::SCALAR.is_float();

            #[inline]
            fn builtin(op: ReduceOp) -> Option<Builtin> {
                Some(Builtin::Number(Self::SCALAR, op))
            }

            fn combine(op: ReduceOp, into: &mut [u8], next: &[u8]) {
                widest::<Self>(op, into, next);
            }
        }
    )*};
}
reducible!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64);

macro_rules! wide {
    ($($type:ty),*) => {$(
        impl Reducible for $type {
            fn builtin(_: ReduceOp) -> Option<Builtin> {
                None
            }

            fn combine(op: ReduceOp, into: &mut [u8], next: &[u8]) {
                loops::<Self>(op, into, next);
            }
        }
    )*};
}
wide!(u128, i128);

impl Reducible for bool {
    fn builtin(op: ReduceOp) -> Option<Builtin> {
        Some(Builtin::Bool(logical(op)))
    }

    fn combine(op: ReduceOp, into: &mut [u8], next: &[u8]) {
        u8::combine(logical(op), into, next);
    }
}

fn logical(op: ReduceOp) -> ReduceOp {
    use ReduceOp::{And, LogicalAnd, LogicalOr, LogicalXor, Max, Min, Or, Product, Sum, Xor};
    match op {
        Product | Min | And | LogicalAnd => LogicalAnd,
        Sum | Max | Or | LogicalOr => LogicalOr,
        Xor | LogicalXor => LogicalXor,
    }
}
