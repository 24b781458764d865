//! Cases that take minutes or gigabytes, and so run only when asked for.

use transport::{Result, Sum};

use super::{resources, soak};
use crate::trial::Trial;

cases! {
    "long/soak" => soak::soak,
    "long/sleeping" => super::sleeping::soak,
    "long/huge/transfer" => huge_transfer,
    "long/huge/offset" => huge_offset,
    "long/huge/allreduce" => huge_allreduce,
    "long/full/flood" => |t| resources::flood(t, resources::FLOOD),
    "long/full/many-regions" => |t| resources::many_regions(t, resources::REGIONS),
    "long/full/small-regions" => |t| super::regions::many_small(t, resources::REGIONS),
    "long/full/many-teams" => |t| super::resources::many_teams(t, 600, 16 << 10),
    "long/full/interleaved" => |t| super::interleaving::interleaved(t, 300),
}

const HUGE: usize = (1 << 31) + 17;

/// Its period is a prime, so that no shift by a power of two goes unnoticed.
fn cycle(byte: impl Fn(u8) -> u8) -> Vec<u8> {
    (0..251 * 4099).map(|i| byte((i % 251) as u8 ^ (i / 251) as u8)).collect()
}

fn fill(data: &mut [u8], cycle: &[u8]) {
    data.chunks_mut(cycle.len()).for_each(|chunk| chunk.copy_from_slice(&cycle[..chunk.len()]));
}

fn expect(t: &Trial<'_>, what: &str, data: &[u8], cycle: &[u8]) {
    for (number, chunk) in data.chunks(cycle.len()).enumerate() {
        t.same(
            format_args!("{what}, from byte {}", number * cycle.len()),
            chunk,
            &cycle[..chunk.len()],
        );
    }
}

fn huge_transfer(t: &Trial<'_>) -> Result<()> {
    let mut region = t.region::<u8>(if t.rank() == t.last() { HUGE } else { 0 })?;
    let (mut buffer, cycle) = (vec![0; if t.rank() == 0 { HUGE } else { 0 }], cycle(|byte| byte));
    fill(&mut buffer, &cycle);
    region.put(t.last(), 0, &buffer)?;
    let mine = region.exclusive()?;
    expect(t, "the put", &mine, &cycle);
    mine.finish()?;
    t.watchdog.feed();
    buffer.fill(0);
    region.get(t.last(), 0, &mut buffer)?;
    expect(t, "the get", &buffer, &cycle);
    Ok(())
}

fn huge_offset(t: &Trial<'_>) -> Result<()> {
    let Ok(at) = usize::try_from((1_u64 << 32) + 8) else {
        return t.skip("addresses have 32 bits");
    };
    let mut region = t.region::<u8>(if t.rank() == t.last() { at + 16 } else { 0 })?;
    if t.rank() == 0 {
        region.put(t.last(), at, b"far away")?;
    }
    let mine = region.exclusive()?;
    if t.rank() == t.last() {
        t.same("around the offset", &mine[at - 4..at + 12], b"\0\0\0\0far away\0\0\0\0");
        t.same("where a 32-bit offset would land", &mine[..24], &[0; 24]);
    }
    mine.finish()?;
    t.same("a get", &region.get_async(t.last(), at, [0; 8]).wait()?, b"far away");
    Ok(())
}

fn huge_allreduce(t: &Trial<'_>) -> Result<()> {
    let input = |rank: usize, byte: u8| byte.wrapping_add(rank as u8);
    let mut data = vec![0; HUGE];
    fill(&mut data, &cycle(|byte| input(t.rank(), byte)));
    t.allreduce_in_place(&mut data, Sum)?;
    let sum = |byte| (0..t.size()).map(|rank| input(rank, byte)).fold(0, u8::wrapping_add);
    expect(t, "the sum", &data, &cycle(sum));
    Ok(())
}
