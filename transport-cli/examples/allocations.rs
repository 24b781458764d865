//! Counts the heap allocations that rank 0 makes in a steady stream of each operation.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use transport::{Result, prelude::*};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Prints the fewest allocations in any of several runs of `steps` steps. Pools grow until they
/// have seen the deepest queue, but an allocation on the path itself shows in every run.
fn count(
    world: &World,
    name: &str,
    steps: usize,
    mut step: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    if world.rank() == 0 {
        let mut fewest = usize::MAX;
        for _ in 0..4 {
            let before = ALLOCATIONS.load(Relaxed);
            (0..steps).try_for_each(&mut step)?;
            fewest = fewest.min(ALLOCATIONS.load(Relaxed) - before);
        }
        println!("{name} {fewest}");
    }
    world.barrier()
}

fn main() -> Result<()> {
    transport::run(|world| {
        let (peer, region) = (world.size() - 1, world.region::<u64>(64)?);
        let mut cells = world.atomics::<u64>(64, Ops::ADD | Ops::COMPARE_SWAP)?;
        count(world, "put", 200, |i| region.put_one(peer, i % 64, 1).and(region.flush(peer)))?;
        count(world, "get", 200, |_| region.get(peer, 0, &mut [0; 64]))?;
        count(world, "add", 200, |i| cells.add(peer, i % 64, 1).and(cells.flush(peer)))?;
        count(world, "fetch-add", 200, |i| cells.fetch_add(peer, i % 64, 1).map(drop))?;
        count(world, "compare-swap", 200, |i| cells.compare_swap(peer, i % 64, 0, 1).map(drop))?;

        let phase = cells.aggregate(Add)?;
        let mut updates = phase.pusher();
        count(world, "push", 1_000_000, |i| updates.push(i % world.size(), i % 61, 1))?;
        drop(updates);
        phase.finish()?;

        // Shows that the counter counts.
        count(world, "box", 2000, |i| {
            black_box(Box::new(i));
            Ok(())
        })
    })
}
