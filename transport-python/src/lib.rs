//! The native half of the Python package. The other, in `python/`, checks and converts arguments,
//! so this one takes bytes and NumPy's type codes.
//!
//! Every call releases the GIL before it takes a lock of the library, because a handler may hold
//! that lock while it waits for the GIL.

mod array;
mod binding;
mod buffer;
mod cells;
mod errors;
mod handler;
mod team;
mod world;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::{Array, are_below},
        handler::Handler,
        team::Team,
        world::{World, is_launcher_supported},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const HAS_MPI: bool = cfg!(feature = "mpi");

    /// The `transport` command, which `command` would start again.
    #[pyfunction]
    fn main(py: Python<'_>, command: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        transport_bootstrap::launch::set_own_command(command);
        py.detach(|| transport_cli::main(&arguments))
    }
}
