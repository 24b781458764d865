//! Turning a peer's bytes into values.

use std::any::{TypeId, type_name};

use bytemuck::{CheckedBitPattern, NoUninit};

use crate::error::{Error, Result};

/// What collectives and messages carry: any [`Pod`](bytemuck::Pod) type, `bool`, `char`, or a type
/// that derives `NoUninit` and `CheckedBitPattern`. A peer's bytes are checked before they become
/// one.
pub trait Value: NoUninit + CheckedBitPattern + Send + Sync {}

impl<T: NoUninit + CheckedBitPattern + Send + Sync> Value for T {}

#[inline]
pub(crate) fn bytes_of<T: Value>(values: &[T]) -> &[u8] {
    const { assert!(size_of::<T>() > 0, "elements must not be zero-sized") };
    bytemuck::cast_slice(values)
}

pub(crate) fn decode<T: Value>(bytes: &[u8]) -> Result<Vec<T>> {
    let invalid = || {
        let (len, name) = (bytes.len(), type_name::<T>());
        Error::Invalid(format!("the {len} bytes that arrived are not a run of valid {name}"))
    };
    let count = bytes.len().checked_div(size_of::<T>()).ok_or_else(invalid)?;
    if count * size_of::<T>() != bytes.len() {
        return Err(invalid());
    }
    let mut values = Vec::<T>::with_capacity(count);
    // SAFETY: the capacity holds exactly these bytes. `Bits` has the layout of `T` and accepts any
    // bits, and the elements become `T` only once each has passed its check.
    unsafe {
        values.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        let bits = std::slice::from_raw_parts(values.as_ptr().cast::<T::Bits>(), count);
        if !bits.iter().all(T::is_valid_bit_pattern) {
            return Err(invalid());
        }
        values.set_len(count);
    }
    Ok(values)
}

/// A slice that peers' bytes will overwrite. Unless any bits are valid, they go to a copy first.
pub(crate) struct Landing<'a, T> {
    values: &'a mut [T],
    copy: Option<Vec<u8>>,
}

impl<'a, T: Value> Landing<'a, T> {
    #[inline]
    pub(crate) fn new(values: &'a mut [T]) -> Self {
        let any_bits = TypeId::of::<T>() == TypeId::of::<T::Bits>();
        Self { copy: (!any_bits).then(|| bytes_of(values).to_vec()), values }
    }

    #[inline]
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        let (start, len) = (self.values.as_mut_ptr().cast(), size_of_val(self.values));
        match &mut self.copy {
            Some(copy) => copy,
            // SAFETY: `T` has no padding, and as its own `Bits` it accepts any bytes.
            None => unsafe { std::slice::from_raw_parts_mut(start, len) },
        }
    }

    #[inline]
    pub(crate) fn commit(self) -> Result<()> {
        if let Some(copy) = self.copy {
            self.values.copy_from_slice(&decode(&copy)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_no_bool_are_refused_and_overwrite_nothing() {
        let mut flags = [true, false];
        let mut landing = Landing::new(&mut flags);
        landing.bytes().copy_from_slice(&[0, 2]);
        assert!(landing.commit().is_err());
        assert_eq!(flags, [true, false]);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn exactly_the_valid_chars_decode(words in proptest::collection::vec(0..0x14_0000_u32, 0..4)) {
            let expected: Option<Vec<_>> = words.iter().map(|&word| char::from_u32(word)).collect();
            proptest::prop_assert_eq!(decode::<char>(bytes_of(&words)).ok(), expected);
        }
    }

    #[test]
    fn a_partial_element_is_refused() {
        assert_eq!(decode::<u16>(&[1, 1]).unwrap(), [257]);
        assert!(decode::<u16>(&[1, 1, 1]).is_err());
    }
}
