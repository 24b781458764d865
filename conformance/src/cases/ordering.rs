//! When writes become visible, and in what order.

use transport::{AtomicOp, Ops, Region, Result, Sum};

use crate::trial::{Trial, own};

cases! {
    "ordering/flush-is-seen-by-a-third-rank" => flush_is_seen_by_a_third_rank,
    "ordering/flush-completes-atomics" => flush_completes_atomics,
    "ordering/fence-then-flag" => |t| data_then_flag(t, Method::Fence),
    "ordering/put-signal" => |t| data_then_flag(t, Method::PutSignal),
    "ordering/put-signal-async" => |t| data_then_flag(t, Method::PutSignalAsync),
    "ordering/fenced-overwrite" => |t| overwrite(t, true),
    "ordering/barrier-completes" => barrier_completes,
    "ordering/wait-until" => wait_until,
}

/// The length in words of each round's data: mostly short, and a few times up to `longest`.
fn rounds(t: &Trial<'_>, longest: usize) -> impl Iterator<Item = (u64, usize)> {
    let short = [1, 9, 600].into_iter().cycle().take(t.scaled(300, 15));
    (1..).zip(short.chain([longest / 16, longest, 1, longest]))
}

/// Reads the last word first, as that is the likeliest to be late.
fn expect_only(t: &Trial<'_>, region: &Region<u64>, rank: usize, len: usize, k: u64) -> Result<()> {
    t.equal(format_args!("the last of {len} words"), region.get_one(rank, len - 1)?, k);
    let mut got = vec![0; len];
    region.get(rank, 0, &mut got)?;
    t.same(format_args!("round {k}"), &got, &vec![k; len]);
    Ok(())
}

fn flush_is_seen_by_a_third_rank(t: &Trial<'_>) -> Result<()> {
    let longest = (4 << 20) / 8;
    let (holder, reader) = (t.size() / 2, t.last());
    let context = t.context();
    let region = t.region::<u64>(if t.rank() == holder { longest } else { 0 })?;
    let region = region.in_context(&context);
    for (k, len) in rounds(t, longest) {
        if t.rank() == 0 {
            region.put(holder, 0, &vec![k; len])?;
            match k % 5 {
                0 => t.flush()?,
                1 => context.flush()?,
                2 => region.flush_async(holder).wait()?,
                _ => region.flush(holder)?,
            }
            t.send::<u8>(reader, 0, &[])?;
        }
        if t.rank() == reader {
            t.receive(Some(0), 0)?;
            expect_only(t, &region, holder, len, k)?;
            t.send::<u8>(0, 1, &[])?;
        }
        if t.rank() == 0 {
            t.receive(Some(reader), 1)?;
        }
    }
    Ok(())
}

fn flush_completes_atomics(t: &Trial<'_>) -> Result<()> {
    let cells = t.atomics::<u64>(1, Ops::ADD)?;
    for k in 1..=t.scaled(200, 10) as u64 {
        (0..8).try_for_each(|_| cells.add(t.right(), 0, 1))?;
        cells.flush(t.right())?;
        t.send::<u8>(t.right(), 0, &[])?;
        t.receive(Some(t.left()), 0)?;
        let seen = cells.load(t.rank(), 0)?;
        t.require(seen >= 8 * k, format_args!("{} adds were flushed, but {seen} are seen", 8 * k));
    }
    Ok(())
}

enum Method {
    Fence,
    PutSignal,
    PutSignalAsync,
}

fn data_then_flag(t: &Trial<'_>, method: Method) -> Result<()> {
    let longest = t.scaled(1 << 17, 1 << 14);
    let (data, flags) = (t.region::<u64>(longest)?, t.atomics::<u64>(2, Ops::STORE | Ops::ADD)?);
    let (to, ready, seen) = (t.right(), 0, 1);
    for (k, len) in rounds(t, longest) {
        let words = vec![k; len];
        match method {
            Method::Fence => {
                data.put(to, 0, &words)?;
                data.fence(to)?;
                flags.store(to, ready, k)?;
            }
            Method::PutSignal => data.put_signal(to, 0, &words, (&flags, ready), Sum, 1)?,
            Method::PutSignalAsync => {
                drop(data.put_signal_async(to, 0, words, (&flags, ready), AtomicOp::Store, k));
            }
        }
        flags.wait_until(ready, |flag| flag == k)?;
        expect_only(t, &data, t.rank(), len, k)?;
        flags.store(t.left(), seen, k)?;
        flags.flush(t.left())?;
        flags.wait_until(seen, |flag| flag >= k)?;
    }
    Ok(())
}

/// A long put and then a short one to its end, which would overtake it if it could.
pub(super) fn overwrite(t: &Trial<'_>, fenced: bool) -> Result<()> {
    let longest = t.scaled(1 << 17, 1 << 14);
    let region = t.region::<u64>(longest)?;
    for (k, len) in rounds(t, longest) {
        region.put(t.right(), 0, &vec![0; len])?;
        if fenced {
            region.fence(t.right())?;
        }
        region.put_one(t.right(), len - 1, k)?;
        region.flush(t.right())?;
        t.equal("the later of two puts", region.get_one(t.right(), len - 1)?, k);
    }
    Ok(())
}

/// In every region and context, and for requests that nobody has waited for.
fn barrier_completes(t: &Trial<'_>) -> Result<()> {
    let (words, sums) = (t.region::<u64>(1000)?, t.atomics::<u64>(1, Ops::ADD)?);
    let aside = words.in_context(&t.context());
    for k in 1..=t.scaled(50, 4) as u64 {
        words.put(t.right(), 0, &[k; 300])?;
        aside.put(t.right(), 300, &[k; 300])?;
        let pending = words.put_async(t.right(), 600, vec![k; 400]);
        sums.add(0, 0, 1)?;
        t.barrier()?;
        t.same("the puts", &own(&words)?, &[k; 1000]);
        t.equal("the adds", sums.load(0, 0)?, k * t.size() as u64);
        pending.wait()?;
        t.barrier()?;
    }
    Ok(())
}

/// A token goes round the ring with no flush: a wait must complete what its rank has started.
fn wait_until(t: &Trial<'_>) -> Result<()> {
    let token = t.region::<u32>(1)?;
    for lap in 1..=t.scaled(100, 4) as u32 {
        if t.rank() == 0 {
            token.put_one(t.right(), 0, lap)?;
        }
        let seen = match lap % 2 {
            0 => token.wait_until(0, |seen| seen >= lap)?,
            _ => token.wait_until_async(0, move |seen| seen >= lap).wait()?,
        };
        t.equal("the token", seen, lap);
        if t.rank() != 0 {
            token.put_one(t.right(), 0, lap)?;
        }
    }
    Ok(())
}
