//! What a launcher offers: a barrier, and values that are visible after it.

use miniz_oxide::{deflate::compress_to_vec, inflate::decompress_to_vec_with_limit};
use transport_core::{Error, Result};

use crate::MAX_PART;

/// A shorter value takes one request as it is.
const COMPRESS_ABOVE: usize = 400;

const PLAIN: u8 = 0;
const DEFLATED: u8 = 1;

/// A launcher's protocol. Rounds are numbered from 0, and each is one barrier.
pub trait KeyValueStore: Send {
    /// This rank, and how many there are.
    fn place(&self) -> (usize, usize);
    /// Publishes `value`, if there is one, and enters the barrier. A value is never empty.
    fn begin(&mut self, round: u64, value: Option<&[u8]>) -> Result<()>;
    /// Waits briefly for the barrier to end, and says whether it has.
    fn ended(&mut self) -> Result<bool>;
    /// What `rank` published in a round that has ended.
    fn fetch(&mut self, round: u64, rank: usize) -> Result<Vec<u8>>;
    /// Whether it may be asked to fetch between `begin` and the barrier's end.
    fn fetches_in_barrier(&self) -> bool {
        false
    }
    /// Says that this process has ended well.
    fn finalize(&mut self) -> Result<()>;
    /// Asks the launcher to end the job.
    fn abort(&mut self, status: i32) -> Result<()>;
    /// Asks whether to print the message with `digest`, if this launcher can say.
    fn claim_report(&mut self, _digest: u64, _is_effect: bool) -> Option<bool> {
        None
    }
}

/// The value that carries `bytes`. What many ranks have said is long, and repeats itself.
pub(crate) fn pack(bytes: &[u8]) -> Vec<u8> {
    let deflated = (bytes.len() > COMPRESS_ABOVE).then(|| compress_to_vec(bytes, 6));
    match deflated.filter(|deflated| deflated.len() < bytes.len()) {
        Some(deflated) => [&[DEFLATED], &deflated[..]].concat(),
        None => [&[PLAIN], bytes].concat(),
    }
}

/// The bytes that `rank` packed in `round`.
pub(crate) fn fetch(store: &mut dyn KeyValueStore, round: u64, rank: usize) -> Result<Vec<u8>> {
    match store.fetch(round, rank)?.split_first() {
        Some((&PLAIN, bytes)) => Ok(bytes.to_vec()),
        Some((&DEFLATED, bytes)) => {
            decompress_to_vec_with_limit(bytes, 16 * MAX_PART).map_err(|_| garbled(rank))
        }
        _ => Err(garbled(rank)),
    }
}

pub(crate) fn garbled(rank: usize) -> Error {
    Error::Protocol(format!("the launcher garbled the data of rank {rank}"))
}
