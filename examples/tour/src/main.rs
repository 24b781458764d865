//! A put, a ticket, a reduction and an aggregated histogram, on the backend chosen at run time.

#![forbid(unsafe_code)]

use transport::{Add, Ops, Or, Result, Sum, aggregate::Aggregate};

const ROW: usize = 1024;
const BINS: usize = 100;
const KEYS: usize = 50 * BINS;

fn main() -> Result<()> {
    transport::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);

        let ring = world.region::<f64>(ROW)?;
        ring.put(right, 0, &[rank as f64; ROW])?;
        world.barrier()?;
        assert_eq!(ring.get_one(rank, ROW - 1)?, left as f64);

        // Cell 0 hands out tickets, and the bins follow it.
        let mut counts = world.atomics::<u64>(1 + BINS, Ops::ADD)?;
        let ticket = counts.fetch_add(0, 0, 1)?;
        assert_eq!(world.allreduce_one(1_u64 << ticket, Sum)?, (1 << size) - 1);
        assert!(world.allreduce_one(ticket == 0, Or)?);

        let phase = counts.aggregate(Add)?;
        let mut updates = phase.pusher();
        for key in 0..KEYS {
            updates.push(key / BINS % size, 1 + key % BINS, 1)?;
        }
        drop(updates);
        phase.finish()?;

        let from_each = (0..KEYS / BINS).filter(|row| row % size == rank).count();
        for bin in 1..=BINS {
            assert_eq!(counts.load(rank, bin)?, (from_each * size) as u64);
        }
        if rank == 0 {
            println!("ok: the tour on {size} ranks of {}", world.capabilities().backend);
        }
        Ok(())
    })
}
