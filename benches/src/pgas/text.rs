//! The text whose words are counted.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use transport::{Error, Result, World, extend::available_memory};

use crate::{
    arrays::{random, reserved},
    text_file::text_of,
};

/// Generated words have numbers below 2 to this power, and each power is as likely as another.
const VOCABULARY_BITS: u64 = 16;
const LONGEST_WORD: usize = 10;

/// Spaces and control characters end a word.
#[inline(always)]
pub(super) fn is_space(byte: u8) -> bool {
    byte <= b' '
}

/// The `count` words of `rank`, of 3 to 10 letters.
pub(super) fn generated(rank: usize, count: usize) -> Result<Vec<u8>> {
    let mut text = reserved(count * (LONGEST_WORD + 1))?;
    for bits in random(rank, count) {
        let power = bits % VOCABULARY_BITS;
        let mut letters =
            ((1 << power) + (bits >> 32) % (1 << power)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        for _ in 0..3 + (letters >> 61) {
            text.push(b'a' + (letters % 26) as u8);
            letters /= 26;
        }
        text.push(b' ');
    }
    Ok(text)
}

/// The text of a file, on rank 0, and each rank's part of it. Collective.
pub(super) fn dealt(world: &World, path: &Path) -> Result<(Vec<u8>, Vec<u8>)> {
    let whole = if world.rank() == 0 { read(path) } else { Ok(Vec::new()) };
    let reason = whole.as_ref().err().map(|error| format!("{}: {error}", path.display()));
    let reason = world.allgatherv(reason.unwrap_or_default().as_bytes())?.swap_remove(0);
    let Some(whole) = whole.ok().filter(|_| reason.is_empty()) else {
        return Err(Error::Invalid(String::from_utf8_lossy(&reason).into()));
    };
    let start = |rank: usize| {
        let at = whole.len() / world.size() * rank;
        let is_between = rank > 0 && rank < world.size();
        let end = whole[at..].iter().position(|&byte| is_space(byte)).filter(|_| is_between);
        end.map_or(if rank == 0 { 0 } else { whole.len() }, |end| at + end)
    };
    let parts = Vec::from_iter((0..world.size()).map(|rank| &whole[start(rank)..start(rank + 1)]));
    let own = world.alltoallv::<u8>(&parts)?.swap_remove(0);
    Ok((whole, own))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    // The text is held up to four times over.
    let room = available_memory().map_or(u64::MAX, |bytes| (bytes / 4) as u64);
    let mut text = Vec::new();
    text_of(File::open(path)?, u128::MAX)?.take(room).read_to_end(&mut text)?;
    let cause = match text {
        _ if text.len() as u64 == room => {
            format!("it has more than the {room} bytes that fit in memory")
        }
        _ if text.contains(&0) => {
            "it has NUL bytes: it is not text, or is UTF-16 with no byte-order mark".into()
        }
        _ if text.iter().all(|&byte| is_space(byte)) => "it has no words".into(),
        _ => return Ok(text),
    };
    Err(io::Error::other(cause))
}
