//! What can be an argument, a reply or a task, and its bytes.

use std::{any::type_name, cell::Cell};

use serde::{Serialize, de::DeserializeOwned};
use transport_core::{Element, Error, Result};

pub(crate) use self::sealed::{Decode, Encode};

/// The most bytes of one value.
const MAX_BYTES: usize = 1 << 30;

/// The stack that encoding or decoding one value may take, which bounds how deeply it is nested.
const MAX_STACK: usize = 256 << 10;

/// A thread keeps a buffer of up to this size for its next value.
const KEPT_BYTES: usize = 64 << 10;

/// A value that can travel: any that serde can write and read, a [`Plain`] or a [`PlainVec`].
///
/// Serde values are written by postcard, which does not name fields or types. So untagged enums,
/// and flattened or skipped fields, do not decode. A value may have up to 1 GiB, and be nested as
/// deeply as 256 KiB of stack allow, which is 100 levels at least.
pub trait Payload: Argument + Decode + Send + 'static {}

impl<T: Encode + Decode + Send + 'static> Payload for T {}

/// What a handler can be sent: a [`Payload`], or a slice of `Pod` elements.
pub trait Argument: Encode {}

impl<T: Encode + ?Sized> Argument for T {}

/// A `Pod` value that travels as its own bytes, with no encoding.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Plain<T>(pub T);

/// [`Plain`] for a vector.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PlainVec<T>(pub Vec<T>);

mod sealed {
    use transport_core::Result;

    pub trait Encode {
        /// Passes the value's bytes to `send`.
        fn encode(&self, send: impl FnOnce(&[u8]) -> Result<()>) -> Result<()>;
    }

    pub trait Decode: Sized {
        fn decode(bytes: &[u8]) -> Result<Self>;
    }
}

impl<T: Element> Encode for [T] {
    #[inline(always)]
    fn encode(&self, send: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        const { assert!(size_of::<T>() > 0, "elements must not be zero-sized") };
        if size_of_val(self) > MAX_BYTES {
            return Err(Limit::Size.error::<Self>());
        }
        send(bytemuck::cast_slice(self))
    }
}

impl<T: Element> Encode for Plain<T> {
    #[inline(always)]
    fn encode(&self, send: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        send(bytemuck::bytes_of(&self.0))
    }
}

impl<T: Element> Decode for Plain<T> {
    #[inline(always)]
    fn decode(bytes: &[u8]) -> Result<Self> {
        bytemuck::try_pod_read_unaligned(bytes).map(Self).map_err(|_| wrong_length::<T>(bytes))
    }
}

impl<T: Element> Encode for PlainVec<T> {
    fn encode(&self, send: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        self.0[..].encode(send)
    }
}

impl<T: Element> Decode for PlainVec<T> {
    fn decode(bytes: &[u8]) -> Result<Self> {
        let is_whole = bytes.len().is_multiple_of(size_of::<T>());
        let items = is_whole.then(|| Self(bytemuck::pod_collect_to_vec(bytes)));
        items.ok_or_else(|| wrong_length::<[T]>(bytes))
    }
}

impl<T: Serialize> Encode for T {
    #[inline]
    fn encode(&self, send: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let (mut bytes, limits) = (SPARE.try_with(Cell::take).unwrap_or_default(), Limits::new());
        let sent = match postcard::serialize_with_flavor(self, Output(&mut bytes, &limits)) {
            Ok(()) => send(&bytes),
            Err(error) => Err(limits.explain::<T>("encode", error)),
        };
        if bytes.capacity() <= KEPT_BYTES {
            bytes.clear();
            // A thread that is ending has no next value.
            let _ = SPARE.try_with(|spare| spare.set(bytes));
        }
        sent
    }
}

impl<T: DeserializeOwned> Decode for T {
    #[inline]
    fn decode(bytes: &[u8]) -> Result<Self> {
        let limits = Limits::new();
        let mut input = postcard::Deserializer::from_flavor(Input(bytes, &limits));
        let value = T::deserialize(&mut input).map_err(|it| limits.explain::<T>("decode", it))?;
        match input.finalize() {
            Ok(0) => Ok(value),
            _ => Err(wrong_length::<T>(bytes)),
        }
    }
}

#[cold]
pub(super) fn wrong_length<T: ?Sized>(bytes: &[u8]) -> Error {
    let (len, name) = (bytes.len(), type_name::<T>());
    Error::Invalid(format!("cannot decode a {name}: its {len} bytes are too many or too few"))
}

#[derive(Clone, Copy)]
enum Limit {
    Size,
    Depth,
}

impl Limit {
    #[cold]
    fn error<T: ?Sized>(self) -> Error {
        let name = type_name::<T>();
        Error::Invalid(match self {
            Self::Size => format!("a {name} is past the limit of 1 GiB for one value"),
            Self::Depth => format!("a {name} is nested too deeply for 256 KiB of stack"),
        })
    }
}

/// Each level of a recursive value has a byte of its own, so checking at every byte bounds it.
struct Limits {
    stack: usize,
    /// postcard's errors cannot carry this.
    passed: Cell<Option<Limit>>,
}

impl Limits {
    #[inline(always)]
    fn new() -> Self {
        Self { stack: stack_address(), passed: Cell::new(None) }
    }

    #[inline(always)]
    fn check(&self, bytes: usize) -> postcard::Result<()> {
        let passed = match self.stack.abs_diff(stack_address()) {
            _ if bytes > MAX_BYTES => Limit::Size,
            ..=MAX_STACK => return Ok(()),
            _ => Limit::Depth,
        };
        self.passed.set(Some(passed));
        Err(postcard::Error::SerializeBufferFull)
    }

    #[cold]
    fn explain<T>(&self, verb: &str, error: postcard::Error) -> Error {
        let other = || Error::Invalid(format!("cannot {verb} a {}: {error}", type_name::<T>()));
        self.passed.get().map_or_else(other, Limit::error::<T>)
    }
}

#[inline(always)]
fn stack_address() -> usize {
    let marker = 0_u8;
    (&raw const marker).addr()
}

struct Output<'a>(&'a mut Vec<u8>, &'a Limits);

impl postcard::ser_flavors::Flavor for Output<'_> {
    type Output = ();

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.1.check(self.0.len() + bytes.len()).map(|()| self.0.extend_from_slice(bytes))
    }

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.1.check(self.0.len() + 1).map(|()| self.0.push(byte))
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

struct Input<'a>(&'a [u8], &'a Limits);

impl<'a> postcard::de_flavors::Flavor<'a> for Input<'a> {
    /// How many bytes are left.
    type Remainder = usize;
    type Source = ();

    #[inline(always)]
    fn pop(&mut self) -> postcard::Result<u8> {
        self.try_take_n(1).map(|bytes| bytes[0])
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }

    #[inline(always)]
    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'a [u8]> {
        self.1.check(0)?;
        self.0.split_off(..count).ok_or(postcard::Error::DeserializeUnexpectedEnd)
    }

    fn finalize(self) -> postcard::Result<usize> {
        Ok(self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct List(Option<Box<List>>);

    #[test]
    fn a_hundred_levels_travel_and_a_million_are_refused() {
        let list = (0..100).fold(List(None), |rest, _| List(Some(Box::new(rest))));
        list.encode(|bytes| List::decode(bytes).map(|copy| assert_eq!(copy, list))).unwrap();
        let error = List::decode(&[1; 1_000_000]).unwrap_err();
        assert!(error.to_string().contains("nested too deeply"), "{error}");

        let long = (0..1_000_000).fold(List(None), |rest, _| List(Some(Box::new(rest))));
        let error = long.encode(|_| Ok(())).unwrap_err();
        assert!(error.to_string().contains("nested too deeply"), "{error}");
        // Dropping it would overflow the stack too.
        std::mem::forget(long);
    }

    #[test]
    fn bytes_that_are_no_value_are_refused() {
        let huge_length = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
        assert!(Vec::<String>::decode(&huge_length).is_err());
        assert!(String::decode(&[2, 0xff, 0xff]).is_err());
        assert!(bool::decode(&[1, 1]).is_err());
        assert!(Plain::<u32>::decode(&[1; 3]).is_err());
        assert!(PlainVec::<u32>::decode(&[1; 5]).is_err());
    }
}
