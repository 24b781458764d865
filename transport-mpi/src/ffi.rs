//! MPI's C interface: the `mpi` crate's bindings, and the constants of `shim.c`.

use std::{
    ffi::{c_char, c_int},
    ops::Deref,
};

pub(crate) use mpi::ffi::*;

// SAFETY: shim.c defines each of these as a constant of this type.
unsafe extern "C" {
    pub(crate) safe static TRANSPORT_MPI_REPLACE: MPI_Op;
    pub(crate) safe static TRANSPORT_MPI_NO_OP: MPI_Op;
    pub(crate) safe static TRANSPORT_MPI_MODE_NOCHECK: c_int;
    pub(crate) safe static TRANSPORT_MPI_TAG_UB: c_int;
    pub(crate) safe static TRANSPORT_MPI_WIN_BASE: c_int;
    pub(crate) safe static TRANSPORT_MPI_WIN_MODEL: c_int;
    pub(crate) safe static TRANSPORT_MPI_WIN_UNIFIED: c_int;
}

/// Reads one of the `mpi` crate's constants, which Rust sees as foreign statics.
macro_rules! constant {
    ($name:ident) => {{
        #[allow(unused_unsafe)]
        // SAFETY: it is a C constant.
        unsafe {
            $crate::ffi::$name
        }
    }};
}
pub(crate) use constant;

/// A communicator that any thread may hold. Open MPI's handles are pointers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Comm(pub(crate) MPI_Comm);

// SAFETY: a handle is only a name; calls that use it hold the library's lock.
unsafe impl Send for Comm {}
// SAFETY: as for `Send`.
unsafe impl Sync for Comm {}

impl Deref for Comm {
    type Target = MPI_Comm;

    fn deref(&self) -> &MPI_Comm {
        &self.0
    }
}

/// The text that MPI wrote into `room`, up to its NUL.
pub(crate) fn text(room: &[c_char]) -> String {
    let bytes: Vec<u8> = room.iter().map(|&c| c as u8).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
