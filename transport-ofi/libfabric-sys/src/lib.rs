//! Bindings to the system's libfabric, 1.15 or later.
//!
//! The bindings are checked in, so building needs neither libclang nor a C compiler. The script
//! `regenerate` rewrites them.
//!
//! The library is [loaded](load) at run time, not linked. Loading it can take a fifth of a second
//! and install signal handlers, which a program that chooses another network should not pay for.
//! And a library in a private prefix is found with no rpath, which Cargo cannot pass from this
//! crate to the program. Only six functions are exported anyway: the rest are calls through the
//! tables of an open object.

#[allow(missing_docs, non_camel_case_types, non_upper_case_globals, unreachable_pub)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod bindings;
mod inline;

use std::path::Path;

pub use bindings::*;
pub use inline::*;
use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

/// No address in particular.
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
/// What an address vector gives for an address that it refuses.
pub const FI_ADDR_NOTAVAIL: fi_addr_t = u64::MAX;
/// The key of a registration that has none yet.
pub const FI_KEY_NOTAVAIL: u64 = u64::MAX;

/// The library's number for a version.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// Loads libfabric: the copy that the process has already, else the one that pkg-config named at
/// build time, else the one on the loader's path.
///
/// # Safety
///
/// This runs the initialisers of libfabric and of the libraries that it links. Keep the result
/// for as long as any object of the library exists.
pub unsafe fn load() -> Result<Functions, libloading::Error> {
    const NAME: &str =
        if cfg!(target_os = "macos") { "libfabric.1.dylib" } else { "libfabric.so.1" };
    let private = option_env!("LIBFABRIC_DIRECTORY").map(|path| Path::new(path).join(NAME));
    let path = private.filter(|path| path.exists()).unwrap_or_else(|| NAME.into());
    // SAFETY: the caller accepts the initialisers, and libfabric's ABI is stable under this name.
    unsafe {
        let library = Library::open(Some(NAME), RTLD_LAZY | libc::RTLD_NOLOAD)
            .or_else(|_| Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL))?;
        Functions::from_library(library)
    }
}
