//! Counting words, by sending each to the rank that its hash names.

use std::collections::HashMap;

use transport::{Result, prelude::*};

use super::{
    text::{self, is_space},
    word_table::{EMPTY_HASH, WordTable, hash_on},
};
use crate::{
    Options, Report, Row, Unit,
    arrays::{rate, timed},
};

const WORDS: usize = 4_000_000;

#[inline(always)]
fn hash(word: &[u8]) -> u64 {
    word.iter().copied().fold(EMPTY_HASH, hash_on)
}

pub(crate) fn word_count(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let count =
        options.updates.unwrap_or(if world.capabilities().modelled { WORDS / 50 } else { WORDS });
    let (whole, own) = match &options.input {
        Some(path) => text::dealt(world, path).map(|(whole, own)| (Some(whole), own))?,
        None => (None, text::generated(world.rank(), count)?),
    };
    let (table, ranks) = (world.object(WordTable::new())?, world.size() as u64);
    let add = table.slice_handler("add", |table, word: &[u8]| {
        table.add(hash(word), word);
        Ok(())
    })?;
    let send_all = || {
        let (mut start, mut hash) = (0, EMPTY_HASH);
        let owner = |hash: u64| (((hash >> 32) * ranks) >> 32) as usize;
        for (at, &byte) in own.iter().enumerate() {
            if !is_space(byte) {
                hash = hash_on(hash, byte);
                continue;
            }
            if at > start {
                add.send(owner(hash), &own[start..at])?;
            }
            (start, hash) = (at + 1, EMPTY_HASH);
        }
        if start < own.len() { add.send(owner(hash), &own[start..]) } else { Ok(()) }
    };
    world.finish(send_all)?;
    table.with(|table| *table = WordTable::new())?;
    let ((), time) = timed(world, || world.finish(send_all))?;

    let mut found = table.with(|table| summary(table.counts()))?;
    world.allreduce_in_place(&mut found, Sum)?;
    let right = world.rank() != 0 || found == serial(whole, world.size(), count)?;
    let [words, distinct, _] = found;
    let rate = rate(words as usize, time) / ranks as f64;
    report(
        Row::new(world, rate, Unit::Millions, right)?
            .with("words", words)
            .with("distinct", distinct),
    )
}

/// How many words, how many different ones, and a checksum of each with its count.
fn summary<'a>(counts: impl Iterator<Item = (&'a [u8], u64)>) -> [u64; 3] {
    counts.fold([0; 3], |[words, distinct, sum], (word, count)| {
        let mixed = count.to_le_bytes().into_iter().fold(hash(word), hash_on);
        [words + count, distinct + 1, sum.wrapping_add(mixed)]
    })
}

fn serial(whole: Option<Vec<u8>>, ranks: usize, count: usize) -> Result<[u64; 3]> {
    let generated =
        (0..if whole.is_some() { 0 } else { ranks }).map(|it| text::generated(it, count));
    let mut counts = HashMap::<Vec<u8>, u64>::new();
    for text in generated.chain(whole.map(Ok)) {
        for word in text?.split(|&byte| is_space(byte)).filter(|word| !word.is_empty()) {
            match counts.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(counts.insert(word.to_vec(), 1)),
            }
        }
    }
    Ok(summary(counts.iter().map(|(word, &count)| (&word[..], count))))
}
