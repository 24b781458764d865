//! Keeps the host's signal handlers as they were.
//!
//! Loading libfabric loads `libinfinipath` where the `psm` provider is built in, which takes
//! SIGINT, SIGILL, SIGABRT, SIGBUS, SIGSEGV and SIGTERM. The first `shm` endpoint takes four of
//! them again, to remove a file that we remove earlier anyway.

use std::{io, mem, ptr, sync::Mutex};

use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM, c_int};
use transport_core::{Error, Result, backend::lock};

/// Runs `work`, then undoes what it did to the handlers.
pub(crate) fn preserving<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // Otherwise a second thread could take the library's handlers for the host's.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = lock(&ONE_AT_A_TIME);

    let signals = [SIGINT, SIGILL, SIGABRT, SIGBUS, SIGSEGV, SIGTERM];
    let before = signals.iter().map(|&signal| swap(signal, None)).collect::<Result<Vec<_>>>()?;
    let outcome = work();
    for (signal, action) in signals.into_iter().zip(&before) {
        if swap(signal, None)?.sa_sigaction != action.sa_sigaction {
            swap(signal, Some(action))?;
        }
    }
    outcome
}

fn swap(signal: c_int, new: Option<&libc::sigaction>) -> Result<libc::sigaction> {
    // SAFETY: zeros are a valid `sigaction`, and `new` is one that the kernel gave us.
    unsafe {
        let mut old = mem::zeroed();
        match libc::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &mut old) {
            0 => Ok(old),
            _ => Err(Error::library("sigaction", io::Error::last_os_error())),
        }
    }
}
