//! A distributed array as Python sees it.

use std::{
    path::PathBuf,
    sync::{PoisonError, RwLock},
};

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::{exceptions::PyValueError, prelude::*};
use transport::{AtomicOp, Error, Result};

use crate::{
    buffer::{Input, Output, view},
    cells::{Block, Cells, Items},
    errors::detached,
    handler,
};

type Indices<'py> = PyReadonlyArray1<'py, usize>;

/// Whether all `indices` are below `len`, in one pass and with no temporary.
#[pyfunction]
pub(crate) fn are_below(py: Python<'_>, indices: Indices<'_>, len: usize) -> PyResult<bool> {
    let (indices, last) = (indices.as_slice()?, len.wrapping_sub(1));
    // One that is too large sets the top bit of either term. This needs no compare, so it vectorises.
    let bits = || indices.iter().fold(0, |bits, &index| bits | index | last.wrapping_sub(index));
    Ok(py.detach(bits) <= isize::MAX as usize)
}

#[pyclass(frozen, module = "transport._native")]
pub(crate) struct Array {
    cells: RwLock<Box<dyn Cells>>,
    block: Block,
}

impl Array {
    pub(crate) fn new(cells: Box<dyn Cells>) -> Result<Self> {
        Ok(Self { block: cells.block()?, cells: RwLock::new(cells) })
    }

    fn shared<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&dyn Cells) -> Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || match handler::is_running() {
            true => call(&**self.cells.try_read().map_err(|_| is_busy())?),
            false => call(&**self.cells.read().unwrap_or_else(PoisonError::into_inner)),
        })
    }

    fn alone<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut dyn Cells) -> Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || match handler::is_running() {
            true => call(&mut **self.cells.try_write().map_err(|_| is_busy())?),
            false => call(&mut **self.cells.write().unwrap_or_else(PoisonError::into_inner)),
        })
    }
}

fn is_busy() -> Error {
    Error::Invalid("the array is in another call, so a handler can use only its local part".into())
}

fn items<'a>(indices: &'a Indices<'_>, values: &'a Input<'_>) -> PyResult<Items<'a>> {
    Ok(Items { indices: indices.as_slice()?, values: values.as_slice()? })
}

fn atomic_op(name: &str) -> PyResult<AtomicOp> {
    let op = AtomicOp::ALL.iter().find(|op| op.name() == name).copied();
    op.ok_or_else(|| PyValueError::new_err(format!("{name:?} is no atomic operation")))
}

#[pymethods]
impl Array {
    /// This rank's cells, with the halo.
    fn memory(this: Bound<'_, Self>) -> Output<'_> {
        let Block { start, bytes, .. } = this.get().block;
        // SAFETY: a handle keeps its block mapped and in place, even after its world has ended.
        unsafe { view(this.into_any(), start, bytes) }
    }

    #[getter]
    fn local_shape(&self) -> Vec<usize> {
        self.block.shape.clone()
    }

    /// The first `most` global indices that this rank has in `dimension`.
    fn indices<'py>(
        &self,
        py: Python<'py>,
        dimension: usize,
        most: usize,
    ) -> PyResult<Bound<'py, PyArray1<usize>>> {
        Ok(PyArray1::from_vec(py, self.shared(py, |cells| cells.indices(dimension, most))?))
    }

    fn owners<'py>(
        &self,
        py: Python<'py>,
        indices: Indices<'py>,
    ) -> PyResult<Bound<'py, PyArray1<usize>>> {
        let indices = indices.as_slice()?.chunks_exact(self.block.shape.len());
        let owners = self.shared(py, |cells| indices.map(|index| cells.owner(index)).collect());
        Ok(PyArray1::from_vec(py, owners?))
    }

    fn get<'py>(
        &self,
        py: Python<'py>,
        start: Vec<usize>,
        end: Vec<usize>,
    ) -> PyResult<Output<'py>> {
        self.shared(py, |cells| cells.get([&start, &end]))?.into_numpy(py)
    }

    fn put(
        &self,
        py: Python<'_>,
        start: Vec<usize>,
        end: Vec<usize>,
        data: Input<'_>,
    ) -> PyResult<()> {
        let data = data.as_slice()?;
        self.shared(py, |cells| cells.put([&start, &end], data))
    }

    fn get_indexed<'py>(&self, py: Python<'py>, indices: Indices<'py>) -> PyResult<Output<'py>> {
        let indices = indices.as_slice()?;
        self.shared(py, |cells| cells.get_indexed(indices))?.into_numpy(py)
    }

    fn put_indexed(&self, py: Python<'_>, indices: Indices<'_>, values: Input<'_>) -> PyResult<()> {
        let items = items(&indices, &values)?;
        self.shared(py, |cells| cells.put_indexed(items))
    }

    fn fetch<'py>(
        &self,
        py: Python<'py>,
        op: &str,
        indices: Indices<'py>,
        values: Input<'py>,
    ) -> PyResult<Output<'py>> {
        let (op, items) = (atomic_op(op)?, items(&indices, &values)?);
        self.shared(py, |cells| cells.fetch(op, items))?.into_numpy(py)
    }

    fn compare_swap<'py>(
        &self,
        py: Python<'py>,
        indices: Indices<'py>,
        expected: Input<'py>,
        values: Input<'py>,
    ) -> PyResult<Output<'py>> {
        let (expected, items) = (expected.as_slice()?, items(&indices, &values)?);
        self.shared(py, |cells| cells.compare_swap(expected, items))?.into_numpy(py)
    }

    fn update(
        &self,
        py: Python<'_>,
        op: &str,
        indices: Indices<'_>,
        values: Input<'_>,
    ) -> PyResult<()> {
        let (op, items) = (atomic_op(op)?, items(&indices, &values)?);
        self.alone(py, |cells| cells.update(op, items))
    }

    fn scatter(&self, py: Python<'_>, indices: Indices<'_>, values: Input<'_>) -> PyResult<()> {
        let items = items(&indices, &values)?;
        self.alone(py, |cells| cells.scatter(items))
    }

    fn gather<'py>(&self, py: Python<'py>, indices: Indices<'py>) -> PyResult<Output<'py>> {
        let indices = indices.as_slice()?;
        self.alone(py, |cells| cells.gather(indices))?.into_numpy(py)
    }

    fn deliver<'py>(
        &self,
        py: Python<'py>,
        indices: Indices<'py>,
        values: Input<'py>,
    ) -> PyResult<(Bound<'py, PyArray1<usize>>, Output<'py>)> {
        let items = items(&indices, &values)?;
        let (places, values) = self.alone(py, |cells| cells.deliver(items))?;
        Ok((PyArray1::from_vec(py, places), values.into_numpy(py)?))
    }

    fn exchange_halos(&self, py: Python<'_>) -> PyResult<()> {
        self.alone(py, |cells| cells.exchange_halos())
    }

    fn save(&self, py: Python<'_>, path: PathBuf, code: &str) -> PyResult<()> {
        self.shared(py, |cells| cells.save(&path, code))
    }

    fn load(&self, py: Python<'_>, path: PathBuf, code: &str) -> PyResult<()> {
        self.alone(py, |cells| cells.load(&path, code))
    }
}
