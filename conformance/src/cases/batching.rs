//! Batching contexts keep the order, atomicity and errors of plain ones.

use transport::{
    Add, AtomicOp, Atomics, Context, Number, Ops, Result, Sum, Team,
    aggregate::{Aggregate, Options, Strategy},
};

use super::{
    attach::{shared_with_left, stale},
    contexts::batching,
};
use crate::{
    busy,
    sample::{Sample, mix, pattern},
    trial::{Trial, own, part},
};

cases! {
    "batching/full-batches" => full_batches,
    "batching/regions-and-types-together" => regions_and_types_together,
    "batching/order-across-fence-and-flush" => order_across_fence_and_flush,
    "batching/fence-then-flag" => fence_then_flag,
    "batching/beside-direct-atomics-and-a-phase" => beside_direct_atomics_and_a_phase,
    "batching/leaves-at-a-wait" => leaves_at_a_wait,
    "batching/leaves-by-the-progress-thread" => leaves_by_the_progress_thread,
    "batching/ends-before-the-region" => ends_before_the_region,
    "batching/a-refusal-spares-the-rest" => a_refusal_spares_the_rest,
}

fn full_batches(t: &Trial<'_>) -> Result<()> {
    const LEN: usize = 61;
    let (context, count) = (batching(t)?, t.scaled(40_000, 3000));
    let words = t.region::<u64>(count)?.in_context(&context);
    // Few libraries have these, so they are batched even where wider ones go direct.
    let sums = t.atomics::<u16>(LEN, Ops::all())?.in_context(&context);
    for i in 0..count {
        words.put_one(t.right(), i, i as u64 + 1)?;
        sums.add(i % t.size(), i % LEN, i as u16)?;
    }
    t.barrier()?;
    t.same("the puts", &own(&words)?, &Vec::from_iter(1..=count as u64));
    let mut model = [0_u16; LEN];
    for i in (t.rank()..count).step_by(t.size()) {
        model[i % LEN] = model[i % LEN].wrapping_add((i * t.size()) as u16);
    }
    t.same("the sums", &own(&sums)?, &model);
    Ok(())
}

/// Cells that each get one operation, whose effect does not depend on any order.
struct Updates<T>(Atomics<T>);

trait Stepped {
    fn step(&self, to: usize, i: usize) -> Result<()>;
    fn check(&self, t: &Trial<'_>, rank: usize) -> Result<()>;
}

const STEPS: usize = 24;

impl<T: Number + Sample> Updates<T> {
    fn boxed(team: &Team, context: &Context, ops: Ops) -> Result<Box<dyn Stepped>> {
        let cells = team.atomics::<T>(STEPS, ops)?;
        cells.put(team.rank(), 0, &Vec::from_iter((0..STEPS).map(Self::first)))?;
        team.barrier()?;
        Ok(Box::new(Self(cells.in_context(context))))
    }

    fn first(i: usize) -> T {
        T::sample(mix(&[i]))
    }

    fn update(&self, i: usize) -> (AtomicOp, T) {
        let ops = Vec::from_iter((self.0.ops() - Ops::LOAD - Ops::SWAP - Ops::COMPARE_SWAP).each());
        (ops[i % ops.len()], T::sample(mix(&[i, 1])))
    }
}

impl<T: Number + Sample> Stepped for Updates<T> {
    fn step(&self, to: usize, i: usize) -> Result<()> {
        let (op, operand) = self.update(i);
        self.0.update(to, i, op, operand)
    }

    fn check(&self, t: &Trial<'_>, rank: usize) -> Result<()> {
        let after = |i| Self::first(i).updated(self.update(i).0, self.update(i).1);
        t.same(T::SCALAR, &part(&self.0, rank)?, &Vec::from_iter((0..STEPS).map(after)));
        Ok(())
    }
}

/// Puts of odd lengths lie between the atomics. One team numbers the ranks backwards.
fn regions_and_types_together(t: &Trial<'_>) -> Result<()> {
    const ROOM: usize = 263;
    let (context, backwards) = (batching(t)?, t.split(0, -(t.rank() as i64))?);
    let domains = [
        (Updates::<u8>::boxed(t, &context, Ops::all())?, t.right()),
        (Updates::<i16>::boxed(&backwards, &context, Ops::all())?, t.last() - t.right()),
        (Updates::<u32>::boxed(t, &context, Ops::ADD | Ops::XOR)?, t.right()),
        (Updates::<i64>::boxed(t, &context, Ops::all())?, t.right()),
        (Updates::<f64>::boxed(t, &context, Ops::ADD | Ops::MIN | Ops::STORE)?, t.right()),
    ];
    let bytes = t.attach(vec![0_u8; STEPS * ROOM])?.in_context(&context);
    let mut expected = vec![0; STEPS * ROOM];
    for (i, len) in (0..STEPS).zip([0, 1, 3, 8, 13, 255, 256, 257].into_iter().cycle()) {
        let data = pattern(&[i], len);
        bytes.put(t.right(), i * ROOM, &data)?;
        expected[i * ROOM..][..len].copy_from_slice(&data);
        domains.iter().try_for_each(|(cells, to)| cells.step(*to, i))?;
    }
    context.flush()?;
    t.same("the puts", &part(&bytes, t.right())?, &expected);
    domains.iter().try_for_each(|(cells, to)| cells.check(t, *to))
}

type Write<'a> = (&'a str, &'a dyn Fn(u64) -> Result<()>);

/// Every pair of a batched and a direct write to one cell. The later must win.
fn order_across_fence_and_flush(t: &Trial<'_>) -> Result<()> {
    const LEN: usize = 600;
    let (plain, to) = (t.atomics::<u64>(LEN, Ops::STORE | Ops::SWAP)?, t.right());
    let cells = plain.in_context(&batching(t)?);
    let writes: [Write<'_>; 4] = [
        ("a short put", &|k| cells.put_one(to, LEN - 1, k)),
        ("a store", &|k| cells.store(to, LEN - 1, k)),
        ("a long put", &|k| cells.put(to, 0, &[k; LEN])),
        ("a swap", &|k| cells.swap(to, LEN - 1, k).map(drop)),
    ];
    let pairs = writes.iter().flat_map(|first| writes.iter().map(move |second| (first, second)));
    let trials = pairs.flat_map(|pair| [(pair, "fence"), (pair, "flush")]);
    for (k, ((first, second), between)) in (1..).zip(trials) {
        first.1(2 * k)?;
        if between == "fence" { cells.fence(to) } else { cells.flush(to) }?;
        second.1(2 * k + 1)?;
        cells.flush(to)?;
        let what = format!("{}, a {between} and {}", first.0, second.0);
        t.equal(what, plain.get_one(to, LEN - 1)?, 2 * k + 1);
    }
    Ok(())
}

/// The flag is in another region, and on every other round in another context.
fn fence_then_flag(t: &Trial<'_>) -> Result<()> {
    const LEN: usize = 20;
    let (context, flag) = (batching(t)?, t.atomics::<u64>(1, Ops::STORE)?);
    let (data, flags) =
        (t.region::<u64>(LEN)?.in_context(&context), [flag.in_context(&context), flag]);
    for k in 1..=t.scaled(200, 20) as u64 {
        let flag = &flags[k as usize % 2];
        if t.rank() == 0 {
            (0..LEN).try_for_each(|i| data.put_one(t.last(), i, k))?;
            data.fence(t.last())?;
            flag.store(t.last(), 0, k)?;
            flag.flush(t.last())?;
        }
        if t.rank() == t.last() {
            flag.wait_until(0, |seen| seen == k)?;
            t.same("the data before the flag", &own(&data)?, &[k; LEN]);
            t.send::<u8>(0, 0, &[])?;
        }
        if t.rank() == 0 {
            t.receive(Some(t.last()), 0)?;
        }
    }
    Ok(())
}

fn beside_direct_atomics_and_a_phase(t: &Trial<'_>) -> Result<()> {
    let (context, rounds) = (batching(t)?, t.scaled(1000, 20));
    for ops in [Ops::ADD, Ops::all()] {
        let cell = t.atomics::<u64>(1, ops)?;
        let batched = cell.in_context(&context);
        let options = Options::new().strategy(Strategy::Buffered).buffer(16);
        let phase = cell.shared_phase(options).aggregate(Add)?;
        let mut pusher = phase.pusher();
        for _ in 0..rounds {
            (0..5).try_for_each(|_| batched.add(0, 0, 1))?;
            pusher.push(0, 0, 1 << 20)?;
            cell.fetch_add(0, 0, 1 << 40)?;
        }
        drop(pusher);
        phase.finish()?;
        t.barrier()?;
        let expected = (rounds * t.size()) as u64 * (1 << 40 | 1 << 20 | 5);
        t.equal(format_args!("the sum with {ops}"), cell.load(0, 0)?, expected);
    }
    Ok(())
}

/// Rank 0 enters a wait that rank 1 ends only once it has seen rank 0's batched put. The put is to
/// shared memory, since a library may hold back one that is not batched, as ordered puts are not.
fn leaves_at_a_wait(t: &Trial<'_>) -> Result<()> {
    if t.size() < 2 {
        return t.skip("needs 2 ranks");
    }
    let ([token, theirs], answer) = (shared_with_left(t, 1)?, t.region::<u8>(1)?);
    let batched = theirs.in_context(&batching(t)?);
    let (asks, answers) = (t.rank() == 0, t.rank() == 1);
    let waits: [&dyn Fn() -> Result<()>; 4] = [
        &|| t.allreduce_one(1, Sum).map(drop),
        &|| t.allreduce_async(vec![1], Sum).wait().map(drop),
        &|| match (asks, answers) {
            (true, _) => t.receive(None, 0).map(drop),
            (_, true) => t.send::<u8>(0, 0, &[]),
            _ => Ok(()),
        },
        &|| match (asks, answers) {
            (true, _) => answer.wait_until(0, |seen| seen == 1).map(drop),
            (_, true) => answer.put_one(0, 0, 1).and_then(|()| answer.flush(0)),
            _ => Ok(()),
        },
    ];
    for (k, wait) in (1..).zip(waits) {
        if asks {
            batched.put_one(0, 0, k)?;
        } else if answers {
            t.equal("the batched put", token.wait_until(0, |seen| seen >= k)?, k);
        }
        wait()?;
    }
    Ok(())
}

fn leaves_by_the_progress_thread(t: &Trial<'_>) -> Result<()> {
    busy::with_progress_thread(t, || {
        let (cells, context) = (busy::cells(t, true, Ops::ADD)?, batching(t)?);
        let [token, theirs] = shared_with_left(t, 1)?;
        if t.rank() == t.last() {
            theirs.in_context(&context).put_one(0, 0, 9)?;
        }
        busy::meanwhile(t, &cells, |_| token.wait_until(0, |seen| seen == 9).map(drop))?;
        t.barrier()
    })
}

/// The context lives on, with a batch for memory that is then closed, given back or freed.
fn ends_before_the_region(t: &Trial<'_>) -> Result<()> {
    let (context, mut region) = (batching(t)?, t.attach(vec![0_u32; 2])?);
    region.in_context(&context).put_one(t.right(), 0, 5)?;
    let mine = region.exclusive()?;
    t.same("an exclusive phase after a batched put", &mine, &[5, 0]);
    mine.finish()?;
    region.in_context(&context).put_one(t.right(), 1, 6)?;
    t.same("memory detached after a batched put", &region.detach()?, &[5, 6]);

    t.region::<u32>(2)?.in_context(&context).put_one(t.right(), 0, 7)?;
    t.reclaim()?;
    let next = t.region::<u32>(2)?;
    context.flush()?;
    t.barrier()?;
    t.same("a region made after one with a batched put", &own(&next)?, &[0, 0]);
    Ok(())
}

fn a_refusal_spares_the_rest(t: &Trial<'_>) -> Result<()> {
    let (context, [_mine, sound]) = (batching(t)?, shared_with_left(t, 2)?);
    let gone = stale(t)?.in_context(&context).atomics(Ops::ADD)?;
    let batched = sound.in_context(&context);
    for k in 1..=2 {
        batched.put_one(0, 0, k)?;
        if k == 1 { gone.put_one(0, 0, 1) } else { gone.add(0, 0, 1) }?;
        batched.put_one(0, 1, k)?;
        t.refused("the flush of a batch with a stale key", context.flush(), &[&"detached"]);
        context.flush()?;
        t.same("the puts around the refused one", &part(&sound, 0)?, &[k; 2]);
    }
    t.barrier()
}
