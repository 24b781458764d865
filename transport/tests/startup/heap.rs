//! How much of the heap each thread holds.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
}

/// What this thread has allocated, less what it has freed.
pub(crate) fn held() -> isize {
    HELD.get()
}

/// Runs a mock's `work`, whose memory is no rank's.
pub(crate) fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let before = held();
    let outcome = work();
    HELD.set(before);
    outcome
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(held() + layout.size() as isize);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        HELD.set(held() - layout.size() as isize);
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(start, layout) }
    }
}
