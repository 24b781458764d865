//! A hash table that is spread over all ranks, with a lock in each slot.
//!
//! A slot holds an atomic cell beside plain data. The owner takes no part: any rank locks a slot,
//! gets it, puts it back and unlocks it.
//!
//! ```sh
//! cargo build --example hash_table && transport run -n 4 -- target/debug/examples/hash_table
//! ```

use std::{collections::BTreeMap, num::NonZeroU64};

use transport::{And, Atomics, Error, Ops, Region, Result, World};

const SLOTS_PER_RANK: usize = 128;
const KEYS: u64 = 100;
const UPDATES_PER_RANK: u64 = 300;

/// A slot's words are its lock, its key (0 if it is free), and the two of its value.
const WORDS: usize = 4;

/// How many samples a key has had, and their sum. Only the lock keeps the two in step.
type Value = [u64; 2];

struct Table {
    words: Region<u64>,
    /// A domain on the same memory, used on the first word of each slot alone.
    locks: Atomics<u64>,
}

impl Table {
    fn new(world: &World) -> Result<Self> {
        let words = world.region(SLOTS_PER_RANK * WORDS)?;
        let locks = words.atomics(Ops::COMPARE_SWAP | Ops::STORE)?;
        Ok(Self { words, locks })
    }

    /// The rank and first word of every slot, in the order that `key` tries them.
    fn probes(&self, key: NonZeroU64) -> impl Iterator<Item = (usize, usize)> {
        let ranks = self.words.team().size();
        let slots = ranks * SLOTS_PER_RANK;
        let home = (key.get().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        (home..home + slots).map(move |slot| (slot % ranks, slot % slots / ranks * WORDS))
    }

    /// Runs `visit` on a slot's key and value while holding its lock.
    fn locked<T>(
        &self,
        (rank, start): (usize, usize),
        visit: impl FnOnce(&mut u64, &mut Value) -> T,
    ) -> Result<T> {
        while self.locks.compare_swap(rank, start, 0, 1)? != 0 {
            // The holder may need this rank's progress, or its core.
            self.words.team().progress()?;
        }
        let mut slot = [0; WORDS - 1];
        self.words.get(rank, start + 1, &mut slot)?;
        let [key, value @ ..] = &mut slot;
        let outcome = visit(key, value);
        self.words.put(rank, start + 1, &slot)?;
        // The next holder must see the data, and the unlock must not linger in a queue.
        self.words.fence(rank)?;
        self.locks.store(rank, start, 0)?;
        self.locks.flush(rank).map(|()| outcome)
    }

    fn update(&self, key: NonZeroU64, change: impl Fn(&mut Value)) -> Result<()> {
        let claim = |held: &mut u64, value: &mut Value| {
            let fits = [0, key.get()].contains(held);
            if fits {
                *held = key.get();
                change(value);
            }
            fits
        };
        for slot in self.probes(key) {
            if self.locked(slot, claim)? {
                return Ok(());
            }
        }
        Err(Error::other("the table is full"))
    }

    fn get(&self, key: NonZeroU64) -> Result<Option<Value>> {
        for slot in self.probes(key) {
            match self.locked(slot, |held, value| (*held, *value))? {
                (0, _) => break,
                (held, value) if held == key.get() => return Ok(Some(value)),
                _ => {}
            }
        }
        Ok(None)
    }
}

/// A rank's keys and samples. All ranks use the same keys, so they contend for the locks.
fn samples(rank: usize) -> impl Iterator<Item = (NonZeroU64, u64)> {
    let key = |i: u64| NonZeroU64::MIN.saturating_add((i % KEYS).pow(3));
    (0..UPDATES_PER_RANK).map(move |i| (key(i), i + 1000 * rank as u64))
}

fn record([count, sum]: &mut Value, sample: u64) {
    *count += 1;
    *sum += sample;
}

fn main() -> Result<()> {
    transport::run(|world| {
        let table = Table::new(world)?;
        for (key, sample) in samples(world.rank()) {
            table.update(key, |value| record(value, sample))?;
        }
        world.barrier()?;

        let mut expected = BTreeMap::new();
        for (key, sample) in (0..world.size()).flat_map(samples) {
            record(expected.entry(key).or_default(), sample);
        }
        let mut right = table.get(NonZeroU64::MAX)?.is_none();
        for (&key, &value) in &expected {
            right &= table.get(key)? == Some(value);
        }
        if !world.allreduce_one(right, And)? {
            return Err(Error::other("the table differs from the serial one"));
        }
        if world.rank() == 0 {
            println!("hash_table: {} keys match the serial table", expected.len());
        }
        Ok(())
    })
}
