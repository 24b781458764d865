//! What code can ask of a phase or an exchange.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use serde::{Deserialize, Serialize};
use transport_core::{Error, Result};

pub(super) const BUFFER: RangeInclusive<usize> = 1..=1 << 20;
pub(super) const HOPS: RangeInclusive<usize> = 1..=3;

/// Defines an enum whose variants are read and shown by name.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name { $($(#[$each])* #[serde(rename = $text)] $variant,)* }

        impl $name {
            /// The name that settings, profiles and reports use.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(Error::Invalid(format!("{text:?} is not one of {}", [$($text),*].join(", ")))),
                }
            }
        }
    };
}

named! {
    /// How operations reach their cells.
    #[derive(Default)]
    Strategy {
        /// Whichever suits the network.
        #[default]
        Auto = "auto",
        /// One by one, as pipelined one-sided operations.
        Direct = "direct",
        /// In buffers, which the owner applies.
        Buffered = "buffered",
    }
}

named! {
    /// Whether direct operations may run during a phase.
    #[derive(Default)]
    Mode {
        /// They may not, so the owner can use plain CPU instructions.
        #[default]
        Exclusive = "exclusive",
        /// They may.
        Shared = "shared",
    }
}

named! {
    /// The kinds of traffic that each get a choice of their own.
    Kind {
        /// Atomic updates, fetching or not.
        Atomics = "atomics",
        /// The assignments of a scatter.
        Assignments = "assignments",
        /// The reads of a gather.
        Gathers = "gathers",
        /// What goes to a user's closure, which is always buffered.
        Items = "items",
    }
}

/// Overrides for one phase or exchange, which must be the same on all members. They come before
/// the environment's settings, and those before a profile.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(crate) mode: Mode,
    pub(crate) strategy: Strategy,
    pub(crate) buffer: Option<usize>,
    pub(crate) hops: Option<usize>,
    pub(crate) memory: Option<usize>,
    pub(crate) notice: bool,
}

impl Options {
    /// Exclusive mode, with everything else left to be chosen.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the mode.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Sets the strategy.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// Sets the items in a buffer, from 1 to 1,048,576. The backend's largest message and the
    /// memory budget may allow fewer.
    pub fn buffer(self, items: impl Into<Option<usize>>) -> Self {
        Self { buffer: items.into(), ..self }
    }

    /// Sets the hops, from 1 to 3. A team of under 3 ranks uses 1, and one of under 5 at most 2.
    pub fn hops(self, hops: impl Into<Option<usize>>) -> Self {
        Self { hops: hops.into(), ..self }
    }

    /// Sets the budget for a rank's buffers, in bytes.
    pub fn memory(self, bytes: impl Into<Option<usize>>) -> Self {
        Self { memory: bytes.into(), ..self }
    }

    /// Makes [`Phase::end_round`](crate::Phase::end_round) return the cells that have changed.
    pub fn notice_changes(self) -> Self {
        Self { notice: true, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        check("buffer", self.buffer, BUFFER).and(check("hops", self.hops, HOPS))
    }
}

pub(super) fn check(name: &str, value: Option<usize>, range: RangeInclusive<usize>) -> Result<()> {
    let (least, most) = (range.start(), range.end());
    value.filter(|value| !range.contains(value)).map_or(Ok(()), |value| {
        Err(Error::Invalid(format!("{name} must be from {least} to {most}, not {value}")))
    })
}
