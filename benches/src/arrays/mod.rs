//! Workloads on distributed arrays. They make and time their input as the C peers do.

mod gather;
mod histogram;
mod transpose;

use std::time::Duration;

pub(crate) use gather::{index_gather, read_all};
pub(crate) use histogram::{batched_histogram, count_all, histogram};
use transport::{
    Error, Result, World,
    aggregate::{Choice, Layout},
};
pub(crate) use transpose::transpose;

use crate::{Options, Row, Unit};

/// Each rank's random indices into a table that is dealt to the ranks in turn.
pub(crate) struct Input {
    pub(crate) layout: Layout,
    pub(crate) indices: Vec<usize>,
}

impl Input {
    pub(crate) fn new(world: &World, updates: usize, table: usize) -> Result<Self> {
        let layout = Layout::cyclic(table.saturating_mul(world.size()), world.size())?;
        let mut indices = reserved(updates)?;
        indices.extend(stream(world.rank(), updates, layout));
        Ok(Self { layout, indices })
    }

    /// Takes the sizes from `options`. A simulated network gets a fiftieth of the `updates`.
    pub(crate) fn chosen(
        world: &World,
        options: &Options,
        updates: usize,
        table: usize,
    ) -> Result<Self> {
        let updates = if world.capabilities().modelled { updates / 50 } else { updates };
        Self::new(world, options.updates.unwrap_or(updates), options.table.unwrap_or(table))
    }

    /// Every rank's indices, as the source, the position in its stream and the global index.
    pub(crate) fn of_all(
        &self,
        world: &World,
    ) -> impl Iterator<Item = (usize, usize, usize)> + use<> {
        let (count, layout) = (self.indices.len(), self.layout);
        (0..world.size()).flat_map(move |rank| {
            stream(rank, count, layout).enumerate().map(move |(at, index)| (rank, at, index))
        })
    }

    fn row(&self, world: &World, time: Duration, choice: &Choice, verified: bool) -> Result<Row> {
        let row = Row::new(world, rate(self.indices.len(), time), Unit::Millions, verified)?;
        Ok(row.with_choice(choice))
    }
}

fn stream(rank: usize, count: usize, layout: Layout) -> impl Iterator<Item = usize> {
    random(rank, count).map(move |bits| (bits % layout.global_len() as u64) as usize)
}

/// SplitMix64, so that any rank can make any other's input again.
pub(crate) fn random(rank: usize, count: usize) -> impl Iterator<Item = u64> {
    (1..=count as u64).map(move |step| {
        let x = ((rank as u64) << 32).wrapping_add(step).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    })
}

/// An empty vector with room for `len` items, or an error in place of an abort.
pub(crate) fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let refuse = |_| Error::Invalid(format!("{len} items a rank do not fit in memory"));
    items.try_reserve_exact(len).map_err(refuse).map(|()| items)
}

/// Times `work` from one barrier to the next.
pub(crate) fn timed<T>(world: &World, work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    world.barrier()?;
    let start = world.now();
    let output = work()?;
    world.barrier()?;
    Ok((output, world.now().saturating_sub(start)))
}

/// Millions of items a second.
pub(crate) fn rate(items: usize, time: Duration) -> f64 {
    items as f64 / time.as_secs_f64() / 1e6
}

#[cfg(test)]
mod tests {
    use crate::{Mode, Options, Strategy};

    fn rate(name: &str, backend: &str, strategy: Strategy, mode: Mode) -> (f64, String) {
        let (updates, table) = (Some(4000), Some(500));
        let options = Options { strategy, mode, updates, table, ..Options::default() };
        let mut all = transport::Builder::new().backend(backend).test(3, |world| {
            let mut rows = Vec::new();
            crate::run(name, world, &options, &mut |row| {
                rows.push((row.value, row.details["strategy"].as_str().unwrap().to_owned()));
                Ok(())
            })?;
            Ok(rows.remove(0))
        });
        all.remove(0)
    }

    #[test]
    fn each_workload_is_right_and_uses_the_strategy_that_it_is_given() {
        for name in ["histogram", "index-gather", "transpose"] {
            for (backend, mode) in [("shm", Mode::Exclusive), ("sim:hostile", Mode::Shared)] {
                assert_eq!(rate(name, backend, Strategy::Direct, mode).1, "direct");
                assert_eq!(rate(name, backend, Strategy::Buffered, mode).1, "buffered");
            }
        }
    }

    /// In virtual time, which does not depend on the machine's load.
    #[test]
    fn auto_takes_the_faster_strategy_on_both_kinds_of_network() {
        for (backend, faster, slower) in [
            ("sim:aries", "direct", Strategy::Buffered),
            ("sim:infiniband", "buffered", Strategy::Direct),
        ] {
            let (shared, used) = rate("histogram", backend, Strategy::Auto, Mode::Shared);
            assert_eq!(used, faster);
            assert!(shared > rate("histogram", backend, slower, Mode::Shared).0);
            assert!(shared < rate("histogram", backend, Strategy::Auto, Mode::Exclusive).0);
        }
    }
}
