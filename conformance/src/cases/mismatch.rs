//! Ranks that disagree: every rank gets an error that shows both calls, and the job goes on.

use std::fmt::Display;

use transport::{Max, Ops, Result, Sum};

use crate::trial::Trial;

cases! {
    "mismatch/region" => region,
    "mismatch/collective" => collective,
}

/// The last rank makes the `odd` call.
fn disagree<A, B>(
    t: &Trial<'_>,
    what: &str,
    usual: impl FnOnce() -> Result<A>,
    odd: impl FnOnce() -> Result<B>,
    words: &[&dyn Display],
) -> Result<()> {
    let result = if t.rank() == t.last() { odd().map(drop) } else { usual().map(drop) };
    t.refused(format_args!("a difference in {what}"), result, words);
    t.equal("a sum afterwards", t.allreduce_one(1, Sum)?, t.size());
    Ok(())
}

fn region(t: &Trial<'_>) -> Result<()> {
    if t.size() < 2 {
        return t.skip("needs 2 ranks");
    }
    let cells = |ops| move || t.atomics::<u64>(1, ops);
    let plain = || t.region::<u64>(1);
    disagree(t, "type", plain, || t.region::<f64>(1), &[&"u64", &"f64"])?;
    disagree(t, "operations", cells(Ops::ADD), cells(Ops::MIN), &[&"add", &"min"])?;
    disagree(t, "kind", plain, || t.attach(vec![0_u64]), &[&"region", &"attach"])?;
    let (mut a, mut b) = (plain()?, plain()?);
    disagree(t, "a domain's region", || a.atomics(Ops::ADD), || b.atomics(Ops::ADD), &[&"region"])?;
    disagree(
        t,
        "a phase's region",
        || a.exclusive().map(drop),
        || b.exclusive().map(drop),
        &[&"exclusive"],
    )?;
    t.equal("both regions afterwards", a.get_one(t.right(), 0)? + b.get_one(t.right(), 0)?, 0);
    Ok(())
}

fn collective(t: &Trial<'_>) -> Result<()> {
    if t.size() < 2 {
        return t.skip("needs 2 ranks");
    }
    if !t.settings().flag("TRANSPORT_CHECK")?.unwrap_or(cfg!(debug_assertions)) {
        return t.skip("TRANSPORT_CHECK is not 1");
    }
    let sum = |len| move || t.allreduce_async(vec![1_u64; len], Sum).wait();
    let from = |root| move || t.broadcast(root, &mut [0_u8]);
    disagree(t, "kind", sum(1), || t.barrier(), &[&"allreduce", &"barrier"])?;
    disagree(t, "length", sum(3), sum(90_000), &[&"3 x", &"90000 x"])?;
    disagree(t, "length, to zero", sum(3), sum(0), &[&"3 x", &"0 x"])?;
    disagree(t, "type", sum(1), || t.allreduce_one(1_i64, Sum), &[&"u64", &"i64"])?;
    disagree(t, "operator", sum(1), || t.allreduce_one(1_u64, Max), &[&"sum", &"max"])?;
    disagree(t, "root", from(0), from(1), &[&"at 0", &"at 1"])?;
    disagree(t, "a root's validity", from(0), from(t.size()), &[&"out of range"])?;
    disagree(t, "block", || t.allgather(&[0_u8]), || t.allgather(&[0_u8; 2]), &[&"1 x", &"2 x"])?;
    disagree(t, "making a region", sum(1), || t.region::<u8>(1), &[&"allreduce", &"region"])
}
