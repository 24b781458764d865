//! What starting a job costs each rank, in requests to its launcher and in memory.

mod heap;
mod launcher;
mod network;

use std::thread;

use transport::{Builder, Sum};

use self::launcher::{Counts, Launcher};

/// What a job's ranks needed to start, run an allreduce and end.
#[derive(Debug)]
struct Costs {
    ranks: usize,
    rounds: usize,
    mean_requests: usize,
    most_requests: usize,
    /// The most that a rank has on its heap when it has started.
    held: usize,
}

fn measure(builder: &Builder, ranks: usize) -> Costs {
    let launcher = Launcher::new(ranks);
    let life = |rank| {
        let (bootstrap, counts) = launcher.join(rank);
        let before = heap::held();
        let world = builder.clone().bootstrap(bootstrap).init().unwrap();
        let held = heap::held().wrapping_sub(before);
        assert_eq!(world.allreduce_one(rank, Sum).unwrap(), ranks * (ranks - 1) / 2);
        world.finalize().unwrap();
        (counts.read(), held)
    };
    let (counts, held): (Vec<Counts>, Vec<isize>) = thread::scope(|scope| {
        let spawn = |rank| {
            let small = thread::Builder::new().stack_size(1 << 20);
            small.spawn_scoped(scope, move || life(rank)).unwrap()
        };
        Vec::from_iter((0..ranks).map(spawn)).into_iter().map(|rank| rank.join().unwrap()).unzip()
    });
    let requests = || counts.iter().map(|counts| counts.requests);
    Costs {
        ranks,
        rounds: counts[0].rounds,
        mean_requests: requests().sum::<usize>().div_ceil(ranks),
        most_requests: requests().max().unwrap(),
        held: held.into_iter().max().unwrap() as usize,
    }
}

fn print(title: &str, all: &[Costs]) {
    println!("\n{title}\n ranks  launcher rounds  requests a rank: mean  most  bytes held");
    for Costs { ranks, rounds, mean_requests, most_requests, held } in all {
        println!("{ranks:6} {rounds:16} {mean_requests:22} {most_requests:5} {held:11}");
    }
}

/// Measures a job of each of `sizes` on a mocked network, and holds it against the first.
fn keeps_to_the_budget(sizes: &[usize]) {
    const RANKS_ON_NODE: usize = 32;
    const BYTES_FOR_EACH_RANK: usize = 24;
    let job = |&ranks: &usize| {
        let builder = Builder::new().register("mock", network::starter(ranks)).backend("mock");
        measure(&builder.set("TRANSPORT_NODES", ranks / RANKS_ON_NODE), ranks)
    };
    let all: Vec<_> = sizes.iter().map(job).collect();
    print("start-up, one allreduce and shutdown, with 32 ranks on each node", &all);
    let first = &all[0];
    for costs in &all[1..] {
        let logarithmic =
            |base: usize| base * costs.ranks.ilog2() as usize / first.ranks.ilog2() as usize;
        // An exchange takes two rounds up to 64 ranks, and three up to 4,096.
        assert!(2 * costs.rounds <= 3 * first.rounds, "{costs:?}");
        assert!(costs.mean_requests <= logarithmic(first.mean_requests), "{costs:?}");
        assert!(costs.most_requests <= logarithmic(first.most_requests), "{costs:?}");
        // It has a link to each peer of its collectives.
        let allowed = logarithmic(first.held) + BYTES_FOR_EACH_RANK * (costs.ranks - first.ranks);
        assert!(costs.held <= allowed, "{costs:?}");
    }
}

#[test]
fn a_job_of_hundreds_keeps_to_the_budget() {
    keeps_to_the_budget(&[64, 512]);
}

#[test]
#[ignore = "it takes 4,096 threads; scripts/long/scale runs it"]
fn a_job_of_thousands_keeps_to_the_budget() {
    keeps_to_the_budget(&[64, 512, 4096]);
}

/// The mock makes the calls that these do. This shows that they make no dearer ones.
#[test]
#[cfg(any(feature = "ofi", feature = "ucx"))]
fn the_libraries_fetch_only_the_addresses_that_they_use() {
    let backends = [("ofi:tcp", cfg!(feature = "ofi")), ("ucx", cfg!(feature = "ucx"))];
    for (backend, _) in backends.into_iter().filter(|&(_, is_built)| is_built) {
        let job = |ranks| {
            let builder = Builder::new().backend(backend).set("TRANSPORT_TIMEOUT", 120);
            measure(&builder.set("TRANSPORT_NODES", ranks / 2), ranks)
        };
        let [few, many] = [4, 24].map(job);
        let (rounds, more) = ((few.rounds, many.rounds), many.mean_requests - few.mean_requests);
        print(backend, &[few, many]);
        assert!(rounds.0 == rounds.1 && more < 20, "{backend} takes a request for each rank");
    }
}
