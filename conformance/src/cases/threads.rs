//! Four threads on each rank, all communicating at once.

use transport::{Ops, Result, Sum};

use crate::trial::{Trial, own};

cases! {
    "threads/atomics" => |t| if_allowed(t, atomics),
    "threads/messages" => |t| if_allowed(t, messages),
    "threads/contexts" => |t| if_allowed(t, contexts),
    "threads/collectives-on-separate-teams" => |t| if_allowed(t, collectives),
}

pub(super) const THREADS: usize = 4;

pub(super) fn if_allowed(t: &Trial<'_>, case: fn(&Trial<'_>) -> Result<()>) -> Result<()> {
    match t.capabilities() {
        claims if claims.modelled => t.skip("a simulated rank is one thread"),
        claims if !claims.any_thread => t.skip("the backend allows calls from one thread only"),
        _ => case(t),
    }
}

pub(super) fn on_threads<T: Send>(
    t: &Trial<'_>,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        // The other threads may be waiting for one that fails.
        let run = |thread| work(thread).inspect_err(|error| t.fail(error.clone()));
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || run(thread))).collect();
        let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    })
}

fn atomics(t: &Trial<'_>) -> Result<()> {
    let rounds = t.scaled(2000, 10);
    let wide = t.atomics::<usize>(2, Ops::ADD)?;
    let narrow = t.atomics::<u16>(1, Ops::all())?;
    let draw = |_| {
        wide.add(t.right(), 1, 1)?;
        narrow.add(t.right(), 0, 1)?;
        wide.fetch_add(0, 0, 1)
    };
    let tickets = on_threads(t, |_| (0..rounds).map(draw).collect::<Result<Vec<_>>>())?;
    t.barrier()?;
    let mut all = t.allgather(&tickets.concat())?;
    all.sort_unstable();
    t.same("the tickets", &all, &Vec::from_iter(0..rounds * THREADS * t.size()));
    t.equal("the wide adds", wide.load(t.rank(), 1)?, rounds * THREADS);
    t.equal("the narrow adds", narrow.load(t.rank(), 0)?, (rounds * THREADS) as u16);
    Ok(())
}

/// Each thread has a tag of its own, and all share one more. Some messages need several pieces.
fn messages(t: &Trial<'_>) -> Result<()> {
    const COMMON: u64 = 99;
    let rounds = t.scaled(400, 8);
    let common = on_threads(t, |thread| {
        let mut received = Vec::new();
        for round in 0..rounds {
            let data = vec![round * THREADS + thread; if round % 8 == 0 { 9000 } else { 1 }];
            t.send(t.right(), thread as u64, &data)?;
            t.send(t.right(), COMMON, &data)?;
            t.same("a thread's next message", &t.receive(None, thread as u64)?.values()?, &data);
            let mut words = t.receive(Some(t.left()), COMMON)?.values::<usize>()?;
            words.dedup();
            received.extend(words);
        }
        Ok(received)
    })?;
    let mut common = common.concat();
    common.sort_unstable();
    t.same("the messages under the common tag", &common, &Vec::from_iter(0..rounds * THREADS));
    Ok(())
}

/// A thread's flush must complete its own puts, whatever the others are flushing.
fn contexts(t: &Trial<'_>) -> Result<()> {
    const LEN: usize = 50;
    let (region, rounds) = (t.region::<usize>(THREADS * LEN)?, t.scaled(500, 8));
    on_threads(t, |thread| {
        let context = t.context();
        let (region, mut got) = (region.in_context(&context), [0; LEN]);
        for round in 1..=rounds {
            region.put(t.right(), thread * LEN, &[round; LEN])?;
            if round % 2 == 0 { context.flush() } else { region.flush(t.right()) }?;
            region.get(t.right(), thread * LEN, &mut got)?;
            t.same("a thread's flushed put", &got, &[round; LEN]);
        }
        Ok(())
    })?;
    t.barrier()?;
    t.same("the part", &own(&region)?, &[rounds; THREADS * LEN]);
    Ok(())
}

fn collectives(t: &Trial<'_>) -> Result<()> {
    let teams = (0..THREADS).map(|_| t.split(0, 0)).collect::<Result<Vec<_>>>()?;
    let sums = |thread: usize| {
        (0..t.scaled(100, 4)).try_for_each(|round| {
            let sum = teams[thread].allreduce_one(thread + round, Sum)?;
            t.equal("a thread's sum", sum, (thread + round) * t.size());
            teams[thread].barrier()
        })
    };
    on_threads(t, sums).map(drop)
}
