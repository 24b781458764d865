//! `transport::test`, as users' own tests call it.

use transport::{Builder, Error, prelude::*};

fn shm() -> Builder {
    Builder::new().backend("shm")
}

#[test]
fn values_come_back_in_rank_order() {
    let sums = shm().test(4, |world| world.exclusive_scan_one(world.rank() + 1, Sum));
    assert_eq!(sums, [None, Some(1), Some(3), Some(6)]);
}

#[test]
#[should_panic(expected = "rank 2 panicked: the ledger is wrong")]
fn the_failing_rank_is_named_while_the_others_wait() {
    transport::test(3, |world| {
        assert!(world.rank() != 2, "the ledger is wrong");
        world.barrier()
    });
}

#[test]
fn a_rank_that_fails_with_its_handles_leaked_still_ends_the_others() {
    let failure = shm().try_test(2, |world| {
        std::mem::forget(world.clone());
        if world.rank() == 1 { Err(Error::other("no input")) } else { world.barrier() }
    });
    assert_eq!(failure.unwrap_err().to_string(), "rank 1 failed: no input");
}

#[test]
fn a_deadlock_names_the_call() {
    let failure = shm()
        .set("TRANSPORT_TIMEOUT", 2)
        .try_test(2, |world| world.region::<u8>(1)?.wait_until(0, |flag| flag == 1));
    let text = failure.unwrap_err().to_string();
    assert!(text.contains("timed out"), "{text}");
}

#[test]
fn a_bad_rank_count_or_backend_is_an_error() {
    assert!(shm().try_test(0, |_| Ok(())).unwrap_err().to_string().contains("1 to 4096"));
    let unknown = Builder::new().backend("pigeon").try_test(1, |_| Ok(())).unwrap_err();
    assert!(unknown.to_string().contains("pigeon"));
}

#[test]
fn two_worlds_live_side_by_side() {
    let [first, second] = [(); 2].map(|()| shm().init().unwrap());
    let region = second.region::<u32>(1).unwrap();
    first.finalize().unwrap();
    region.put_one(0, 0, 7).unwrap();
    assert_eq!(region.get_one(0, 0).unwrap(), 7);
    second.finalize().unwrap();
    assert!(matches!(region.get_one(0, 0), Err(Error::Closed(_))));
}
