//! Atomics from all ranks at once, the owner included.

use transport::{AtomicOp, Number, Ops, Result, Sum};

use crate::{
    sample::{Sample, samples},
    trial::{Trial, own, part},
};

cases! {
    "contention/single-and-slice-adds" => single_and_slice_adds,
    "contention/compare-swap-has-one-winner" => compare_swap_has_one_winner,
    "contention/swaps-lose-nothing" => swaps_lose_nothing,
    "contention/mixed-operations" => mixed_operations,
    "contention/adjacent-narrow-cells" => |t| adjacent::<u8>(t).and_then(|()| adjacent::<u16>(t)),
    "contention/every-commuting-operation" => every_commuting_operation,
    "contention/lock" => lock,
}

fn single_and_slice_adds(t: &Trial<'_>) -> Result<()> {
    let (rounds, len) = (t.scaled(4000, 20).min(1000), t.scaled(4096, 32).min(1024));
    let (cells, ones) = (t.atomics::<u64>(len, Ops::ADD)?, vec![1; len]);
    let mut tickets = Vec::new();
    for _ in 0..rounds {
        tickets.push(cells.fetch_add(0, 0, 1)?);
        cells.update_slice(0, 0, Sum, &ones)?;
    }
    t.require(tickets.is_sorted(), "one rank's fetched values went down");
    t.barrier()?;
    let mut expected = vec![(rounds * t.size()) as u64; len];
    expected[0] *= 2;
    t.same("the sums", &part(&cells, 0)?, &expected);
    let mut all = t.allgather(&tickets)?;
    all.sort_unstable();
    all.dedup();
    t.equal("distinct fetched values", all.len(), rounds * t.size());
    Ok(())
}

fn compare_swap_has_one_winner(t: &Trial<'_>) -> Result<()> {
    let (len, me) = (t.scaled(100, 2), t.rank() as u64 + 1);
    let cells = t.atomics::<u64>(len, Ops::COMPARE_SWAP)?;
    let places = || (0..t.size()).flat_map(|rank| (0..len).map(move |index| (rank, index)));
    let seen = places().map(|(rank, index)| cells.compare_swap(rank, index, 0, me));
    let seen = seen.collect::<Result<Vec<_>>>()?;
    t.barrier()?;
    let winners: Vec<_> = seen.iter().map(|&old| if old == 0 { me } else { old }).collect();
    t.same("the winners that this rank saw", &winners, &t.allgather(&own(&cells)?)?);
    Ok(())
}

fn swaps_lose_nothing(t: &Trial<'_>) -> Result<()> {
    let rounds = t.scaled(2000, 20) as u32;
    let (cell, first) = (t.atomics::<u32>(1, Ops::SWAP)?, 1 + t.rank() as u32 * rounds);
    let taken = (first..first + rounds).map(|value| cell.swap(t.last(), 0, value));
    let mut all = t.allgather(&taken.collect::<Result<Vec<_>>>()?)?;
    all.push(cell.load(t.last(), 0)?);
    all.sort_unstable();
    t.same("the values swapped out", &all, &Vec::from_iter(0..=rounds * t.size() as u32));
    Ok(())
}

/// Operations that a library might run by different paths, on one cell.
fn mixed_operations(t: &Trial<'_>) -> Result<()> {
    let rounds = t.scaled(1000, 4) as u64;
    let core = Ops::ADD | Ops::COMPARE_SWAP | Ops::XOR;
    for ops in [core, core | Ops::MAX] {
        let cell = t.atomics::<u64>(1, ops)?;
        for _ in 0..rounds {
            cell.add(0, 0, 1)?;
            cell.xor(0, 0, 1 << 40)?;
            if ops.contains(Ops::MAX) {
                cell.max(0, 0, 1)?;
                cell.flush(0)?;
            }
            let mut guess = cell.fetch_xor(0, 0, 1 << 40)?;
            loop {
                match cell.compare_swap(0, 0, guess, guess + 1)? {
                    old if old == guess => break,
                    old => guess = old,
                }
            }
            if t.rank() == 0 {
                t.progress()?;
            }
        }
        t.barrier()?;
        // The maximum adds one if it overtakes the very first add.
        let (got, sum) = (cell.load(0, 0)?, 2 * rounds * t.size() as u64);
        let slack = u64::from(ops.contains(Ops::MAX));
        t.require((sum..=sum + slack).contains(&got), format_args!("{ops} gave {got}, not {sum}"));
    }
    Ok(())
}

fn adjacent<T: Number + Sample + From<u8>>(t: &Trial<'_>) -> Result<()> {
    let cells = t.atomics::<T>(t.size(), Ops::ADD)?;
    (0..100).try_for_each(|_| cells.add(0, t.rank(), T::from(1)))?;
    t.barrier()?;
    t.same(T::SCALAR, &part(&cells, 0)?, &vec![T::from(100); t.size()]);
    Ok(())
}

fn every_commuting_operation(t: &Trial<'_>) -> Result<()> {
    fn of<T: Number + Sample>(t: &Trial<'_>) -> Result<()> {
        const LEN: usize = 16;
        let commuting = Ops::ADD | Ops::MIN | Ops::MAX | Ops::AND | Ops::OR | Ops::XOR;
        let region = t.region::<T>(LEN * AtomicOp::ALL.len())?;
        let mut model = samples::<T>(&[], region.local_len());
        region.put(t.rank(), 0, &model)?;
        t.barrier()?;
        for op in (T::SCALAR.ops() & commuting).each() {
            let (cells, at) = (region.atomics(op.into())?, op as usize * LEN);
            cells.update_slice(t.last(), at, op, &samples(&[t.rank(), at], LEN))?;
            for rank in 0..t.size() {
                for (cell, operand) in model[at..].iter_mut().zip(samples(&[rank, at], LEN)) {
                    *cell = cell.updated(op, operand);
                }
            }
        }
        t.barrier()?;
        t.same(T::SCALAR, &part(&region, t.last())?, &model);
        Ok(())
    }
    of::<u8>(t)?;
    of::<i16>(t)?;
    of::<u32>(t)?;
    of::<i64>(t)?;
    of::<u64>(t)?;
    of::<f64>(t)
}

/// A ticket lock guards a counter that is read and written by plain gets and puts.
fn lock(t: &Trial<'_>) -> Result<()> {
    let (tickets, counter) = (t.atomics::<u64>(2, Ops::ADD)?, t.region::<usize>(1)?);
    let (next, serving, rounds) = (0, 1, t.scaled(200, 2));
    for _ in 0..rounds {
        let ticket = tickets.fetch_add(0, next, 1)?;
        while tickets.load(0, serving)? < ticket {
            t.progress()?;
        }
        counter.put_one(t.last(), 0, counter.get_one(t.last(), 0)? + 1)?;
        counter.flush(t.last())?;
        tickets.fetch_add(0, serving, 1)?;
    }
    t.barrier()?;
    t.equal("the counter", counter.get_one(t.last(), 0)?, rounds * t.size());
    Ok(())
}
