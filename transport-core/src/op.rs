//! Names of element types and operations, as backends and the wire see them.

use std::fmt;

/// Defines an enum whose variants have a stable number, a name and a list.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum $name { $($(#[$each])* $variant,)* }

        impl $name {
            /// Every value, each at the position that `as usize` gives.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The name that messages and tables use.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named! {
    /// A number type that atomics work on.
    Scalar {
        /// `u8`
        U8 = "u8",
        /// `u16`
        U16 = "u16",
        /// `u32`
        U32 = "u32",
        /// `u64`
        U64 = "u64",
        /// `i8`
        I8 = "i8",
        /// `i16`
        I16 = "i16",
        /// `i32`
        I32 = "i32",
        /// `i64`
        I64 = "i64",
        /// `f32`
        F32 = "f32",
        /// `f64`
        F64 = "f64",
    }
}

impl Scalar {
    /// The size in bytes, which is also the alignment.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The operations that exist for this type: floats have no bitwise ones.
    pub const fn ops(self) -> Ops {
        let bitwise = Ops::AND.union(Ops::OR).union(Ops::XOR);
        if self.is_float() { Ops::all().difference(bitwise) } else { Ops::all() }
    }
}

named! {
    /// One atomic operation.
    AtomicOp {
        /// Reads the cell.
        Load = "load",
        /// Writes the cell.
        Store = "store",
        /// Writes the cell and returns what it held.
        Swap = "swap",
        /// Writes the cell if its *bits* equal the expected ones, and returns what it held.
        CompareSwap = "compare-swap",
        /// Adds. Integers wrap.
        Add = "add",
        /// Keeps the smaller. For floats, NaN wins and -0 is below +0.
        Min = "min",
        /// Keeps the larger. For floats, NaN wins and +0 is above -0.
        Max = "max",
        /// Bitwise and.
        And = "and",
        /// Bitwise or.
        Or = "or",
        /// Bitwise exclusive or.
        Xor = "xor",
    }
}

named! {
    /// A built-in operator of a reduction. Each follows the rules of its [`AtomicOp`] namesake.
    ReduceOp {
        /// The sum.
        Sum = "sum",
        /// The product.
        Product = "product",
        /// The smallest.
        Min = "min",
        /// The largest.
        Max = "max",
        /// Bitwise and.
        And = "and",
        /// Bitwise or.
        Or = "or",
        /// Bitwise exclusive or.
        Xor = "xor",
        /// 1 if none is zero, else 0.
        LogicalAnd = "logical-and",
        /// 1 if any is not zero, else 0.
        LogicalOr = "logical-or",
        /// 1 if an odd number are not zero, else 0.
        LogicalXor = "logical-xor",
    }
}

/// A reduction that a library may know by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Builtin {
    /// An operator on numbers. Inputs of the logical operators are already 0 or 1.
    Number(Scalar, ReduceOp),
    /// A logical operator on one-byte booleans.
    Bool(ReduceOp),
}

bitflags::bitflags! {
    /// A set of atomic operations, such as `Ops::ADD | Ops::MIN`.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    pub struct Ops: u32 {
        /// [`AtomicOp::Load`], which every domain has.
        const LOAD = 1 << AtomicOp::Load as u8;
        /// [`AtomicOp::Store`]
        const STORE = 1 << AtomicOp::Store as u8;
        /// [`AtomicOp::Swap`]
        const SWAP = 1 << AtomicOp::Swap as u8;
        /// [`AtomicOp::CompareSwap`]
        const COMPARE_SWAP = 1 << AtomicOp::CompareSwap as u8;
        /// [`AtomicOp::Add`]
        const ADD = 1 << AtomicOp::Add as u8;
        /// [`AtomicOp::Min`]
        const MIN = 1 << AtomicOp::Min as u8;
        /// [`AtomicOp::Max`]
        const MAX = 1 << AtomicOp::Max as u8;
        /// [`AtomicOp::And`]
        const AND = 1 << AtomicOp::And as u8;
        /// [`AtomicOp::Or`]
        const OR = 1 << AtomicOp::Or as u8;
        /// [`AtomicOp::Xor`]
        const XOR = 1 << AtomicOp::Xor as u8;
    }
}

impl Ops {
    /// Whether the set holds `op`.
    #[inline]
    pub fn has(self, op: AtomicOp) -> bool {
        self.intersects(op.into())
    }

    /// The operations in the set.
    pub fn each(self) -> impl Iterator<Item = AtomicOp> {
        AtomicOp::ALL.iter().copied().filter(move |&op| self.has(op))
    }
}

impl From<AtomicOp> for Ops {
    #[inline]
    fn from(op: AtomicOp) -> Self {
        Self::from_bits_retain(1 << op as u8)
    }
}

impl fmt::Display for Ops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.each().map(AtomicOp::name).collect::<Vec<_>>().join(", "))
    }
}
