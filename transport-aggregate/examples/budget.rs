//! Checks, on many simulated ranks, that the exchange keeps to its memory budget. The argument is
//! the number of ranks.

use transport::{
    Builder, Error, Result,
    aggregate::{Exchange, Options},
    prelude::*,
};

fn main() -> Result<()> {
    let ranks =
        std::env::args().nth(1).map_or(Ok(1024), |text| text.parse()).map_err(Error::other)?;
    let network = Builder::new().backend("sim:infiniband").set("TRANSPORT_SIM_RANKS", ranks);
    let network = network.set("TRANSPORT_CHECK", 0);
    network.run(|world| {
        exchange(world, 32 << 20, 16_000)?;
        exchange(world, 1 << 20, 600)
    })
}

/// Sends every other item to rank 0, which at 1,024 ranks is more than its budget, and the rest to
/// 64 ranks in turn.
fn exchange(world: &World, budget: usize, items: usize) -> Result<()> {
    let target =
        |source: usize, item: usize| (item % 2) * (source + item % 128 * 17) % world.size();
    let mut exchange = Exchange::<u64>::with_options(world, Options::new().memory(budget))?;
    // The least item that each source may send next.
    let (mut next, mut received) = (vec![0; world.size()], 0);
    let round = exchange.round(|source, items, _| {
        received += items.len();
        items.iter().try_for_each(|&item| {
            let is_in_order = std::mem::replace(&mut next[source], item + 1) <= item;
            require(is_in_order && target(source, item as usize) == world.rank(), "a stray item")
        })
    });
    let mut outbox = round.pusher();
    (0..items).try_for_each(|item| outbox.push(target(world.rank(), item), item as u64))?;
    drop(outbox);
    round.finish()?;

    require(world.allreduce_one(received, Sum)? == items * world.size(), "items were lost")?;
    let (peak, choice) = (world.allreduce_one(exchange.peak_memory(), Max)?, exchange.choice());
    if world.rank() == 0 {
        let (ranks, hops, peak, budget) = (world.size(), choice.hops, peak >> 10, budget >> 10);
        println!("{ranks} ranks: {hops} hop(s), and at most {peak} of {budget} KiB in buffers");
    }
    require(peak <= choice.memory && choice.memory <= budget, "the budget was exceeded")
}

fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::other(otherwise)) }
}
