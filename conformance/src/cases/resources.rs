//! Floods, regions that cannot be had, and leaks.

use transport::{Ops, Or, Result, Sum, aggregate::Exchange};

use crate::{
    footprint::Footprint,
    sample::mix,
    trial::{Trial, own},
};

cases! {
    "resources/flood" => |t| flood(t, t.scaled(FLOOD, 5000)),
    "resources/too-large" => too_large,
    "resources/many-regions" => |t| many_regions(t, if t.is_crowd() { 8 } else { t.scaled(REGIONS / 8, 40) }),
    "resources/many-teams" => |t| many_teams(t, if t.is_crowd() { 1 } else { 2 }, 1500 << 10),
    "resources/many-collectives" => many_collectives,
    "resources/counters" => counters,
}

/// How often a leak check repeats its work.
const WAVES: usize = 4;
/// How much more often, if memory grew each time.
const CONFIRMING_WAVES: usize = 12;

pub(super) const FLOOD: usize = 1_000_000;
pub(super) const REGIONS: usize = 10_000;

/// Small operations in both directions, with one flush at the end.
pub(super) fn flood(t: &Trial<'_>, count: usize) -> Result<()> {
    let (cells, sums) = (t.region::<u64>(count)?, t.atomics::<u64>(8, Ops::ADD)?);
    let before = Footprint::now();
    for i in 0..count {
        cells.put_one(t.right(), i, mix(&[t.rank(), i]))?;
        sums.add(t.right(), i % 8, 1)?;
        if i % 4096 == 0 {
            t.watchdog.feed();
        }
    }
    if let Some((before, after)) = before.zip(Footprint::now()) {
        let grown = after.memory.saturating_sub(before.memory);
        t.require(grown < 256 << 20, format_args!("unflushed operations took {grown} bytes"));
    }
    t.barrier()?;
    let sent_by = |rank| (0..count).map(|i| mix(&[rank, i])).collect::<Vec<_>>();
    t.same("the puts", &own(&cells)?, &sent_by(t.left()));
    t.equal("the adds", own(&sums)?.iter().sum::<u64>(), count as u64);

    let gets: Vec<_> = (0..count / 50).map(|i| cells.get_async(t.right(), i, [0])).collect();
    let got = gets.into_iter().map(|get| Ok(get.wait()?[0])).collect::<Result<Vec<_>>>()?;
    t.same("the gets", &got, &sent_by(t.rank())[..count / 50]);
    Ok(())
}

fn too_large(t: &Trial<'_>) -> Result<()> {
    for len in [(usize::MAX / 16) >> (usize::BITS / 4), usize::MAX / 8, usize::MAX] {
        let asked = t.region::<u64>(if t.rank() == t.last() { len } else { 1 });
        let (bytes, rank) = (len as u128 * 8, format!("rank {}", t.last()));
        t.refused(format_args!("a region of {bytes} bytes"), asked, &[&bytes, &rank]);
    }
    let region = t.region::<u64>(1)?;
    region.put_one(t.right(), 0, 7)?;
    t.barrier()?;
    t.same("a region made afterwards", &own(&region)?, &[7]);
    Ok(())
}

/// Makes `total` regions, up to a hundred at a time, which each rank drops in its own order.
pub(super) fn many_regions(t: &Trial<'_>, total: usize) -> Result<()> {
    const LEN: usize = 16 << 10;
    let (each, mut order) = (total / WAVES, fastrand::Rng::with_seed(t.rank() as u64));
    let batch = (t.capabilities().max_regions / 3).clamp(1, 50);
    require_no_leak(t, (each, "regions"), LEN, || {
        // A region lives until its last rank drops it, so the batches overlap by half.
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for number in 0..each {
            let region = match number % 4 {
                0 => t.attach(vec![0; LEN])?,
                _ => t.region::<u8>(LEN)?,
            };
            t.equal("a new region's last byte", region.get_one(t.right(), LEN - 1)?, 0);
            region.put(t.right(), 0, &[0xff; LEN])?;
            new.push(region);
            if !old.is_empty() {
                old.swap_remove(order.usize(..old.len()));
            }
            if new.len() == batch {
                old = std::mem::take(&mut new);
                t.watchdog.feed();
            }
        }
        drop((old, new));
        t.reclaim()
    })
}

/// Makes and drops `each` teams in a wave, with nested ones. They have regions of `len` bytes, an
/// exchange, and a message that nobody receives.
pub(super) fn many_teams(t: &Trial<'_>, each: usize, len: usize) -> Result<()> {
    require_no_leak(t, (each, "teams"), len, || {
        for number in 0..each {
            let outer = t.split((t.rank() % (1 + number % 2)) as u64, 0)?;
            let inner = outer.split(0, 0)?;
            let right = (inner.rank() + 1) % inner.size();
            let (attached, allocated) = (outer.attach(vec![1_u8; len])?, inner.region::<u8>(len)?);
            allocated.put_one(right, len - 1, attached.get_one(right, 0)?)?;
            drop(Exchange::<u8>::new(&inner)?);
            inner.send(right, 0, &vec![1_u8; len])?;
            t.watchdog.feed();
        }
        Ok(())
    })
}

/// Repeats `wave`, which makes and drops `each` things, of `len` bytes.
fn require_no_leak(
    t: &Trial<'_>,
    (each, things): (usize, &str),
    len: usize,
    mut wave: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut repeat = |waves| -> Result<Vec<Footprint>> {
        let mut footprints = Vec::new();
        for _ in 0..waves {
            wave()?;
            t.barrier()?;
            footprints.extend(Footprint::in_use());
            t.barrier()?;
        }
        Ok(footprints)
    };
    let footprints = repeat(WAVES)?;
    if t.allreduce_one(footprints.len() < WAVES, Or)? {
        return t.skip("this system does not say what a process holds");
    }
    // A leak shows in every wave, unlike another thread's work.
    let steady_growth = |measure: fn(&Footprint) -> usize, allowed: usize| {
        let held: Vec<_> = footprints.iter().map(measure).collect();
        held.windows(2).all(|pair| pair[1] > pair[0] + allowed).then_some(held)
    };
    let flag = |what, held: Vec<usize>| {
        t.flag(format_args!("{what} grew over waves of {each} {things}: {held:?}"));
    };
    if let Some(held) = steady_growth(|held| held.descriptors, each / 8) {
        flag("descriptors", held);
    }
    if let Some(held) = steady_growth(|held| held.mappings, each / 8 + 4) {
        flag("mappings", held);
    }

    // Pools and heaps may grow for a few waves too, but then they stop.
    let allowed = each * len / 8 + (2 << 20);
    let suspect = steady_growth(|held| held.memory, allowed);
    if t.allreduce_one(suspect.is_some(), Or)? {
        let later: Vec<_> = repeat(CONFIRMING_WAVES)?.iter().map(|held| held.memory).collect();
        let limit = footprints[WAVES - 1].memory + allowed * CONFIRMING_WAVES / 2;
        if let Some(held) = suspect.filter(|_| later.last().is_none_or(|&last| last > limit)) {
            flag("resident bytes", [held, later].concat());
        }
    }
    Ok(())
}

/// Waits that do not yield make this crawl when ranks outnumber cores, until the watchdog ends it.
fn many_collectives(t: &Trial<'_>) -> Result<()> {
    let rounds = if t.capabilities().mapped && t.size() <= 8 { 1000 } else { t.scaled(1000, 20) };
    for round in 0..rounds {
        t.barrier()?;
        t.equal("a sum", t.allreduce_one(round, Sum)?, round * t.size());
    }
    Ok(())
}

fn counters(t: &Trial<'_>) -> Result<()> {
    let cells = t.atomics::<u32>(16, Ops::ADD)?;
    let Some(before) = t.counters() else { return t.skip("TRANSPORT_COUNTERS is not 1") };
    cells.put(t.right(), 0, &[1; 5])?;
    cells.put_one(t.right(), 5, 1)?;
    cells.get(t.right(), 6, &mut [0; 3])?;
    cells.fetch_add(t.right(), 10, 1)?;
    cells.update_slice(t.right(), 11, Sum, &[1; 4])?;
    cells.flush(t.right())?;
    t.send(t.right(), 0, &[0_u8; 100])?;
    t.receive(None, 0)?;
    t.allreduce_one(1, Sum)?;
    let after = t.counters().unwrap_or_default();
    t.equal("puts", after.puts - before.puts, 2);
    t.equal("bytes put", after.bytes_put - before.bytes_put, 24);
    t.equal("gets", after.gets - before.gets, 1);
    t.equal("bytes got", after.bytes_got - before.bytes_got, 12);
    t.equal("atomics", after.atomics - before.atomics, 5);
    t.equal("flushes", after.flushes - before.flushes, 1);
    t.equal("collectives", after.collectives - before.collectives, 1);
    let sent = after.messages > before.messages && after.message_bytes > before.message_bytes + 100;
    t.equal("whether a message was counted", sent, t.size() > 1);
    Ok(())
}
