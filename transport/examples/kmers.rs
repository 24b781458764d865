//! Counts the k-mers of DNA reads, with four threads on each rank.
//!
//! A k-mer of 8 bases is a 16-bit number, so the counts are one array that is dealt over the
//! ranks. Each thread pushes its own reads' k-mers into the same phase.
//!
//! ```sh
//! cargo build --example kmers && transport run -n 2 -- target/debug/examples/kmers
//! ```

use std::thread;

use transport::{
    Add, And, Error, Ops, Result, Sum, World,
    aggregate::{Aggregate, Layout},
};

const K: usize = 8;
const KMERS: usize = 1 << (2 * K);
const THREADS: usize = 4;
const READS_PER_THREAD: usize = 200;
const READ_LENGTH: usize = 150;

/// Stands in for a thread's part of a sequencer's output, in which N is an unknown base.
fn reads(part: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut state = part as u64;
    let mut base = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        if state >> 56 == 0 { b'N' } else { b"ACGT"[(state >> 40) as usize % 4] }
    };
    (0..READS_PER_THREAD).map(move |_| (0..READ_LENGTH).map(|_| base()).collect())
}

/// The number of each k-mer in `read` whose bases are all known.
fn kmers(read: &[u8]) -> impl Iterator<Item = usize> {
    let append = |kmer, base| Some(kmer * 4 + b"ACGT".iter().position(|known| known == base)?);
    read.windows(K).filter_map(move |bases| bases.iter().try_fold(0, append))
}

/// Returns the counts that this rank owns.
fn count(world: &World, layout: Layout) -> Result<Vec<u32>> {
    let mut counts = world.atomics::<u32>(layout.len_at(world.rank()), Ops::ADD)?;
    let phase = counts.aggregate(Add)?;
    let work = |thread: usize| {
        let mut pusher = phase.pusher();
        for read in reads(world.rank() * THREADS + thread) {
            for (rank, index) in kmers(&read).map(|kmer| layout.locate(kmer)) {
                pusher.push(rank, index, 1)?;
            }
        }
        Ok::<_, Error>(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|i| scope.spawn(move || work(i))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a counter panicked"))
    })?;
    phase.finish()?;

    let mine = counts.exclusive()?;
    let copy = mine.to_vec();
    mine.finish().map(|()| copy)
}

fn main() -> Result<()> {
    transport::run(|world| {
        let layout = Layout::cyclic(KMERS, world.size())?;
        let mine = count(world, layout)?;

        let mut serial = vec![0; KMERS];
        for read in (0..world.size() * THREADS).flat_map(reads) {
            kmers(&read).for_each(|kmer| serial[kmer] += 1);
        }
        let expected = serial.iter().skip(world.rank()).step_by(world.size());
        if !world.allreduce_one(mine.iter().eq(expected), And)? {
            return Err(Error::other("the counts differ from the serial ones"));
        }
        let total =
            world.allreduce_one(mine.iter().map(|&count| u64::from(count)).sum::<u64>(), Sum)?;
        if world.rank() == 0 {
            println!("kmers: {total} {K}-mers match the serial counts");
        }
        Ok(())
    })
}
