//! Making regions: sizes, alignment and casts.

use transport::{Ops, Pod, Result, Sum, Zeroable, bytemuck};

use crate::{
    footprint::Footprint,
    trial::{Trial, own, part},
};

cases! {
    "region/zeroed-and-uneven" => zeroed_and_uneven,
    "region/zero-size" => zero_size,
    "region/zero-length-operations" => zero_length_operations,
    "region/alignment" => alignment,
    "region/records-with-atomic-cells" => records_with_atomic_cells,
    "region/dropped-in-any-order" => dropped_in_any_order,
    "region/many-small" => |t| many_small(t, if t.is_crowd() { 12 } else { t.scaled(1000, 40) }),
}

fn zeroed_and_uneven(t: &Trial<'_>) -> Result<()> {
    let len = |rank: usize| 1 + rank % 7 * 1001;
    // The second may get the first one's memory.
    for _ in 0..2 {
        let region = t.region::<u32>(len(t.rank()))?;
        t.equal("local_len", region.local_len(), len(t.rank()));
        for rank in 0..t.size() {
            t.equal("len_at", region.len_at(rank)?, len(rank));
        }
        t.same("a new region", &part(&region, t.right())?, &vec![0; len(t.right())]);
        region.put(t.right(), 0, &vec![u32::MAX; len(t.right())])?;
        t.barrier()?;
        t.same("a full region", &own(&region)?, &vec![u32::MAX; len(t.rank())]);
    }
    Ok(())
}

fn zero_size(t: &Trial<'_>) -> Result<()> {
    let holder = t.size() / 2;
    let len = if t.rank() == holder { t.size() } else { 0 };
    for region in [t.region::<u8>(len)?, t.attach(vec![0; len])?] {
        region.put_one(holder, t.rank(), 9)?;
        if holder != 0 {
            t.refused("a put to an empty part", region.put_one(0, 0, 1), &[&"holds 0"]);
        }
        t.barrier()?;
        t.same("the one part", &part(&region, holder)?, &vec![9; t.size()]);
    }
    let mut empty = t.atomics::<u64>(0, Ops::ADD)?;
    t.refused("an add in an empty region", empty.add(t.right(), 0, 1), &[&"holds 0"]);
    let phase = empty.exclusive()?;
    t.equal("an empty slice", phase.len(), 0);
    phase.finish()?;
    t.same("an empty vector", &t.attach(Vec::<u64>::new())?.detach()?, &[]);
    Ok(())
}

fn zero_length_operations(t: &Trial<'_>) -> Result<()> {
    let cells = t.atomics::<u64>(4, Ops::ADD)?;
    cells.put(t.rank(), 0, &[1, 2, 3, 4])?;
    t.barrier()?;
    for index in [0, 4] {
        cells.put(t.right(), index, &[])?;
        cells.get(t.right(), index, &mut [])?;
        cells.put_async(t.right(), index, Vec::new()).wait()?;
        cells.get_async(t.right(), index, Vec::new()).wait()?;
        cells.update_slice(t.right(), index, Sum, &[])?;
        cells.fetch_slice(t.right(), index, Sum, &[], &mut [])?;
        cells.put_indexed(t.right(), &[], &[])?;
        cells.flush(t.right())?;
    }
    t.allreduce_in_place::<u64>(&mut [], Sum)?;
    t.barrier()?;
    t.same("the memory", &own(&cells)?, &[1, 2, 3, 4]);
    Ok(())
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "bytemuck")]
#[repr(C, align(256))]
struct Wide([u64; 32]);

fn alignment(t: &Trial<'_>) -> Result<()> {
    for len in [1, 3, 24, 4097] {
        let start = t.region::<u8>(len)?.local_ptr().addr();
        t.equal(format_args!("the base of {len} bytes, modulo 64"), start % 64, 0);
    }
    let wide = t.region::<Wide>(1 + t.rank() % 3)?;
    t.equal("the base of a wide type, modulo 256", wide.local_ptr().addr() % 256, 0);
    wide.put_one(t.right(), 0, Wide([t.rank() as u64; 32]))?;
    t.barrier()?;
    t.same("a wide element", &own(&wide)?[..1], &[Wide([t.left() as u64; 32])]);
    Ok(())
}

/// One region with plain data beside cells of two types.
fn records_with_atomic_cells(t: &Trial<'_>) -> Result<()> {
    let records = t.region::<[u64; 3]>(t.size())?;
    let claims = records.cast::<u64>()?.atomics(Ops::COMPARE_SWAP)?;
    let counts = records.cast::<u32>()?.atomics(Ops::ADD)?;
    t.equal("a claim", claims.compare_swap(0, 3 * t.rank(), 0, 1)?, 0);
    claims.put_one(0, 3 * t.rank() + 1, t.rank() as u64)?;
    for record in 0..t.size() {
        counts.update_slice(0, 6 * record + 4, Sum, &[1, 1])?;
    }
    t.barrier()?;
    let count = bytemuck::cast([t.size() as u32; 2]);
    let expected: Vec<_> = (0..t.size() as u64).map(|rank| [1, rank, count]).collect();
    t.same("the records", &part(&records, 0)?, &expected);
    Ok(())
}

/// The forgotten region is left for the end of the job, which must still be clean.
fn dropped_in_any_order(t: &Trial<'_>) -> Result<()> {
    let mut regions = vec![t.region::<u64>(1)?, t.region(1)?];
    std::mem::forget(t.region::<u64>(1)?);
    regions[0].put_one(t.right(), 0, 5)?;
    regions[1].put_one(t.right(), 0, 5)?;
    regions.remove(t.rank() % 2);
    t.barrier()?;
    t.reclaim()?;
    if t.size() > 1 {
        let kept = regions[0].get_one(t.right(), 0)?;
        t.equal("a part whose owner has dropped the region", kept, 5);
    }
    Ok(())
}

/// Holds `count` small regions at once, and then replaces every third.
pub(super) fn many_small(t: &Trial<'_>, count: usize) -> Result<()> {
    let count = count.min(t.capabilities().max_regions / 2);
    // Some have equal parts, and some not.
    let len = |number: usize, rank: usize| 1 + number % 61 + rank % 3 * (number % 2);
    let filled = |number: usize, round: usize| {
        let (region, len) = (t.region::<u32>(len(number, t.rank()))?, len(number, t.right()));
        t.same("a new region", &part(&region, t.right())?, &vec![0; len]);
        t.refused("a put past its end", region.put_one(t.right(), len, 1), &[&len]);
        t.watchdog.feed();
        region.put(t.right(), 0, &vec![(round * count + number) as u32; len]).map(|()| region)
    };
    let before = Footprint::now();
    let mut regions = (0..count).map(|number| filled(number, 1)).collect::<Result<Vec<_>>>()?;
    if let Some((before, after)) = before.zip(Footprint::now()).filter(|_| count >= 1000) {
        let added = after.mappings.saturating_sub(before.mappings);
        t.require(added < count / 4, format_args!("{count} regions took {added} mappings"));
    }
    for number in (0..count).step_by(3) {
        regions[number] = filled(number, 2)?;
    }
    t.barrier()?;
    for (number, region) in regions.iter().enumerate() {
        let value = (1 + usize::from(number % 3 == 0)) * count + number;
        t.same("a region", &own(region)?, &vec![value as u32; len(number, t.rank())]);
    }
    Ok(())
}
