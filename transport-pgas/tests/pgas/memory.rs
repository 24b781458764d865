//! How much the ranks of a test allocate. Each is a thread, and other tests run beside them.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    collections::VecDeque,
    sync::atomic::{AtomicIsize, Ordering::Relaxed},
    time::Duration,
};

use transport::{Result, prelude::*};

use super::on;

static HELD: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);
thread_local!(static IS_COUNTED: Cell<bool> = const { Cell::new(false) });

struct Counting;

fn count(bytes: isize) {
    if IS_COUNTED.get() {
        PEAK.fetch_max(HELD.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The most that four ranks hold while each makes `count` sends and calls to one that is slow.
fn peak_of_flood(count: usize, hops: usize) -> isize {
    HELD.store(0, Relaxed);
    PEAK.store(0, Relaxed);
    let builder = on("shm").set("TRANSPORT_BUFFER", 256).set("TRANSPORT_HOPS", hops);
    builder.test(4, |world| -> Result<()> {
        let total = world.object(0)?;
        let add = total.slice_handler("add", |total, bytes: &[u8]| {
            *total += bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>();
            Ok(())
        })?;
        IS_COUNTED.set(true);
        world.finish(|| {
            let mut calls = VecDeque::new();
            for at in 0..count {
                // Queues fill only behind a rank that pauses, and the short run must fill them too.
                if at < 10_000 && at % 2000 == world.rank() * 500 {
                    std::thread::sleep(Duration::from_millis(40));
                }
                add.send(0, [1; 200])?;
                calls.extend((at % 10 == 0).then(|| add.call(0, [])));
                calls.drain(..calls.len().saturating_sub(500)).try_for_each(|call| call.wait())?;
            }
            Ok(())
        })?;
        IS_COUNTED.set(false);
        assert_eq!(world.allreduce_one(total.with(|total| *total)?, Sum)?, 4 * 200 * count);
        Ok(())
    });
    PEAK.load(Relaxed)
}

#[test]
fn ten_times_the_calls_to_one_rank_take_the_same_memory() {
    for hops in [1, 2] {
        let [few, many] = [10_000, 100_000].map(|count| peak_of_flood(count, hops));
        println!("{hops} hop(s): {few} and {many} bytes");
        assert!(many < few * 3 / 2 && many < 4 << 20);
    }
}
