//! UCX's return codes as errors.

use std::ffi::CStr;

use transport_core::{Error, Result};
use ucx_sys::*;

/// `Ok` if `call` returned `UCS_OK`.
pub(crate) fn check(ucp: &Ucp, call: &'static str, status: ucs_status_t) -> Result<()> {
    if status == UCS_OK { Ok(()) } else { Err(Error::library(call, describe(ucp, status))) }
}

/// The error for a `call` aimed at `rank`, which is blamed if the status is about the connection.
#[cold]
pub(crate) fn failure(ucp: &Ucp, call: &'static str, rank: usize, status: ucs_status_t) -> Error {
    match status {
        UCS_ERR_CONNECTION_RESET
        | UCS_ERR_NOT_CONNECTED
        | UCS_ERR_UNREACHABLE
        | UCS_ERR_TIMED_OUT
        | UCS_ERR_SHMEM_SEGMENT
        | UCS_ERR_ENDPOINT_TIMEOUT
        | UCS_ERR_LAST_ENDPOINT_FAILURE..=UCS_ERR_FIRST_LINK_FAILURE => lost(ucp, rank, status),
        _ => Error::library(call, format_args!("{} (to rank {rank})", describe(ucp, status))),
    }
}

/// The error for a peer that UCX cannot reach.
pub(crate) fn lost(ucp: &Ucp, rank: usize, status: ucs_status_t) -> Error {
    let mut reason = format!("has died or cannot be reached: UCX says {:?}", describe(ucp, status));
    if status == UCS_ERR_UNREACHABLE {
        reason += "; if it is alive, check UCX_TLS and UCX_NET_DEVICES";
    }
    Error::PeerFailed { rank, reason }
}

fn describe(ucp: &Ucp, status: ucs_status_t) -> String {
    // SAFETY: UCX returns a static string for any status.
    unsafe { CStr::from_ptr(ucp.ucs_status_string(status)) }.to_string_lossy().into_owned()
}
