//! Python functions as handlers of remote calls.

use std::cell::Cell;

use pyo3::{exceptions::PyException, prelude::*, pybacked::PyBackedBytes};
use transport::{
    Error, Result, Team,
    pgas::{self, Pgas, PlainVec},
};

use crate::errors::{detached, interrupt};

thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

/// Whether this thread is in a handler, and so perhaps in a call that holds a lock.
pub(crate) fn is_running() -> bool {
    DEPTH.get() > 0
}

#[pyclass(frozen, module = "transport._native")]
pub(crate) struct Handler(pgas::Handler<[u8], PlainVec<u8>>);

impl Handler {
    /// `run` takes a message's bytes, and returns those of its reply. Collective.
    pub(crate) fn register(team: &Team, name: &str, run: Py<PyAny>) -> Result<Self> {
        let own = team.clone();
        let handle = move |run: &mut Py<PyAny>, message: &[u8]| {
            DEPTH.set(DEPTH.get() + 1);
            let handled = Python::try_attach(|py| {
                let reply = run
                    .call1(py, (message,))
                    .and_then(|reply| Ok(reply.extract::<PyBackedBytes>(py)?));
                reply.map(|reply| PlainVec(reply.to_vec())).map_err(|error| {
                    if error.is_instance_of::<PyException>(py) {
                        return (Error::other(error.value(py).to_string()), false);
                    }
                    (interrupt(error), true)
                })
            });
            DEPTH.set(DEPTH.get() - 1);
            let handled = handled.ok_or_else(|| Error::Closed("Python is shutting down".into()))?;
            handled.map_err(|(error, is_interrupt)| {
                if is_interrupt {
                    own.fail(error.clone());
                }
                error
            })
        };
        team.object(run)?.slice_handler(name, handle).map(Self)
    }
}

#[pymethods]
impl Handler {
    fn send(&self, py: Python<'_>, rank: usize, message: &[u8]) -> PyResult<()> {
        detached(py, || self.0.send(rank, message))
    }

    fn call(&self, py: Python<'_>, rank: usize, message: &[u8]) -> PyResult<Vec<u8>> {
        detached(py, || self.0.call(rank, message).wait()).map(|reply| reply.0)
    }
}
