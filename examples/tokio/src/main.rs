//! A thousand concurrent Tokio tasks on each rank, under any value of `TRANSPORT_PROGRESS`.

#![forbid(unsafe_code)]

use std::sync::Arc;

use tokio::task::JoinSet;
use transport::{AtomicOp, OneSided, Ops, ReduceOp, Result, World};

const TASKS: usize = 1000;
/// Each task has the cell of its own number. This one comes after them.
const COUNTER: usize = TASKS;
/// Each task has the tag of its own number, and all share this one.
const READY: u64 = u64::MAX;

type Cells = Arc<dyn OneSided<u64>>;

fn main() -> Result<()> {
    transport::run(|world| {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
        if world.settings().text("TRANSPORT_PROGRESS") == Some("host") {
            runtime.spawn(drive(world.clone()));
        }
        runtime.block_on(program(world))
    })
}

/// The host's own progress loop, which wakes the tasks whose operations have ended.
async fn drive(world: World) {
    while world.progress().is_ok() {
        tokio::task::yield_now().await;
    }
}

async fn program(world: &World) -> Result<()> {
    let cells: Cells = Arc::new(world.atomics_async(TASKS + 1, Ops::ADD).await?);
    let tasks: JoinSet<_> = (0..TASKS).map(|id| task(world.clone(), cells.clone(), id)).collect();

    // Each task reports in and then waits for its message, so all are alive at once.
    let (rank, size) = (world.rank(), world.size());
    for _ in 0..TASKS {
        world.receive_async(Some(rank), READY).await?;
    }
    for id in 0..TASKS {
        world.send_async((rank + 1) % size, id as u64, &[stamp(rank, id)]).await?;
    }

    let mut drawn = vec![0; TASKS * size];
    for ticket in tasks.join_all().await {
        drawn[ticket? as usize] += 1;
    }
    let drawn = cells.allreduce(drawn, ReduceOp::Sum).await?;
    assert!(drawn.iter().all(|&times| times == 1), "a ticket was lost or drawn twice");
    cells.barrier().await?;
    if rank == 0 {
        println!("ok: {} Tokio tasks each drew their own ticket", drawn.len());
    }
    Ok(())
}

/// Writes to the next rank, hears from the one before, and draws a ticket from rank 0.
async fn task(world: World, cells: Cells, id: usize) -> Result<u64> {
    let (rank, size) = (cells.rank(), cells.size());
    let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
    cells.put(right, id, vec![stamp(rank, id)]).await?;
    assert_eq!(cells.get(right, id, 1).await?, [stamp(rank, id)]);

    world.send_async::<u8>(rank, READY, &[]).await?;
    let heard = world.receive_async(Some(left), id as u64).await?.values::<u64>()?;
    assert_eq!(heard, [stamp(left, id)]);
    assert_eq!(cells.get(rank, id, 1).await?, heard);
    cells.atomic(0, COUNTER, AtomicOp::Add, 1).await
}

fn stamp(rank: usize, id: usize) -> u64 {
    (1 + rank * TASKS + id) as u64
}
