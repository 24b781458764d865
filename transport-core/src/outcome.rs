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
