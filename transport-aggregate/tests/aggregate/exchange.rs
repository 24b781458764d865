//! The exchange: order, cascades, slices, reuse and bounded memory.

use transport::aggregate::{Exchange, Options};

use crate::{block_on, on, on_every_grid};

#[test]
fn items_and_slices_of_any_length_arrive_whole_and_in_order() {
    let message = |source: usize, number: usize| {
        let len = [1, 0, 5, 1, 2000, 37, 1, 1, 300][number % 9];
        (0..len).map(|at| (source + number + at) as u8).collect::<Vec<_>>()
    };
    on_every_grid(|world, options| {
        let mut exchange = Exchange::<u8>::with_options(world, options)?;
        let mut received = vec![Vec::new(); world.size()];
        let round = exchange.round(|source, bytes, _| {
            received[source].push(bytes.to_vec());
            Ok(())
        });
        let mut outbox = round.pusher();
        for (number, rank) in (0..20).flat_map(|number| (0..world.size()).map(move |r| (number, r)))
        {
            match &message(world.rank(), number)[..] {
                // Single items next to each other may share a batch, so only lone ones are pushed.
                &[byte] if number % 9 == 3 => outbox.push(rank, byte)?,
                bytes if number % 2 == 0 => outbox.push_slice(rank, bytes)?,
                bytes => block_on(outbox.push_slice_async(rank, bytes))?,
            }
        }
        drop(outbox);
        round.finish()?;
        for (source, received) in received.into_iter().enumerate() {
            assert_eq!(received, (0..20).map(|number| message(source, number)).collect::<Vec<_>>());
        }
        Ok(())
    });
}

#[test]
fn a_round_ends_only_when_what_receivers_push_has_arrived() {
    on_every_grid(|world, options| {
        let mut exchange = Exchange::<[u32; 2]>::with_options(world, options)?;
        for number in 0..12 {
            let (mut leaves, depth) = (0_u64, number % 9);
            let round = exchange.round(|source, items, outbox| {
                for &[of, depth] in items {
                    assert_eq!(of, number, "an item has crossed into another round");
                    leaves += u64::from(depth == 0);
                    for child in (0..2).filter(|_| depth > 0) {
                        let rank = (source + world.rank() + child + 1) % world.size();
                        outbox.push(rank, [of, depth - 1])?;
                    }
                }
                Ok(())
            });
            if world.rank() == number as usize % world.size() {
                round.pusher().push(0, [number, depth])?;
            }
            if number % 2 == 0 { round.finish() } else { block_on(round.finish_async()) }?;
            if number % 4 == 3 {
                assert_eq!(world.allreduce_one(leaves, transport::Sum)?, 1 << depth);
            }
        }
        Ok(())
    });
}

#[test]
fn thousands_of_rounds_reuse_the_same_buffers() {
    on("sim:ethernet").test(3, |world| {
        let mut exchange = Exchange::<usize>::new(world)?;
        for number in 0..2000 {
            let mut received = Vec::new();
            let round = exchange.round(|_, items, _| {
                received.extend_from_slice(items);
                Ok(())
            });
            round.pusher().push((world.rank() + number) % 3, number)?;
            round.finish()?;
            assert_eq!(received, [number]);
        }
        assert!(exchange.peak_memory() <= 4 << 16, "{}", exchange.peak_memory());
        Ok(())
    });
}

#[test]
fn flooding_one_rank_stays_within_the_budget() {
    const BUDGET: usize = 256 << 10;
    for hops in 1..=3 {
        on("sim:infiniband").test(13, |world| {
            let options = Options::new().memory(BUDGET).hops(hops);
            let (mut exchange, mut next) =
                (Exchange::<u64>::with_options(world, options)?, [0; 13]);
            let round = exchange.round(|source, items, _| {
                assert!(items.iter().copied().eq(next[source]..next[source] + items.len() as u64));
                next[source] += items.len() as u64;
                Ok(())
            });
            // Each pusher is short-lived, as a way round the back-pressure.
            for first in (0..40_000).step_by(100) {
                let mut outbox = round.pusher();
                (first..first + 100).try_for_each(|item| outbox.push(5, item))?;
            }
            round.finish()?;
            assert_eq!(next, [if world.rank() == 5 { 40_000 } else { 0 }; 13]);
            let (peak, choice) = (exchange.peak_memory(), exchange.choice());
            assert!(peak <= choice.memory && choice.memory <= BUDGET && choice.hops == hops);
            Ok(())
        });
    }
}
