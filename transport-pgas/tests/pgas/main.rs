//! Calls, arrays and pointers through the public API, on shared memory and on the simulator.

mod arrays;
mod calls;
mod files;
mod heap;
mod memory;
mod misuse;
mod tasks;

use std::fmt::Debug;

use transport::{Builder, Result, World};

fn on(backend: &str) -> Builder {
    Builder::new().backend(backend).set("TRANSPORT_TIMEOUT", 120)
}

/// Runs `program` with one, two and three hops, and with buffers that soon fill.
fn everywhere(program: impl Fn(&World) -> Result<()> + Sync) {
    for (backend, ranks, hops) in [
        ("shm", 1, 1),
        ("shm", 3, 1),
        ("shm", 6, 2),
        ("sim:infiniband", 4, 2),
        ("sim:hostile", 3, 1),
        ("sim:hostile", 6, 2),
        ("sim:hostile", 9, 3),
    ] {
        println!("{backend} with {ranks} ranks and {hops} hops");
        let builder = on(backend).set("TRANSPORT_HOPS", hops).set("TRANSPORT_BUFFER", 64);
        builder.set("TRANSPORT_SIM_SEED", ranks).test(ranks, &program);
    }
}

fn next(world: &World) -> usize {
    (world.rank() + 1) % world.size()
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, words: &[&str]) {
    let error = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{error:?} lacks one of {words:?}");
}
