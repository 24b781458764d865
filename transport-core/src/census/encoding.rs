//! A census as bytes. Numbers are 32-bit words, and byte strings follow their lengths.

use super::{Census, Runs, Tally};

const SUCCESS: usize = 0;
const FAILURE: usize = 1;

pub(super) fn put_number(bytes: &mut Vec<u8>, number: usize) {
    bytes.extend((number as u32).to_le_bytes());
}

pub(super) fn take_number(bytes: &mut &[u8]) -> Option<usize> {
    let (word, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u32::from_le_bytes(*word) as usize)
}

fn put_string(bytes: &mut Vec<u8>, string: &[u8]) {
    put_number(bytes, string.len());
    bytes.extend(string);
}

fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take_number(bytes)?;
    bytes.split_off(..len)
}

pub(super) fn join(first: &[u8], second: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_string(&mut bytes, first);
    bytes.extend(second);
    bytes
}

pub(super) fn split(mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    Some((take_string(&mut bytes)?, bytes))
}

pub(super) fn encode(tally: &Tally) -> Vec<u8> {
    let mut bytes = Vec::new();
    match tally {
        Ok(Census { values, choices }) => {
            put_number(&mut bytes, SUCCESS);
            put_number(&mut bytes, values.len());
            for (rank, value) in values {
                put_number(&mut bytes, *rank);
                put_string(&mut bytes, value);
            }
            choices.encode(&mut bytes);
        }
        Err((rank, reason)) => {
            put_number(&mut bytes, FAILURE);
            put_number(&mut bytes, *rank);
            put_string(&mut bytes, reason.as_bytes());
        }
    }
    bytes
}

pub(super) fn decode(mut bytes: &[u8]) -> Option<Tally> {
    let bytes = &mut bytes;
    let tally = match take_number(bytes)? {
        SUCCESS => {
            let count = take_number(bytes)?;
            let value = |_| Some((take_number(bytes)?, take_string(bytes)?.to_vec()));
            let values = (0..count).map(value).collect::<Option<_>>()?;
            Ok(Census { values, choices: Runs::decode(bytes, count)? })
        }
        FAILURE => Err((take_number(bytes)?, String::from_utf8_lossy(take_string(bytes)?).into())),
        _ => return None,
    };
    bytes.is_empty().then_some(tally)
}
