//! The start and end of a job.

use std::collections::BTreeMap;

use pyo3::{
    prelude::*,
    types::{PyByteArray, PyBytes},
};
use transport::{Builder, Error, extend};
use transport_bootstrap::{Launcher, report};

use crate::{binding::Interpreter, errors::detached, team::Team};

/// Whether this build can join the job without mpi4py's help.
#[pyfunction]
pub(crate) fn is_launcher_supported() -> bool {
    cfg!(feature = "mpi") || Launcher::detect().is_supported()
}

#[pyclass(frozen, module = "transport._native")]
pub(crate) struct World(transport::World);

#[pymethods]
impl World {
    /// `comm` is mpi4py's. Its `Allgather` starts the world, unless it is to be `adopted`.
    #[new]
    fn new(
        py: Python<'_>,
        settings: BTreeMap<String, String>,
        comm: Option<Bound<'_, PyAny>>,
        adopted: bool,
    ) -> PyResult<Self> {
        let builder = settings.iter().fold(Builder::new(), |it, (name, value)| it.set(name, value));
        let builder = match comm {
            None => builder,
            Some(comm) if adopted => adopt(builder, &comm)?,
            Some(comm) => host(builder, comm)?,
        };
        let world = detached(py, || builder.init())?;
        extend::set_binding(&world, &Interpreter);
        Ok(Self(world))
    }

    fn team(&self) -> Team {
        Team((*self.0).clone())
    }

    fn finalize(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.clone().finalize())
    }

    /// Ends this rank's world without the others.
    fn close(&self, py: Python<'_>, reason: String) {
        py.detach(|| self.0.fail(Error::Closed(reason)));
    }

    /// Whether `text` is news, as opposed to another rank's words or the `effect` of its end.
    fn should_print(&self, py: Python<'_>, text: String, is_effect: bool) -> bool {
        let rank = self.0.rank();
        let error =
            if is_effect { Error::PeerFailed { rank, reason: text } } else { Error::Invalid(text) };
        py.detach(|| report::should_print(&error, rank))
    }

    fn abort(&self, py: Python<'_>, status: i32) {
        py.detach(|| self.0.abort(status))
    }
}

fn host(builder: Builder, comm: Bound<'_, PyAny>) -> PyResult<Builder> {
    let (rank, size) = (comm.getattr("rank")?.extract()?, comm.getattr("size")?.extract()?);
    let comm = comm.unbind();
    Ok(builder.hosted(rank, size, move |mine: &[u8], all: &mut [u8]| {
        let gathered = Python::attach(|py| {
            let output = PyByteArray::new(py, all);
            comm.call_method1(py, "Allgather", (PyBytes::new(py, mine), &output))?;
            PyResult::Ok(output.to_vec())
        });
        let gathered =
            gathered.map_err(|error| Error::library("the communicator's Allgather", error))?;
        all.iter_mut().zip(gathered).for_each(|(byte, theirs)| *byte = theirs);
        Ok(())
    }))
}

#[cfg(feature = "mpi")]
fn adopt(builder: Builder, comm: &Bound<'_, PyAny>) -> PyResult<Builder> {
    let handle = comm.call_method0("py2f")?.extract()?;
    // SAFETY: the communicator is live, and mpi4py finalizes MPI after Python's exit handlers, of
    // which one ends this world. It asks for `MPI_THREAD_MULTIPLE`.
    Ok(unsafe { builder.adopt_mpi(handle) })
}

#[cfg(not(feature = "mpi"))]
fn adopt(_: Builder, _: &Bound<'_, PyAny>) -> PyResult<Builder> {
    Err(crate::errors::exception(Error::Unavailable("adopting MPI needs the feature `mpi`".into())))
}
