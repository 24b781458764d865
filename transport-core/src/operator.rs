//! The operators that reductions and atomic updates are given.

use bytemuck::Pod;

use crate::{
    combine::zip,
    error::{Error, Result},
    number::Reducible,
    op::{AtomicOp, Builtin, ReduceOp},
};

/// How a reduction combines values of type `T`:
///
/// - a built-in operator such as [`Sum`], or a [`ReduceOp`] chosen at run time;
/// - an associative closure `|a: T, b: T| -> T` over a [`Pod`] type, applied in rank order;
/// - a [`Bytewise`] operator, for records whose size is known only at run time.
///
/// On `bool`, sum and max mean or, and product and min mean and.
pub trait Reduction<T>: Operator<T> {}

impl<T, O: Operator<T>> Reduction<T> for O {}

pub(crate) use sealed::{Description, Operator};

mod sealed {
    use super::{Builtin, ReduceOp, Result};

    #[derive(Clone, Copy)]
    pub struct Description {
        /// `None` for the user's own.
        pub op: Option<ReduceOp>,
        pub builtin: Option<Builtin>,
        pub element: usize,
    }

    pub trait Operator<T>: Send + Sync {
        fn describe(&self) -> Result<Description>;

        fn combine(&self, into: &mut [u8], next: &[u8]);

        /// The input as the operator wants it, if that differs.
        fn prepare(&self, _input: &[u8]) -> Option<Vec<u8>> {
            None
        }
    }
}

impl<T: Reducible> Operator<T> for ReduceOp {
    #[inline]
    fn describe(&self) -> Result<Description> {
        if T::FLOAT && matches!(self, Self::And | Self::Or | Self::Xor) {
            return Err(Error::Invalid(format!("floats have no bitwise {self}")));
        }
        Ok(Description { op: Some(*self), builtin: T::builtin(*self), element: size_of::<T>() })
    }

    #[inline]
    fn combine(&self, into: &mut [u8], next: &[u8]) {
        T::combine(*self, into, next);
    }

    /// A lone input meets no operator, so logical inputs become 0 or 1 beforehand.
    #[inline]
    fn prepare(&self, input: &[u8]) -> Option<Vec<u8>> {
        matches!(self, Self::LogicalAnd | Self::LogicalOr | Self::LogicalXor).then(|| {
            let mut truth = input.to_vec();
            T::combine(Self::LogicalOr, &mut truth, input);
            truth
        })
    }
}

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync> Operator<T> for F {
    fn describe(&self) -> Result<Description> {
        Ok(Description { op: None, builtin: None, element: size_of::<T>() })
    }

    fn combine(&self, into: &mut [u8], next: &[u8]) {
        zip(into, next, self);
    }
}

/// An operator over bytes that form records of a size chosen at run time.
#[derive(Debug, Clone, Copy)]
pub struct Bytewise<F> {
    record: usize,
    combine: F,
}

impl<F: Fn(&mut [u8], &[u8]) + Send + Sync> Bytewise<F> {
    /// `combine` gets two equally long runs of whole `record`-byte records, at any alignment, and
    /// sets each record of the first to `first op second`.
    pub fn new(record: usize, combine: F) -> Self {
        Self { record, combine }
    }
}

impl<F: Fn(&mut [u8], &[u8]) + Send + Sync> Operator<u8> for Bytewise<F> {
    fn describe(&self) -> Result<Description> {
        if self.record == 0 {
            return Err(Error::Invalid("a reduction's records must have at least 1 byte".into()));
        }
        Ok(Description { op: None, builtin: None, element: self.record })
    }

    fn combine(&self, into: &mut [u8], next: &[u8]) {
        (self.combine)(into, next);
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident => $reduce:ident $(, $atomic:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        pub struct $name;

        impl<T: Reducible> Operator<T> for $name {
            #[inline]
            fn describe(&self) -> Result<Description> {
                Operator::<T>::describe(&ReduceOp::$reduce)
            }

            #[inline]
            fn combine(&self, into: &mut [u8], next: &[u8]) {
                T::combine(ReduceOp::$reduce, into, next);
            }

            #[inline]
            fn prepare(&self, input: &[u8]) -> Option<Vec<u8>> {
                Operator::<T>::prepare(&ReduceOp::$reduce, input)
            }
        }

        $(impl From<$name> for AtomicOp {
            #[inline]
            fn from(_: $name) -> Self {
                Self::$atomic
            }
        })?
    )*};
}

operators! {
    /// Adds, in a reduction or an atomic update. Integers wrap.
    Add => Sum, Add;
    /// The same as [`Add`], under the name that reductions usually have.
    Sum => Sum, Add;
    /// Multiplies, in a reduction. Integers wrap.
    Product => Product;
    /// Keeps the smaller. For floats, NaN wins and -0 is below +0.
    Min => Min, Min;
    /// Keeps the larger. For floats, NaN wins and +0 is above -0.
    Max => Max, Max;
    /// And: bitwise on integers, logical on `bool`.
    And => And, And;
    /// Or: bitwise on integers, logical on `bool`.
    Or => Or, Or;
    /// Exclusive or: bitwise on integers, logical on `bool`.
    Xor => Xor, Xor;
    /// 1 if no value is zero, else 0.
    LogicalAnd => LogicalAnd;
    /// 1 if any value is not zero, else 0.
    LogicalOr => LogicalOr;
    /// 1 if an odd number of values are not zero, else 0.
    LogicalXor => LogicalXor;
}
