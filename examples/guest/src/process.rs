//! What belongs to the whole process, and so to the host.

use std::{mem, panic, ptr, thread, time::Duration};

/// The addresses of the host's handlers.
#[derive(Debug, PartialEq)]
pub struct Handlers {
    signals: Vec<(i32, usize)>,
    panic_hook: usize,
}

impl Handlers {
    pub fn install() -> Self {
        let standard = panic::take_hook();
        panic::set_hook(Box::new(move |panic| standard(panic)));
        Self::current()
    }

    pub fn assert_untouched(&self) {
        assert_eq!(*self, Self::current());
        assert!(!tracing::dispatcher::has_been_set(), "a tracing subscriber was installed");
    }

    fn current() -> Self {
        let hook = panic::take_hook();
        let panic_hook = ptr::from_ref(&*hook).addr();
        panic::set_hook(hook);
        // SAFETY: this only reads each action, into plain data.
        let handler = |signal| unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            let known = libc::sigaction(signal, ptr::null(), &mut action) == 0;
            (known && action.sa_sigaction != libc::SIG_DFL).then_some((signal, action.sa_sigaction))
        };
        Self { signals: (1..=64).filter_map(handler).collect(), panic_hook }
    }
}

/// The share of a core that the process uses while this thread sleeps for `nap`.
pub fn cpu_share(nap: Duration) -> f64 {
    let used = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is writable.
        assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let before = used();
    thread::sleep(nap);
    (used() - before).div_duration_f64(nap)
}
