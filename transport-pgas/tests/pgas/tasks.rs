use transport::{Error, prelude::*};

use super::{assert_refused, everywhere, next, on};

/// The tasks below `node`, in a tree of 1..=`last`.
fn spawn(node: u64, last: u64, spawned: &mut Vec<u64>) {
    spawned.extend([2 * node, 2 * node + 1].into_iter().filter(|&child| child <= last));
}

#[test]
fn every_task_runs_once_whichever_rank_has_the_first() {
    everywhere(|world| {
        for first in [0, world.size() - 1, usize::MAX] {
            let mut seen = Vec::new();
            world.run_tasks((world.rank() == first).then_some(1), |node, spawned| {
                seen.push(node);
                spawn(node, 5000, spawned);
                Ok(())
            })?;
            let mut all = world.allgatherv(&seen)?.concat();
            all.sort_unstable();
            assert!(all.into_iter().eq((1..=5000).filter(|_| first < world.size())));
        }
        Ok(())
    });
}

#[test]
fn idle_ranks_get_a_fair_share_of_tasks_that_wait() {
    let counts = on("sim:infiniband").test(8, |world| {
        let (ping, mut count) = (world.object(())?.handler("ping", |(), ()| Ok(()))?, 0);
        world.run_tasks((world.rank() == 0).then_some(1), |node, spawned| {
            count += 1;
            spawn(node, 8000, spawned);
            ping.call(next(world), ()).wait()
        })?;
        Ok(count)
    });
    assert!(counts.iter().all(|&count| count > 500), "{counts:?}");
}

#[test]
fn a_failed_task_fails_the_pool_on_all_ranks_after_the_rest_have_run() {
    everywhere(|world| {
        let mut count = 0;
        let outcome = world.run_tasks((world.rank() == 0).then_some(1), |node, spawned| {
            count += 1;
            spawn(node, 500, spawned);
            if node == 77 { Err(Error::other("unlucky")) } else { Ok(()) }
        });
        assert_refused(outcome, &["unlucky"]);
        assert_eq!(world.allreduce_one(count, Sum)?, 500);
        Ok(())
    });
}

#[test]
fn a_rank_that_works_alone_for_long_is_no_deadlock() {
    let counts = on("sim:hostile").test(1, |world| {
        let mut count = 0;
        world.run_tasks([1], |node, spawned| {
            count += 1;
            spawn(node, 100_000, spawned);
            Ok(())
        })?;
        Ok(count)
    });
    assert_eq!(counts, [100_000]);
}
