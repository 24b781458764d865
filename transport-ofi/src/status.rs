//! Return codes. Those below 256 are the system's `errno` values.

use std::ffi::c_int;

use transport_core::{Error, Result};

use crate::load::{functions, text};

pub(crate) const TRY_AGAIN: isize = -libc::EAGAIN as isize;

/// What providers report when the other end has gone. `tcp` cancels what was in flight, and `shm`
/// gives `EIO` for memory of a process that no longer exists.
const PEER_IS_GONE: &[c_int] = &[
    libc::ECANCELED,
    libc::ECONNABORTED,
    libc::ECONNREFUSED,
    libc::ECONNRESET,
    libc::EHOSTDOWN,
    libc::EHOSTUNREACH,
    libc::EIO,
    libc::ENETUNREACH,
    libc::ENOTCONN,
    libc::EPIPE,
    libc::ESHUTDOWN,
    libc::ESRCH,
    libc::ETIMEDOUT,
];

pub(crate) fn check(call: &'static str, code: c_int) -> Result<()> {
    if code < 0 { Err(failure(call, code, None)) } else { Ok(()) }
}

/// The error for `code`, of either sign, from an operation aimed at `peer`.
#[cold]
pub(crate) fn failure(call: &'static str, code: c_int, peer: Option<usize>) -> Error {
    let code = code.saturating_abs();
    let reason = match functions() {
        // SAFETY: `fi_strerror` gives a C string for any number.
        Ok(functions) => unsafe { text(functions.fi_strerror(code)) },
        Err(error) => return error,
    };
    match peer.filter(|_| PEER_IS_GONE.contains(&code)) {
        Some(rank) => Error::PeerFailed {
            rank,
            reason: format!("can no longer be reached: {call}: {reason}"),
        },
        None => Error::library(call, reason),
    }
}
