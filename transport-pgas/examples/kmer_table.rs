//! Counts the 21-mers of DNA reads in a distributed hash table, and then looks some up.

use std::collections::HashMap;

use transport::prelude::*;

/// The 21-mers of a read of 100 bases from a made-up genome, two bits to a base.
fn kmers(read: u64) -> impl Iterator<Item = u64> {
    let base = |at: u64| at.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 62;
    let start = read * read % 9000;
    (start..start + 80).map(move |at| (at..at + 21).fold(0, |kmer, at| kmer << 2 | base(at)))
}

fn main() -> transport::Result<()> {
    transport::run(|world| {
        let owner = |kmer: u64| kmer as usize % world.size();
        let table = world.object(HashMap::<u64, u32>::new())?;
        let add = table.handler("add", |counts, kmer: u64| {
            *counts.entry(kmer).or_default() += 1;
            Ok(())
        })?;
        let find = table.handler("find", |counts, kmer: u64| Ok(counts.get(&kmer).copied()))?;

        let reads = (world.rank() as u64..500).step_by(world.size());
        world.finish(|| reads.flat_map(kmers).try_for_each(|kmer| add.send(owner(kmer), kmer)))?;

        let distinct = world.allreduce_one(table.with(|counts| counts.len())?, Sum)?;
        if world.rank() == 0 {
            let calls = Vec::from_iter(kmers(7).chain([0]).map(|it| find.call(owner(it), it)));
            let counts = calls.into_iter().map(|call| call.wait().map(Option::unwrap_or_default));
            println!("{distinct} {:?}", counts.collect::<Result<Vec<_>, _>>()?);
        }
        Ok(())
    })
}
