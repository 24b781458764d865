//! The many-to-many exchange that aggregation is built on.

use transport::{
    Result, Sum,
    aggregate::{Exchange, Options},
};

use super::threads::{THREADS, if_allowed, on_threads};
use crate::{sample::pattern, trial::Trial};

cases! {
    "exchange/once-and-in-order" => once_and_in_order,
    "exchange/slices-of-mixed-sizes" => slices_of_mixed_sizes,
    "exchange/receivers-push-further" => receivers_push_further,
    "exchange/all-flood-one" => all_flood_one,
    "exchange/threads" => |t| if_allowed(t, threads),
}

fn once_and_in_order(t: &Trial<'_>) -> Result<()> {
    let each = t.scaled(5000, 20);
    for (hops, buffer) in [(1, None), (1, Some(1)), (2, Some(7)), (3, Some(64))] {
        let each = each.min(200 * buffer.unwrap_or(each));
        let options = Options::new().hops(hops).buffer(buffer);
        let mut exchange = Exchange::<[usize; 2]>::with_options(t, options)?;
        for count in [each, 0, 1] {
            let mut next = vec![0; t.size()];
            let round = exchange.round(|source, items, _| {
                for &item in items {
                    t.equal(format_args!("rank {source}'s item"), item, [t.rank(), next[source]]);
                    next[source] += 1;
                }
                Ok(())
            });
            let mut pusher = round.pusher();
            for number in 0..count {
                (0..t.size()).try_for_each(|rank| pusher.push(rank, [rank, number]))?;
            }
            t.refused("a push to no rank", pusher.push(t.size(), [0; 2]), &[&t.size()]);
            drop(pusher);
            round.finish()?;
            t.same(format_args!("the items in {hops} hops"), &next, &vec![count; t.size()]);
        }
    }
    Ok(())
}

/// A short slice must not overtake a long one.
fn slices_of_mixed_sizes(t: &Trial<'_>) -> Result<()> {
    let lengths = [1, t.scaled(1 << 20, 100_000), 8, 5000, 3, 70_000, 1];
    let (mut exchange, mut received) = (Exchange::<u8>::new(t)?, Vec::new());
    let round = exchange.round(|source, bytes, _| {
        received.push((source, bytes.to_vec()));
        Ok(())
    });
    let mut pusher = round.pusher();
    for (number, len) in lengths.into_iter().enumerate() {
        pusher.push_slice(t.right(), &pattern(&[t.rank(), number], len))?;
    }
    drop(pusher);
    round.finish()?;
    t.equal("the number of slices", received.len(), lengths.len());
    for (number, ((source, bytes), len)) in received.into_iter().zip(lengths).enumerate() {
        t.equal("the source", source, t.left());
        t.same(format_args!("slice {number}"), &bytes, &pattern(&[t.left(), number], len));
    }
    Ok(())
}

/// Each item above zero begets two, so a round that ends early is short of a known total.
fn receivers_push_further(t: &Trial<'_>) -> Result<()> {
    let mut exchange = Exchange::<usize>::new(t)?;
    for depth in (0..8).cycle().take(t.scaled(200, 8)) {
        let mut seen = 0_usize;
        let round = exchange.round(|_, items, outbox| {
            seen += items.len();
            for &item in items.iter().filter(|&&item| item > 0) {
                outbox.push(t.right(), item - 1)?;
                outbox.push(item % t.size(), item - 1)?;
            }
            Ok(())
        });
        if t.rank() == t.last() {
            round.pusher().push(0, depth)?;
        }
        round.finish()?;
        t.equal("the items of a round", t.allreduce_one(seen, Sum)?, (2 << depth) - 1);
    }
    Ok(())
}

fn all_flood_one(t: &Trial<'_>) -> Result<()> {
    const BUDGET: usize = 256 << 10;
    let count = t.scaled(4 * BUDGET / 8, 10_000);
    let mut exchange = Exchange::<usize>::with_options(t, Options::new().memory(BUDGET))?;
    let mut sum = 0;
    let round = exchange.round(|_, items, _| {
        sum += items.iter().sum::<usize>();
        Ok(())
    });
    let mut pusher = round.pusher();
    (0..count).try_for_each(|_| pusher.push(0, 3))?;
    drop(pusher);
    round.finish()?;
    t.equal("the sum", sum, if t.rank() == 0 { 3 * count * t.size() } else { 0 });
    let peak = exchange.peak_memory();
    t.require(peak <= BUDGET, format_args!("buffers took {peak} bytes of a budget of {BUDGET}"));
    Ok(())
}

fn threads(t: &Trial<'_>) -> Result<()> {
    let (count, mut next) = (t.scaled(20_000, 200), [0; THREADS]);
    let mut exchange = Exchange::<[usize; 2]>::with_options(t, Options::new().buffer(50))?;
    let round = exchange.round(|_, items, _| {
        for &[thread, number] in items {
            t.equal("a thread's next item", number, next[thread % THREADS]);
            next[thread % THREADS] += 1;
        }
        Ok(())
    });
    on_threads(t, |thread| {
        let mut pusher = round.pusher();
        (0..count).try_for_each(|number| pusher.push(t.right(), [thread, number]))
    })?;
    round.finish()?;
    t.same("the items from each thread", &next, &[count; THREADS]);
    Ok(())
}
