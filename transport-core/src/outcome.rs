//! A `Result` as bytes, so that one rank's error can become every rank's.

use crate::error::{Error, Result};

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;

pub(crate) fn encode(outcome: &Result<Vec<u8>>) -> Vec<u8> {
    match outcome {
        Ok(bytes) => [&[SUCCESS], &bytes[..]].concat(),
        Err(error) => [&[FAILURE], error.to_string().as_bytes()].concat(),
    }
}

pub(crate) fn decode(rank: usize, bytes: &[u8]) -> Result<Vec<u8>> {
    match bytes {
        [SUCCESS, rest @ ..] => Ok(rest.to_vec()),
        [FAILURE, text @ ..] => {
            Err(Error::Remote { rank, reason: String::from_utf8_lossy(text).into_owned() })
        }
        _ => Err(Error::Protocol(format!("rank {rank} sent a malformed status"))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_a_success_decodes_to_bytes(bytes in vec(0..3_u8, 0..5)) {
            let decoded = decode(0, &bytes);
            prop_assert_eq!(decoded.is_ok(), bytes.first() == Some(&SUCCESS));
            prop_assert!(decoded.is_err() || encode(&decoded) == bytes);
        }
    }
}
