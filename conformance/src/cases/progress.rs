//! A rank that waits for anything must go on serving the others.

use transport::{Ops, Result, Sum};

use crate::trial::Trial;

cases! {
    "progress/inside-each-collective" => inside_each_collective,
    "progress/inside-other-waits" => inside_other_waits,
    "progress/spinning-on-own-cell" => spinning_on_own_cell,
}

type Wait<'a> = (&'a str, &'a dyn Fn() -> Result<()>);

/// The last rank enters each wait at once. The others enter only after it has executed atomics for
/// them: on shared memory, which is always up to the owner, and in a domain that few libraries have.
fn served_during(t: &Trial<'_>, waits: &[Wait<'_>]) -> Result<()> {
    const EACH: usize = 3;
    if t.size() < 2 {
        return t.skip("needs 2 ranks");
    }
    let (target, mine) = (t.last(), t.share(vec![0_usize])?);
    let shared = t.open::<usize>(t.allgather(&[mine.key()?])?[target])?.atomics(Ops::ADD)?;
    let narrow = t.atomics::<u8>(1, Ops::all())?;
    for (done, (name, wait)) in (1..).zip(waits) {
        for _ in (0..EACH).filter(|_| t.rank() != target) {
            shared.fetch_add(0, 0, 1)?;
            narrow.fetch_add(target, 0, 1)?;
        }
        wait()?;
        t.barrier()?;
        let expected = done * EACH * target;
        let got = (shared.load(0, 0)?, narrow.load(target, 0)?);
        t.equal(format_args!("the adds during {name}"), got, (expected, expected as u8));
        t.barrier()?;
    }
    Ok(())
}

fn inside_each_collective(t: &Trial<'_>) -> Result<()> {
    let (each, region) = (vec![1_u64; t.size()], std::cell::RefCell::new(t.region::<u8>(1)?));
    served_during(
        t,
        &[
            ("barrier", &|| t.barrier()),
            ("broadcast", &|| t.broadcast(0, &mut [0_u64])),
            ("gather", &|| t.gather(t.last(), &each).map(drop)),
            ("allgather", &|| t.allgather(&each).map(drop)),
            ("allgatherv", &|| t.allgatherv(&each).map(drop)),
            ("alltoall", &|| t.alltoall(&each).map(drop)),
            ("alltoallv", &|| t.alltoallv(&vec![[1_u8]; t.size()]).map(drop)),
            ("allreduce", &|| t.allreduce_one(1_u64, Sum).map(drop)),
            ("a long allreduce", &|| t.allreduce_in_place(&mut vec![1.0; 20_000], Sum)),
            ("a custom allreduce", &|| t.allreduce_one(1, |a: u8, b| a | b).map(drop)),
            ("reduce", &|| t.reduce(t.last(), &each, Sum).map(drop)),
            ("exclusive_scan", &|| t.exclusive_scan(&each, Sum).map(drop)),
            ("split", &|| t.split(0, 0).map(drop)),
            ("region", &|| t.region::<u8>(1).map(drop)),
            ("reclaim", &|| t.reclaim()),
            ("atomics", &|| region.borrow().atomics(Ops::ADD).map(drop)),
            ("attach", &|| t.attach(vec![0_u8])?.detach().map(drop)),
            ("exclusive", &|| region.borrow_mut().exclusive()?.finish()),
        ],
    )
}

fn inside_other_waits(t: &Trial<'_>) -> Result<()> {
    let (target, arrivals) = (t.last(), t.atomics::<usize>(1, Ops::ADD)?);
    let receive = || match t.rank() == target {
        true => (0..target).try_for_each(|_| t.receive(None, 0).map(drop)),
        false => t.send::<u8>(target, 0, &[]),
    };
    let wait_until = || match t.rank() == target {
        true => arrivals.wait_until(0, |arrived| arrived == target).map(drop),
        false => arrivals.add(target, 0, 1),
    };
    served_during(t, &[("receive", &receive), ("wait_until", &wait_until)])
}

/// Rank 0 calls nothing but an atomic on its own cell, while the others need it for two regions.
fn spinning_on_own_cell(t: &Trial<'_>) -> Result<()> {
    let other = t.region::<u64>(1)?;
    other.put_one(t.rank(), 0, 1)?;
    let others = t.size() as u64 - 1;
    for by_load in [true, false] {
        let cell = t.atomics::<u64>(1, if by_load { Ops::ADD } else { Ops::all() })?;
        t.barrier()?;
        if t.rank() != 0 {
            cell.add(0, 0, other.get_one(0, 0)?)?;
            cell.flush(0)?;
        } else if by_load {
            while cell.load(0, 0)? != others {}
        } else {
            while cell.compare_swap(0, 0, others, others)? != others {}
        }
        t.barrier()?;
        t.equal("the cell", cell.load(0, 0)?, others);
    }
    Ok(())
}
