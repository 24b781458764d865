//! Requests as futures, and requests that are dropped or forgotten.

use std::sync::Arc;

use transport::{AtomicOp, OneSided, Ops, ReduceOp, Result, Sum};

use crate::{
    executor::{block_on, join},
    sample::pattern,
    trial::{Trial, own},
};

cases! {
    "async/a-whole-program" => a_whole_program,
    "async/many-tasks" => many_tasks,
    "async/trait-object" => trait_object,
    "async/collectives-keep-their-order" => collectives_keep_their_order,
    "async/dropped-or-forgotten-transfer" => abandoned_transfer,
    "async/dropped-wait-loses-nothing" => dropped_wait,
}

fn a_whole_program(t: &Trial<'_>) -> Result<()> {
    block_on(t, async {
        let team = t.split_async(0, 0).await?;
        let mut words = team.region_async::<usize>(2).await?;
        let flags = team.atomics_async::<u32>(1, Ops::ADD).await?;
        words.put_signal_async(t.right(), 0, [t.rank()], (&flags, 0), Sum, 1).await?;
        flags.wait_until_async(0, |flag| flag == 1).await?;
        t.equal("the signalled data", words.get_async(t.rank(), 0, [0]).await?, [t.left()]);
        let mut mine = words.exclusive_async().await?;
        mine[1] = 5;
        mine.finish_async().await?;
        t.equal("what the phase wrote", words.get_async(t.right(), 1, [0]).await?, [5]);
        team.send_async(t.right(), 0, b"hello").await?;
        t.same("the message", &team.receive_async(None, 0).await?.bytes, b"hello");
        team.flush_async().await?;
        drop((words, flags));
        team.reclaim_async().await
    })
}

fn many_tasks(t: &Trial<'_>) -> Result<()> {
    let count = t.scaled(1000, 30);
    let (words, tickets) = (&t.region::<usize>(count)?, &t.atomics::<usize>(1, Ops::ADD)?);
    let task = |i| async move {
        words.put_async(t.right(), i, [i + 1]).await?;
        words.flush_async(t.right()).await?;
        t.equal("a task's own word", words.get_async(t.right(), i, [0]).await?, [i + 1]);
        tickets.fetch_async(t.right(), 0, Sum, 1).await
    };
    let mut drawn = join(t, (0..count).map(task))?;
    drawn.sort_unstable();
    t.same("the tickets", &drawn, &Vec::from_iter(0..count));
    Ok(())
}

fn trait_object(t: &Trial<'_>) -> Result<()> {
    let face: Arc<dyn OneSided<i64>> = Arc::new(t.atomics(3, Ops::ADD | Ops::COMPARE_SWAP)?);
    t.equal("rank and size", (face.rank(), face.size()), (t.rank(), t.size()));
    block_on(t, async {
        face.put(t.right(), 0, vec![1, 2, 3]).await?;
        t.equal("an add", face.atomic(t.right(), 1, AtomicOp::Add, -7).await?, 2);
        t.equal("a compare-swap", face.compare_swap(t.right(), 2, 3, 9).await?, 3);
        face.barrier().await?;
        t.same("the cells", &face.get(t.rank(), 0, 3).await?, &[1, -5, 9]);
        t.same("a sum", &face.allreduce(vec![2], ReduceOp::Sum).await?, &[2 * t.size() as i64]);
        t.refused("a huge get", face.get(0, 0, usize::MAX).await, &[&usize::MAX]);
        Ok(())
    })
}

/// Each takes its place when it is called, whether it is then awaited late, dropped or forgotten.
fn collectives_keep_their_order(t: &Trial<'_>) -> Result<()> {
    let mut kept = Vec::new();
    for number in 0..12 {
        let sum = t.allreduce_async(vec![number; 1 + number * 100], Sum);
        match (number + t.rank()) % 3 {
            0 => drop(sum),
            1 => std::mem::forget(sum),
            _ => kept.push((number, sum)),
        }
    }
    let last = t.barrier_async();
    for (number, sum) in kept.into_iter().rev() {
        t.same("a sum", &sum.wait()?, &vec![number * t.size(); 1 + number * 100]);
    }
    while !last.test() {}
    t.require(last.is_done(), "a request that has tested true is not done");
    last.wait()
}

fn abandoned_transfer(t: &Trial<'_>) -> Result<()> {
    let len = t.scaled(1 << 18, 1 << 12) * 64;
    let (source, sink) = (t.attach(vec![0xee_u8; len])?, t.region::<u8>(len)?);
    for forget in [false, true] {
        let data = |rank| pattern(&[rank, forget.into()], len / 64).repeat(64);
        let requests = [
            source.get_async(t.right(), 0, vec![0; len]),
            sink.get_async(t.right(), 0, vec![0; len]),
            sink.put_async(t.right(), 0, data(t.rank())),
        ];
        if forget {
            std::mem::forget(requests)
        } else {
            drop(requests)
        }
        // These would be given the requests' buffers, had those been freed.
        let fresh = [(); 3].map(|()| vec![0x55_u8; len]);
        t.barrier()?;
        fresh.iter().for_each(|fresh| t.same("a fresh buffer", fresh, &vec![0x55; len]));
        t.same("the abandoned put", &own(&sink)?, &data(t.left()));
        t.barrier()?;
    }
    Ok(())
}

fn dropped_wait(t: &Trial<'_>) -> Result<()> {
    drop(t.receive_async(None, 0));
    let matched = t.receive_async(None, 0);
    t.send(t.right(), 0, b"first")?;
    t.send(t.right(), 0, b"second")?;
    while !matched.test() {}
    drop(matched);
    t.same("the first message", &t.receive(None, 0)?.bytes, b"first");
    t.same("the second message", &t.receive(None, 0)?.bytes, b"second");

    let mut region = t.region::<u8>(1)?;
    drop(region.wait_until_async(0, |_| false));
    region.exclusive()?.finish()
}
