//! Four ranks add to each other's cells. They are threads, so it needs no launcher.
//!
//! ```sh
//! cargo run -p transport-hpc --example count
//! ```

use transport::prelude::*;

fn main() {
    let totals = transport::test(4, |world| {
        let mut counts = world.atomics::<u64>(1000, Ops::ADD)?;
        let phase = counts.aggregate(Add)?;
        let mut updates = phase.pusher();
        (0..1_000_000).try_for_each(|key| updates.push(key % world.size(), key % 1000, 1))?;
        drop(updates);
        phase.finish()?;

        let mine = counts.exclusive()?;
        let total: u64 = mine.iter().sum();
        mine.finish().map(|()| total)
    });
    for (rank, total) in totals.into_iter().enumerate() {
        println!("rank {rank} received {total} updates");
        assert_eq!(total, 1_000_000);
    }
}
