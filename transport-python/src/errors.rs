//! From the library's errors to exceptions.

use std::cell::Cell;

use pyo3::{
    exceptions::{PyIndexError, PyMemoryError, PyValueError},
    import_exception,
    prelude::*,
};
use transport::Error;

import_exception!(transport._errors, TransportError);
import_exception!(transport._errors, MismatchError);
import_exception!(transport._errors, RemoteError);
import_exception!(transport._errors, PeerFailedError);
import_exception!(transport._errors, WaitTimeoutError);

thread_local!(static INTERRUPT: Cell<Option<PyErr>> = const { Cell::new(None) });

/// Keeps `exception` for this thread's call to raise, and gives the error that is to end that call.
pub(crate) fn interrupt(exception: PyErr) -> Error {
    INTERRUPT.set(Some(exception));
    Error::Closed("the world has ended, because one of its waits was interrupted".into())
}

/// The error for an exception that has been kept, if there is one.
pub(crate) fn check_kept() -> transport::Result<()> {
    INTERRUPT.take().map_or(Ok(()), |exception| Err(interrupt(exception)))
}

/// Runs `call` without the GIL.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> transport::Result<T> + Send,
) -> PyResult<T> {
    let result = py.detach(call);
    INTERRUPT.take().map_or_else(|| result.map_err(exception), Err)
}

pub(crate) fn exception(error: Error) -> PyErr {
    let text = error.to_string();
    match error {
        Error::Invalid(_) | Error::Setting { .. } => PyValueError::new_err(text),
        Error::RankOutOfRange { .. } | Error::OutOfBounds { .. } => PyIndexError::new_err(text),
        Error::TooLarge { .. } => PyMemoryError::new_err(text),
        Error::Mismatch(_) => MismatchError::new_err(text),
        Error::Remote { .. } => RemoteError::new_err(text),
        Error::PeerFailed { .. } => PeerFailedError::new_err(text),
        Error::Timeout { .. } => WaitTimeoutError::new_err(text),
        _ => TransportError::new_err(text),
    }
}
