//! How much the ranks of a test allocate. Each is a thread, and other tests run beside them.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    collections::VecDeque,
    sync::{
        Barrier, Mutex,
        atomic::{AtomicIsize, Ordering::Relaxed},
    },
    time::Duration,
};

use transport::{Result, backend::lock, prelude::*};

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

/// The most that the counted threads of `job` hold together.
fn peak_of(job: impl FnOnce()) -> isize {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = lock(&ALONE);
    HELD.store(0, Relaxed);
    PEAK.store(0, Relaxed);
    job();
    PEAK.load(Relaxed)
}

/// Each of four ranks makes `count` sends and calls to one that is slow.
fn flood(count: usize, hops: usize) {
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
}

#[test]
fn ten_times_the_calls_to_one_rank_take_the_same_memory() {
    for hops in [1, 2] {
        let [few, many] = [10_000, 100_000].map(|count| peak_of(|| flood(count, hops)));
        println!("{hops} hop(s): {few} and {many} bytes");
        assert!(many < few * 3 / 2 && many < 4 << 20);
    }
}

/// Each reply sends all of its rank's buffers, however little they hold.
#[test]
fn small_messages_that_wait_for_an_absent_rank_share_their_buffers() {
    const CALLS: u64 = 1000;
    let absence = Barrier::new(2);
    let job = |world: &World| -> Result<()> {
        let received = world.object(0_u64)?;
        let take = received.handler("take", |received, number: u64| {
            assert_eq!(std::mem::replace(received, number + 1), number);
            Ok(())
        })?;
        let pass_on = received.handler("pass on", move |_, number: u64| take.send(2, number))?;
        IS_COUNTED.set(world.rank() == 0);
        world.finish(|| {
            if world.rank() == 1 {
                (0..CALLS).try_for_each(|number| pass_on.call(0, number).wait())?;
            }
            if world.rank() > 0 {
                absence.wait();
            }
            Ok(())
        })?;
        IS_COUNTED.set(false);
        assert_eq!(world.allreduce_one(received.with(|received| *received)?, Sum)?, CALLS);
        Ok(())
    };
    let peak = peak_of(|| drop(on("shm").set("TRANSPORT_BUFFER", 256).test(3, job)));
    assert!(peak < 200_000, "{peak} bytes");
}
