//! What it costs to send 8 bytes: each rank sends the histogram's indices to their owners, who
//! add them up.

use std::time::Duration;

use transport::{
    Result,
    aggregate::{Exchange, Outbox},
    pgas::{Handler, Plain},
    prelude::*,
};

use crate::{
    Options, Report, Row, Unit,
    arrays::{Input, rate, timed},
    memory::peak_resident,
};

const UPDATES: usize = 10_000_000;
const TABLE: usize = 1_000_000;

/// How many indices, and their sum.
type Tally = (u64, u64);

fn tally(tally: &mut Tally, index: u64) -> Result<()> {
    *tally = (tally.0 + 1, tally.1.wrapping_add(index));
    Ok(())
}

pub(crate) fn rpc_rate(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let (input, total) = (Input::chosen(world, options, UPDATES, TABLE)?, world.object((0, 0))?);
    let plain = total.handler("plain", |total, Plain(index)| tally(total, index))?;
    let serde: Handler<u64> = total.handler("serde", tally)?;
    let owner = |index: usize| input.layout.locate(index).0;
    let (time, right) = measure(world, &input, |indices| {
        world.finish(|| {
            indices.iter().try_for_each(|&it| plain.send(owner(it), Plain(it as u64)))
        })?;
        total.with(std::mem::take)
    })?;
    let (encoded, also_right) = measure(world, &input, |indices| {
        world.finish(|| indices.iter().try_for_each(|&it| serde.send(owner(it), it as u64)))?;
        total.with(std::mem::take)
    })?;
    let count = input.indices.len();
    let row = Row::new(world, rate(count, time), Unit::Millions, right && also_right)?;
    let row = row.with("serde_rate", rate(count, encoded));
    // Simulated ranks share one process.
    report(match peak_resident().filter(|_| !row.modelled) {
        Some(peak) => {
            row.with("library_bytes", peak.saturating_sub(size_of_val(&input.indices[..])))
        }
        None => row,
    })
}

/// An exchange's `push`, and its `push_slice` of one item.
pub(crate) fn push_rate(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let input = Input::chosen(world, options, UPDATES, TABLE)?;
    let mut exchange = Exchange::<u64>::with_options(world, options.aggregation())?;
    let (items, right) = measure(world, &input, |indices| {
        round(&mut exchange, &input, indices, |outbox, rank, index| outbox.push(rank, index))
    })?;
    let (slices, also_right) = measure(world, &input, |indices| {
        round(&mut exchange, &input, indices, |outbox, rank, index| {
            outbox.push_slice(rank, &[index])
        })
    })?;
    let count = input.indices.len();
    let row = Row::new(world, rate(count, items), Unit::Millions, right && also_right)?;
    report(row.with("slice_rate", rate(count, slices)))
}

fn round(
    exchange: &mut Exchange<u64>,
    input: &Input,
    indices: &[usize],
    push: impl Fn(&mut Outbox<'_, u64>, usize, u64) -> Result<()>,
) -> Result<Tally> {
    let mut total = (0, 0);
    let round =
        exchange.round(|_, items, _| items.iter().try_for_each(|&it| tally(&mut total, it)));
    let mut outbox = round.pusher();
    for &index in indices {
        push(&mut outbox, input.layout.locate(index).0, index as u64)?;
    }
    drop(outbox);
    round.finish().map(|()| total)
}

/// Times `send` after a warm-up, and says whether this rank has got what it should.
fn measure(
    world: &World,
    input: &Input,
    mut send: impl FnMut(&[usize]) -> Result<Tally>,
) -> Result<(Duration, bool)> {
    send(&input.indices[..input.indices.len() / 10])?;
    let (found, time) = timed(world, || send(&input.indices))?;
    let mut expected = (0, 0);
    let mut own = input.of_all(world).filter(|it| input.layout.locate(it.2).0 == world.rank());
    own.try_for_each(|(.., index)| tally(&mut expected, index as u64))?;
    Ok((time, found == expected))
}
