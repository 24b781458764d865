//! Loading the library, and reading its strings.

use std::{
    ffi::{CStr, c_char},
    sync::OnceLock,
};

use libfabric_sys::{Functions, load};
use transport_core::{Error, Result};

/// The first call loads the library, so make it under [`crate::signals::preserving`].
pub(crate) fn functions() -> Result<&'static Functions> {
    static LOADED: OnceLock<Result<Functions>> = OnceLock::new();
    let missing = |error| Error::Unavailable(format!("libfabric cannot be loaded: {error}"));
    // SAFETY: the library is never unloaded, and the caller undoes its signal handlers.
    LOADED.get_or_init(|| unsafe { load() }.map_err(missing)).as_ref().map_err(Error::clone)
}

/// # Safety
///
/// `string` must be a C string or null.
pub(crate) unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: by the contract.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
