//! How an error or a panic becomes a status.

use std::{
    any::Any,
    cell::RefCell,
    ffi::{CString, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
};

use transport::{Error, Result};

/// What a call returns. More errors may be added.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum transport_status {
    /// Success.
    TRANSPORT_OK,
    /// A bad argument or setting, or other misuse.
    TRANSPORT_ERROR_INVALID,
    /// A rank or index that is out of range.
    TRANSPORT_ERROR_RANGE,
    /// A backend, launcher or feature that this build or machine lacks.
    TRANSPORT_ERROR_UNAVAILABLE,
    /// A region or world that can no longer be used.
    TRANSPORT_ERROR_CLOSED,
    /// The ranks made different collective calls.
    TRANSPORT_ERROR_MISMATCH,
    /// A rank cannot provide its part of a region.
    TRANSPORT_ERROR_TOO_LARGE,
    /// Another rank refused its part of the call.
    TRANSPORT_ERROR_REMOTE,
    /// A rank has died or cannot be reached. The world has failed.
    TRANSPORT_ERROR_PEER_FAILED,
    /// A wait outlasted TRANSPORT_TIMEOUT. The world has failed.
    TRANSPORT_ERROR_TIMEOUT,
    /// A library, the system, a peer or the host failed. If the world has, transport_progress fails.
    TRANSPORT_ERROR_FAILED,
    /// A bug in this library.
    TRANSPORT_ERROR_PANIC,
}

use transport_status::*;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's latest failed call failed, or "". Valid until its next failure or its end.
#[unsafe(no_mangle)]
pub extern "C" fn transport_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of an exported function.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Result<()>) -> transport_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => TRANSPORT_OK,
        Ok(Err(error)) => record(status_of(&error), error.to_string()),
        Err(panic) => panicked(&*panic),
    }
}

pub(crate) fn free<T>(handle: Option<Box<T>>) -> transport_status {
    call(|| {
        drop(handle);
        Ok(())
    })
}

pub(crate) fn status_of(error: &Error) -> transport_status {
    match error {
        Error::Invalid(_) | Error::Undeclared { .. } | Error::Setting { .. } => {
            TRANSPORT_ERROR_INVALID
        }
        Error::RankOutOfRange { .. } | Error::OutOfBounds { .. } => TRANSPORT_ERROR_RANGE,
        Error::Unavailable(_) => TRANSPORT_ERROR_UNAVAILABLE,
        Error::Closed(_) => TRANSPORT_ERROR_CLOSED,
        Error::Mismatch(_) => TRANSPORT_ERROR_MISMATCH,
        Error::TooLarge { .. } => TRANSPORT_ERROR_TOO_LARGE,
        Error::Remote { .. } => TRANSPORT_ERROR_REMOTE,
        Error::PeerFailed { .. } => TRANSPORT_ERROR_PEER_FAILED,
        Error::Timeout { .. } => TRANSPORT_ERROR_TIMEOUT,
        _ => TRANSPORT_ERROR_FAILED,
    }
}

#[cold]
fn panicked(panic: &(dyn Any + Send)) -> transport_status {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    record(TRANSPORT_ERROR_PANIC, format!("transport panicked: {text}"))
}

#[cold]
fn record(status: transport_status, text: String) -> transport_status {
    let text = CString::new(text.replace('\0', "\\0")).unwrap_or_default();
    // A call from a thread's destructors finds no place for the text, but still gets its status.
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_with_its_text() {
        assert_eq!(call(|| panic!("lost {}", "a\0b")), TRANSPORT_ERROR_PANIC);
        let text = LAST_ERROR.with_borrow(CString::clone);
        assert_eq!(&*text, c"transport panicked: lost a\\0b");
    }
}
