//! Return codes.

use std::ffi::c_int;

use transport_core::{Error, Result};

use crate::ffi;

/// Calls an MPI function where the watchdog can see it, and checks its return code. The first
/// argument is the proof that this thread holds the lock.
macro_rules! call {
    ($mpi:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        $mpi.calling(&stringify!($function));
        $crate::status::check(stringify!($function), $crate::ffi::$function($($argument),*))
    }};
}

#[inline]
pub(crate) fn check(call: &'static str, code: c_int) -> Result<()> {
    if code == ffi::MPI_SUCCESS as c_int { Ok(()) } else { Err(explain(call, code)) }
}

#[cold]
fn explain(call: &'static str, code: c_int) -> Error {
    let (mut room, mut len) = ([0; ffi::MPI_MAX_ERROR_STRING as usize + 1], 0);
    // The tool interface has codes of its own, and may run before MPI can describe any.
    let described = !call.starts_with("MPI_T_")
        // SAFETY: the room has the size that MPI asks for.
        && unsafe { ffi::MPI_Error_string(code, room.as_mut_ptr(), &mut len) } == 0;
    if described {
        Error::library(call, ffi::text(&room).replace('\n', " "))
    } else {
        Error::library(call, format_args!("error code {code}"))
    }
}
