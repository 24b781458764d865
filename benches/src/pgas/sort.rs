//! A sample sort of 32-bit keys: each goes to the rank whose range holds it, which sorts by radix.

use transport::{Result, aggregate::Exchange, prelude::*};

use crate::{
    Options, Report, Row, Unit,
    arrays::{random, rate, reserved, timed},
};

const KEYS: usize = 4_000_000;
const SAMPLES: usize = 256;
const DIGIT_BITS: u32 = 11;

fn keys(rank: usize, count: usize) -> impl Iterator<Item = u32> {
    random(rank, count).map(|bits| (bits >> 32) as u32)
}

pub(crate) fn sort(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let count =
        options.updates.unwrap_or(if world.capabilities().modelled { KEYS / 50 } else { KEYS });
    let (mut input, mut spare, mut sorted) =
        (reserved(count)?, reserved(2 * count)?, reserved(2 * count)?);
    input.extend(keys(world.rank(), count));
    let mut exchange = Exchange::<u32>::with_options(world, options.aggregation())?;
    let mut run = || {
        let splitters = splitters(world, &input)?;
        sorted.clear();
        let round = exchange.round(|_, keys, _| {
            sorted.extend_from_slice(keys);
            Ok(())
        });
        let mut outbox = round.pusher();
        for &key in &input {
            outbox.push(splitters.partition_point(|&splitter| splitter <= key), key)?;
        }
        drop(outbox);
        round.finish()?;
        radix_sort(&mut sorted, &mut spare);
        Ok(())
    };
    run()?;
    let ((), time) = timed(world, run)?;

    // The serial answer, as far as this rank holds it.
    let before = world.exclusive_scan_one(sorted.len(), Sum)?.unwrap_or(0);
    let all = || (0..world.size()).flat_map(|rank| keys(rank, count));
    let right = sorted.first().zip(sorted.last()).is_none_or(|(&least, &most)| {
        let mut serial = Vec::from_iter(all().filter(|key| (least..=most).contains(key)));
        serial.sort_unstable();
        serial == sorted && all().filter(|&key| key < least).count() == before
    });
    let is_whole = world.allreduce_one(sorted.len(), Sum)? == count * world.size();
    let row = Row::new(world, rate(count, time), Unit::Millions, right && is_whole)?;
    report(row.with_choice(exchange.choice()))
}

/// The least key of each rank but the first. The keys are random, so the first ones are a sample.
fn splitters(world: &World, keys: &[u32]) -> Result<Vec<u32>> {
    let each = keys.len().min(SAMPLES);
    let mut samples = world.allgather(&keys[..each])?;
    samples.sort_unstable();
    Ok(samples.into_iter().step_by(each).skip(1).collect())
}

fn radix_sort(keys: &mut Vec<u32>, spare: &mut Vec<u32>) {
    let digit =
        |key: u32, pass: usize| (key >> (pass as u32 * DIGIT_BITS)) as usize % (1 << DIGIT_BITS);
    let mut counts = [[0; 1 << DIGIT_BITS]; 3];
    keys.iter().for_each(|&key| (0..3).for_each(|pass| counts[pass][digit(key, pass)] += 1));
    spare.resize(keys.len(), 0);
    for (pass, places) in counts.iter_mut().enumerate() {
        places.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let sorted = &mut spare[..];
        for &key in &*keys {
            let place: &mut usize = &mut places[digit(key, pass)];
            sorted[*place] = key;
            *place += 1;
        }
        std::mem::swap(keys, spare);
    }
}
