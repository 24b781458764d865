//! What the collectives send, and how a region's creation ends on backends that are seldom seen.

use transport::{Builder, Result, Sum, World, backend::lock};

use crate::{
    ALONE, builder,
    mock::{Fault, mock},
};

fn on_each<T: Send>(
    builder: Builder,
    ranks: usize,
    work: impl Fn(&World) -> Result<T> + Sync,
) -> Vec<T> {
    let _alone = lock(&ALONE);
    builder.set("TRANSPORT_CHECK", 0).test(ranks, work)
}

/// How many times `call` waits for the network, on the rank where that is most.
fn rounds(ranks: usize, call: impl Fn(&World) -> Result<()> + Sync) -> u128 {
    const LATENCY_NS: u128 = 10_000_000;
    let slow =
        builder("sim:infiniband").set("TRANSPORT_SIM_COSTS", format!("latency={LATENCY_NS}"));
    let times = on_each(slow, ranks, |world| {
        call(world)?;
        world.barrier()?;
        let start = world.now();
        call(world).map(|()| world.now() - start)
    });
    (times.into_iter().max().unwrap().as_nanos() + LATENCY_NS / 2) / LATENCY_NS
}

#[test]
fn large_exchanges_overlap_their_steps() {
    assert_eq!(rounds(16, |world| world.alltoall(&[0_u8; 16 * 1000]).map(drop)), 1);
    assert_eq!(rounds(16, |world| world.allgather(&[0_u8; 40_000]).map(drop)), 1);
}

#[test]
fn a_small_region_takes_two_barriers_of_messages() {
    let barrier = rounds(8, |world| world.barrier());
    assert_eq!(rounds(8, |world| world.region::<u8>(64).map(drop)), 2 * barrier);
}

#[test]
fn only_leaders_send_in_two_levels() {
    let composed = mock(Fault::None).backend("shm+mock").set("TRANSPORT_NODES", 2);
    let sent = on_each(composed.set("TRANSPORT_COUNTERS", 1), 5, |world| {
        let before = world.counters().unwrap().messages;
        world.barrier()?;
        world.broadcast(1, &mut [0_u8; 100])?;
        world.allreduce_one(1, Sum)?;
        world.allgather(&[0_u8])?;
        Ok(world.counters().unwrap().messages - before)
    });
    assert_eq!(sent, [4, 0, 0, 3, 0]);
}

#[test]
fn sync_does_not_flush() {
    let seen = on_each(mock(Fault::None), 2, |world| {
        let (cell, me) = (world.region::<u8>(1)?, world.rank());
        cell.put_one(1 - me, 0, 7)?;
        world.sync()?;
        let early = cell.get_one(me, 0)?;
        world.sync_async().wait()?;
        world.barrier()?;
        Ok([early, cell.get_one(me, 0)?])
    });
    assert_eq!(seen, [[0, 7]; 2]);
}

#[test]
fn a_region_works_if_only_one_member_allocates() {
    let seen = on_each(mock(Fault::FirstAllocates), 3, |world| {
        let (cell, me) = (world.region::<usize>(1)?, world.rank());
        cell.put_one((me + 1) % 3, 0, me + 10)?;
        world.barrier()?;
        cell.get_one((me + 2) % 3, 0)
    });
    assert_eq!(seen, [11, 12, 10]);
}

#[test]
fn a_window_that_fails_last_of_all_leaves_no_region() {
    on_each(mock(Fault::LastFailsOnceConnected), 2, |world| {
        // More than the backend allows to live.
        for _ in 0..70 {
            let error = world.region::<u8>(1).unwrap_err();
            assert!(!error.is_fatal() && error.to_string().contains("on purpose"), "{error}");
        }
        Ok(())
    });
}
