//! Aggregated updates, assignments and reads, in each mode and by each strategy.

use transport::{
    Add, AtomicOp, Max, Number, Ops, Result,
    aggregate::{Aggregate, Layout, Mode, Options, Strategy},
};

use super::threads::{THREADS, if_allowed, on_threads};
use crate::{
    sample::{Sample, mix, samples},
    trial::{Trial, own},
};

cases! {
    "aggregate/updates" => |t| updates::<u64>(t).and_then(|()| updates::<f32>(t)),
    "aggregate/beside-direct-atomics" => beside_direct_atomics,
    "aggregate/fetching-updates" => fetching_updates,
    "aggregate/changed-cells" => changed_cells,
    "aggregate/scatter-and-gather" => scatter_and_gather,
    "aggregate/closure-at-the-owner" => closure_at_the_owner,
    "aggregate/threads" => |t| if_allowed(t, threads),
}

const LEN: usize = 61;

pub(super) fn every_way() -> impl Iterator<Item = (Mode, Options)> {
    [Mode::Exclusive, Mode::Shared].into_iter().flat_map(|mode| {
        let options = |strategy| (mode, Options::new().mode(mode).strategy(strategy));
        [Strategy::Auto, Strategy::Direct, Strategy::Buffered].map(options)
    })
}

/// Where `rank`'s update number `i` goes, and what with.
fn update<T: Sample>(t: &Trial<'_>, rank: usize, i: usize) -> (usize, usize, T) {
    let place = mix(&[rank, i]) as usize;
    (place % t.size(), place / t.size() % LEN, T::sample(mix(&[i, rank, 0])))
}

fn updates<T: Number + Sample>(t: &Trial<'_>) -> Result<()> {
    let (count, ops) = (t.scaled(3000, 100), Ops::ADD | Ops::MIN | Ops::MAX | Ops::OR | Ops::XOR);
    let others = (T::SCALAR.ops() & ops).each().skip(1).collect::<Vec<_>>().into_iter().cycle();
    for ((_, options), other) in every_way().zip(others) {
        let mut cells = t.atomics::<T>(LEN, Ops::ADD | other.into())?;
        let mut model = vec![T::default(); LEN];
        for op in [AtomicOp::Add, other] {
            let phase = cells.phase(options).aggregate(op)?;
            let mut pusher = phase.pusher();
            for (rank, index, operand) in (0..count).map(|i| update(t, t.rank(), i)) {
                pusher.push(rank, index, operand)?;
            }
            t.refused("a push past the end", pusher.push(0, LEN, T::default()), &[&LEN]);
            drop(pusher);
            phase.finish()?;
            let all = (0..t.size() * count).map(|i| update(t, i / count, i % count));
            for (_, index, operand) in all.filter(|&(rank, ..)| rank == t.rank()) {
                model[index] = model[index].updated(op, operand);
            }
            t.same(format_args!("{} {op} with {options:?}", T::SCALAR), &own(&cells)?, &model);
        }
    }
    Ok(())
}

fn beside_direct_atomics(t: &Trial<'_>) -> Result<()> {
    let (cells, count) = (t.atomics::<u64>(6, Ops::ADD)?, t.scaled(2000, 30));
    let shared = every_way().filter(|&(mode, _)| mode == Mode::Shared);
    for (cell, (_, options)) in shared.enumerate() {
        let phase = cells.shared_phase(options.buffer(16)).aggregate(Add)?;
        let mut pusher = phase.pusher();
        for _ in 0..count {
            pusher.push(0, cell, 1)?;
            cells.fetch_add(0, cell, 1000)?;
        }
        drop(pusher);
        phase.finish()?;
        t.equal(
            format_args!("{options:?}"),
            cells.load(0, cell)?,
            (1001 * count * t.size()) as u64,
        );
    }
    Ok(())
}

/// Each cell starts at a value that names it, so a result in the wrong place shows.
fn fetching_updates(t: &Trial<'_>) -> Result<()> {
    let (mut cells, count) = (t.atomics::<u64>(LEN, Ops::ADD)?, t.scaled(1000, 40));
    let name = |rank, index| ((rank * LEN + index) as u64) << 32;
    let places: Vec<_> = (0..count).map(|i| update::<u8>(t, t.rank(), i)).collect();
    for (_, options) in every_way() {
        cells.put(t.rank(), 0, &Vec::from_iter((0..LEN).map(|index| name(t.rank(), index))))?;
        let phase = cells.phase(options).aggregate(Add)?;
        let mut fetcher = phase.fetcher();
        places.iter().try_for_each(|&(rank, index, _)| fetcher.push(rank, index, 1))?;
        let old = fetcher.results()?;
        drop(fetcher);
        phase.finish()?;
        let named: Vec<_> = old.iter().map(|old| old >> 32 << 32).collect();
        let expected: Vec<_> = places.iter().map(|&(rank, index, _)| name(rank, index)).collect();
        t.same(format_args!("whose results they are, with {options:?}"), &named, &expected);
        let mut all = t.allgather(&old)?;
        all.sort_unstable();
        all.dedup();
        t.equal("distinct results", all.len(), count * t.size());
    }
    Ok(())
}

fn changed_cells(t: &Trial<'_>) -> Result<()> {
    for (_, options) in every_way() {
        let mut cells = t.atomics::<u64>(LEN, Ops::MAX)?;
        let mut phase = cells.phase(options.notice_changes()).aggregate(Max)?;
        let rounds: [(&[_], &[_]); 2] =
            [(&[(9, 5), (2, 1), (9, 7), (4, 0)], &[2, 9]), (&[(9, 6), (2, 3)], &[2])];
        for (pushes, changed) in rounds {
            let mut pusher = phase.pusher();
            pushes.iter().try_for_each(|&(index, value)| pusher.push(t.right(), index, value))?;
            drop(pusher);
            t.same(format_args!("the changes with {options:?}"), &phase.end_round()?, changed);
        }
        t.same("the cells", &phase.read(&[2, 4, 9])?, &[3, 0, 7]);
        phase.finish()?;
    }
    Ok(())
}

/// A distributed array is reversed by a scatter, and read back by a gather.
fn scatter_and_gather(t: &Trial<'_>) -> Result<()> {
    let len = t.scaled(2000, 50) * t.size() + 1;
    let layouts = [Layout::block(len, t.size())?, Layout::cyclic(len, t.size())?];
    for (way, ((_, options), layout)) in every_way().zip(layouts.iter().cycle()).enumerate() {
        let values = samples::<u64>(&[way], len);
        let mine = || (0..layout.len_at(t.rank())).map(|index| layout.global(t.rank(), index));
        let mut region = t.region::<u64>(layout.len_at(t.rank()))?;
        let phase = region.phase(options).scatter()?;
        let mut pusher = phase.pusher();
        for global in mine() {
            let (rank, index) = layout.locate(len - 1 - global);
            pusher.push(rank, index, values[global])?;
        }
        drop(pusher);
        phase.finish()?;
        let reversed: Vec<_> = mine().map(|global| values[len - 1 - global]).collect();
        t.same(format_args!("a scatter with {options:?}"), &own(&region)?, &reversed);

        let phase = region.phase(options).gather()?;
        let mut reader = phase.reader();
        for (rank, index) in mine().map(|global| layout.locate(len - 1 - global)) {
            reader.push(rank, index)?;
        }
        let expected: Vec<_> = mine().map(|global| values[global]).collect();
        t.same(format_args!("a gather with {options:?}"), &reader.results()?, &expected);
        drop(reader);
        phase.finish()?;
    }
    Ok(())
}

/// The closure does not commute, so it shows that one pusher's values keep their order.
fn closure_at_the_owner(t: &Trial<'_>) -> Result<()> {
    let (mut region, count) = (t.region::<u64>(t.size())?, t.scaled(3000, 20) as u32);
    let hash = |state: u64, value: u32| mix(&[state as usize, value as usize]);
    let phase = region.apply(|_, cell, value| *cell = hash(*cell, value))?;
    let mut pusher = phase.pusher();
    for value in 0..count {
        (0..t.size()).try_for_each(|rank| pusher.push(rank, t.rank(), value))?;
    }
    drop(pusher);
    phase.finish()?;
    t.same("the cells", &own(&region)?, &vec![(0..count).fold(0, hash); t.size()]);
    Ok(())
}

fn threads(t: &Trial<'_>) -> Result<()> {
    let laps = t.scaled(100, 2);
    for (_, options) in every_way() {
        let mut cells = t.atomics::<u64>(LEN, Ops::ADD)?;
        let phase = cells.phase(options.buffer(40)).aggregate(Add)?;
        on_threads(t, |thread| {
            let mut pusher = phase.pusher();
            (0..laps * LEN)
                .try_for_each(|i| pusher.push((t.rank() + thread) % t.size(), i % LEN, 1))
        })?;
        phase.finish()?;
        t.same(format_args!("{options:?}"), &own(&cells)?, &[(laps * THREADS) as u64; LEN]);
    }
    Ok(())
}
