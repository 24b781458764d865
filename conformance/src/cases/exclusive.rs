//! The exclusive phase, and what happens when a rank does not end it properly.

use transport::{Ops, Region, Result};

use crate::trial::{Trial, part};

cases! {
    "exclusive/alternates-with-atomics" => alternates_with_atomics,
    "exclusive/needs-the-only-handle" => needs_the_only_handle,
    "exclusive/dropped" => dropped,
    "exclusive/forgotten" => forgotten,
}

fn alternates_with_atomics(t: &Trial<'_>) -> Result<()> {
    let (mut cells, mut expected) = (t.atomics::<u64>(600, Ops::ADD)?, 0_u64);
    for _ in 0..t.scaled(50, 3) {
        cells.update_slice(t.right(), 0, transport::Add, &[1; 40])?;
        drop(cells.put_async(t.right(), 40, vec![expected + 1; 560]));
        let mut mine = cells.exclusive()?;
        t.same("the slice", &mine, &[expected + 1; 600]);
        expected = (expected + 1) * 3 % 1000;
        mine.fill(expected);
        mine.finish()?;
        t.same("a part after the phase", &part(&cells, t.right())?, &[expected; 600]);
    }
    Ok(())
}

fn needs_the_only_handle(t: &Trial<'_>) -> Result<()> {
    let mut region = t.region::<u64>(1)?;
    let clone = (t.rank() == t.last()).then(|| region.clone());
    t.refused("a phase despite a clone", region.exclusive(), &[&"other handle"]);
    region.put_one(t.right(), 0, 4)?;
    drop(clone);
    let mine = region.exclusive()?;
    t.same("the slice at the second try", &mine, &[4]);
    mine.finish()
}

fn expect_closed(t: &Trial<'_>, region: &mut Region<u64>) {
    for rank in [t.rank(), t.right()] {
        t.refused("a put afterwards", region.put_one(rank, 0, 1), &[&"exclusive"]);
        t.refused("a get afterwards", region.get_one(rank, 0), &[&"exclusive"]);
    }
    t.refused("another phase", region.exclusive(), &[&"exclusive"]);
}

fn dropped(t: &Trial<'_>) -> Result<()> {
    let mut region = t.region::<u64>(1)?;
    let mine = region.exclusive()?;
    match t.rank() == t.last() {
        true => drop(mine),
        false => t.refused("finish", mine.finish(), &[&"dropped", &t.last()]),
    }
    expect_closed(t, &mut region);
    Ok(())
}

/// The others' `finish` meets the next collective of the rank that forgot.
fn forgotten(t: &Trial<'_>) -> Result<()> {
    let mut region = t.region::<u64>(1)?;
    let mine = region.exclusive()?;
    if t.rank() != t.last() {
        t.refused("finish", mine.finish(), &[&"finish", &"reclaim"]);
    } else {
        std::mem::forget(mine);
        t.equal("whether the next collective fails", t.reclaim().is_err(), t.size() > 1);
    }
    expect_closed(t, &mut region);
    Ok(())
}
