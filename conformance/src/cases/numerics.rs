//! The arithmetic that libraries are known to get wrong.

use transport::{Max, Min, Number, Ops, Result, Sum};

use super::collectives::roots;
use crate::{
    sample::{Sample, mix},
    trial::Trial,
};

cases! {
    "numerics/unsigned-min-max" => unsigned_min_max,
    "numerics/narrow-sums-wrap" => narrow_sums_wrap,
    "numerics/float-sums-agree" => float_sums_agree,
    "numerics/float-sums-reproduce" => float_sums_reproduce,
    "numerics/nan" => |t| nan::<f32>(t).and_then(|()| nan::<f64>(t)),
    "numerics/signed-zero" => |t| signed_zero::<f32>(t).and_then(|()| signed_zero::<f64>(t)),
}

fn unsigned_min_max(t: &Trial<'_>) -> Result<()> {
    fn of<T: Number + Sample>(t: &Trial<'_>, top: T) -> Result<()> {
        let zero = T::default();
        let (lone_zero, lone_top) = if t.rank() == t.last() { (zero, top) } else { (top, zero) };
        t.equal(format_args!("{} min", T::SCALAR), t.allreduce_one(lone_zero, Min)?, zero);
        t.equal(format_args!("{} max", T::SCALAR), t.allreduce_one(lone_top, Max)?, top);
        let cells = t.atomics::<T>(2, Ops::MIN | Ops::MAX)?;
        cells.put(t.rank(), 0, &[top, zero])?;
        t.barrier()?;
        cells.min(0, 0, lone_zero)?;
        cells.max(0, 1, lone_top)?;
        t.barrier()?;
        let got = [cells.load(0, 0)?, cells.load(0, 1)?];
        t.same(format_args!("{} atomic min and max", T::SCALAR), &got, &[zero, top]);
        Ok(())
    }
    of(t, u8::MAX)?;
    of(t, u16::MAX)?;
    of(t, u32::MAX)?;
    of(t, u64::MAX)
}

fn narrow_sums_wrap(t: &Trial<'_>) -> Result<()> {
    fn of<T: Number + Sample>(t: &Trial<'_>, [first, second, sum]: [T; 3]) -> Result<()> {
        let mine = [first, second].get(t.rank()).copied().unwrap_or_default();
        let cells = t.atomics::<T>(1000, Ops::ADD)?;
        for len in [1, 8, 16, 65, 1000] {
            let got = t.allreduce_async(vec![mine; len], Sum).wait()?;
            t.same(format_args!("{len} x {}", T::SCALAR), &got, &vec![sum; len]);
        }
        if t.rank() < 2 {
            cells.update_slice(0, 0, Sum, &[mine; 130])?;
        }
        t.barrier()?;
        let got = cells.get_async(0, 0, [mine; 130]).wait()?;
        t.same(format_args!("atomic adds of {}", T::SCALAR), &got, &[sum; 130]);
        Ok(())
    }
    if t.size() < 2 {
        return t.skip("needs 2 ranks");
    }
    of::<u8>(t, [5, 253, 2])?;
    of::<i8>(t, [100, 100, -56])?;
    of::<u16>(t, [65_000, 1000, 464])?;
    of::<i16>(t, [16_384, 16_384, -32_768])
}

/// Terms whose sum depends on how they are grouped.
fn term(rank: usize, i: usize) -> f64 {
    [1e16, 1.0, -1e16, 1.0][(rank + i) % 4] * [1.0, 0.3, 1.7][i / 4 % 3]
}

/// Sums after a random delay, and hands each result to `check`.
fn delayed_sums(t: &Trial<'_>, check: impl Fn(&[f64]) -> Result<()>) -> Result<()> {
    let lengths = [1, 12, 100].into_iter().cycle().take(t.scaled(400, 6).min(100));
    for (round, len) in lengths.chain([600 * t.size()]).enumerate() {
        (0..mix(&[round, t.rank()]) % 8).try_for_each(|_| t.progress().map(drop))?;
        let mut sums: Vec<_> = (0..len).map(|i| term(t.rank(), i)).collect();
        t.allreduce_in_place(&mut sums, Sum)?;
        check(&sums)?;
    }
    Ok(())
}

fn float_sums_agree(t: &Trial<'_>) -> Result<()> {
    delayed_sums(t, |mine| {
        let firsts = t.broadcast_async(0, mine.to_vec()).wait()?;
        t.same("this rank's sums beside rank 0's", mine, &firsts);
        Ok(())
    })
}

fn float_sums_reproduce(t: &Trial<'_>) -> Result<()> {
    if t.settings().flag("TRANSPORT_REPRODUCIBLE")? != Some(true) {
        return t.skip("TRANSPORT_REPRODUCIBLE is not 1");
    }
    // The ranks beyond a power of two pair off at the start; then neighbours do, level by level.
    let documented = |i| {
        let terms: Vec<_> = (0..t.size()).map(|rank| term(rank, i)).collect();
        let (paired, rest) = terms.split_at(2 * (t.size() - (1 << t.size().ilog2())));
        let pairs = |level: &[f64]| Vec::from_iter(level.chunks(2).map(|pair| pair[0] + pair[1]));
        let mut level = [&pairs(paired), rest].concat();
        while level.len() > 1 {
            level = pairs(&level);
        }
        level[0]
    };
    delayed_sums(t, |sums| {
        t.same("the documented order", sums, &Vec::from_iter((0..sums.len()).map(documented)));
        Ok(())
    })
}

fn nan<T: Number + Sample + From<f32>>(t: &Trial<'_>) -> Result<()> {
    for holder in roots(t) {
        let mine = T::from(if t.rank() == holder { f32::NAN } else { t.rank() as f32 + 1.0 });
        for len in [1, 33] {
            let min = t.allreduce_async(vec![mine; len], Min).wait()?;
            let max = t.allreduce_async(vec![mine; len], Max).wait()?;
            let number = min.iter().chain(&max).find(|value| value.partial_cmp(value).is_some());
            t.equal(format_args!("a number despite rank {holder}'s NaN"), number, None);
        }
    }
    Ok(())
}

/// Element `i` has the signs of the bits of `i`, which covers every mix on up to six ranks.
fn signed_zero<T: Number + Sample + From<f32>>(t: &Trial<'_>) -> Result<()> {
    let zero = |negative| T::from(if negative { -0.0 } else { 0.0 });
    let signs = |i: usize| (0..t.size()).map(move |rank| i >> (rank % 6) & 1 == 1);
    let mine: Vec<_> = (0..64).flat_map(|i| signs(i).nth(t.rank())).map(zero).collect();
    let min: Vec<_> = (0..64).map(|i| zero(signs(i).any(|negative| negative))).collect();
    let max: Vec<_> = (0..64).map(|i| zero(signs(i).all(|negative| negative))).collect();
    t.same("min", &t.allreduce_async(mine.clone(), Min).wait()?, &min);
    t.same("max", &t.allreduce_async(mine.clone(), Max).wait()?, &max);
    for i in [1, 2] {
        let got = [t.allreduce_one(mine[i], Min)?, t.allreduce_one(mine[i], Max)?];
        t.same("min and max of one element", &got, &[min[i], max[i]]);
    }
    Ok(())
}
