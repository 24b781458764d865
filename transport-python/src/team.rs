//! A team's collectives.

use std::sync::OnceLock;

use numpy::{PyArray1, PyReadwriteArray1};
use pyo3::{exceptions::PyValueError, prelude::*, pybacked::PyBackedBytes};
use transport::{
    Bytewise, Error, Number, ReduceOp, Result, bytemuck, extend,
    pgas::{Distribution, Pgas},
};

use crate::{
    array::Array,
    buffer::{Input, Output},
    cells::{self, Layout},
    errors::{detached, exception},
    handler::Handler,
};

/// The calls whose arguments Python checks. The library keeps their names for good.
const CALLS: &[&str] = &[
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "apply",
    "array",
    "broadcast",
    "gather",
    "handler",
    "load",
    "save",
    "scatter",
    "split",
    "update",
];

#[pyclass(frozen, module = "transport._native")]
pub(crate) struct Team(pub(crate) transport::Team);

#[pymethods]
impl Team {
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn backend(&self) -> &str {
        &self.0.capabilities().backend
    }

    /// Gives the first member that has a `refusal`, and that, if the members' calls are the same.
    fn agree(
        &self,
        py: Python<'_>,
        call: &str,
        detail: &str,
        refusal: Option<String>,
    ) -> PyResult<Option<(usize, String)>> {
        let unknown = || PyValueError::new_err(format!("{call:?} is no collective"));
        let call = CALLS.iter().find(|known| **known == call).ok_or_else(unknown)?;
        let vote = refusal.clone().map_or(Ok(()), |reason| Err(Error::Invalid(reason)));
        detached(py, || match extend::agree(&self.0, call, detail, vote) {
            Err(Error::Remote { rank, reason }) => Ok(Some((rank, reason))),
            Err(Error::Invalid(reason)) if refusal.is_some() => Ok(Some((self.0.rank(), reason))),
            agreed => agreed.map(|()| None),
        })
    }

    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.barrier())
    }

    fn progress(&self, py: Python<'_>) -> PyResult<bool> {
        detached(py, || self.0.progress())
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.finish(|| Ok(())))
    }

    fn broadcast(
        &self,
        py: Python<'_>,
        root: usize,
        mut data: PyReadwriteArray1<'_, u8>,
    ) -> PyResult<()> {
        let data = data.as_slice_mut()?;
        detached(py, || self.0.broadcast(root, data))
    }

    fn allgather<'py>(&self, py: Python<'py>, data: Input<'py>) -> PyResult<Output<'py>> {
        let data = data.as_slice()?;
        Ok(PyArray1::from_vec(py, detached(py, || self.0.allgather(data))?))
    }

    fn alltoall<'py>(&self, py: Python<'py>, data: Input<'py>) -> PyResult<Output<'py>> {
        let data = data.as_slice()?;
        Ok(PyArray1::from_vec(py, detached(py, || self.0.alltoall(data))?))
    }

    fn allgatherv(&self, py: Python<'_>, data: &[u8]) -> PyResult<Vec<Vec<u8>>> {
        detached(py, || self.0.allgatherv(data))
    }

    fn alltoallv(&self, py: Python<'_>, blocks: Vec<PyBackedBytes>) -> PyResult<Vec<Vec<u8>>> {
        detached(py, || self.0.alltoallv::<u8>(&blocks))
    }

    /// In place, on numbers of the type `code`.
    fn allreduce(
        &self,
        py: Python<'_>,
        mut data: PyReadwriteArray1<'_, u8>,
        code: &str,
        op: &str,
    ) -> PyResult<()> {
        fn typed<T: Number>(team: &transport::Team, data: &mut [u8], op: ReduceOp) -> Result<()> {
            let misaligned = |error| Error::Invalid(format!("the data are no numbers: {error}"));
            let data =
                if data.is_empty() { Ok(&mut [][..]) } else { bytemuck::try_cast_slice_mut(data) };
            team.allreduce_in_place::<T>(data.map_err(misaligned)?, op)
        }
        let op = match op {
            "add" => ReduceOp::Sum,
            "multiply" => ReduceOp::Product,
            "minimum" => ReduceOp::Min,
            "maximum" => ReduceOp::Max,
            "bitwise_and" => ReduceOp::And,
            "bitwise_or" => ReduceOp::Or,
            "bitwise_xor" => ReduceOp::Xor,
            _ => return Err(PyValueError::new_err(format!("{op:?} is no built-in operator"))),
        };
        let unknown = || PyValueError::new_err(format!("{code:?} is no built-in type"));
        let (reduce, data) =
            (cells::for_number!(code, typed).ok_or_else(unknown)?, data.as_slice_mut()?);
        detached(py, || reduce(&self.0, data, op))
    }

    /// In place. `combine` takes two runs of records of `size` bytes, and returns one as long.
    fn allreduce_with(
        &self,
        py: Python<'_>,
        mut data: PyReadwriteArray1<'_, u8>,
        size: usize,
        combine: Py<PyAny>,
    ) -> PyResult<()> {
        let (data, failure) = (data.as_slice_mut()?, OnceLock::new());
        let op = Bytewise::new(size, |into: &mut [u8], next: &[u8]| {
            let combined = Python::attach(|py| {
                Ok(combine.call1(py, (&*into, next))?.extract::<PyBackedBytes>(py)?)
            });
            match combined {
                Ok(combined) if combined.len() == into.len() => into.copy_from_slice(&combined),
                failed => {
                    failure.get_or_init(|| failed.err());
                    // The other members must not take what is left for the result.
                    self.0.fail(Error::Protocol("the operator of an allreduce has failed".into()));
                }
            }
        });
        let reduced = detached(py, || self.0.allreduce_in_place(data, op));
        failure.into_inner().flatten().map_or(reduced, Err)
    }

    fn split(&self, py: Python<'_>, colour: u64, key: i64) -> PyResult<Self> {
        detached(py, || self.0.split(colour, key)).map(Self)
    }

    fn subteam(&self, py: Python<'_>, members: Vec<usize>) -> PyResult<Self> {
        detached(py, || self.0.subteam(members)).map(Self)
    }

    fn node(&self, rank: usize) -> PyResult<usize> {
        self.0.node(rank).map_err(exception)
    }

    /// Each of `cycles` is the length of the blocks that are dealt out in turn, if they are.
    fn array(
        &self,
        py: Python<'_>,
        code: &str,
        shape: Vec<usize>,
        cycles: Vec<Option<usize>>,
        grid: Option<Vec<usize>>,
        halo: usize,
    ) -> PyResult<Array> {
        let distribution =
            |cycle: &Option<_>| cycle.map_or(Distribution::Block, Distribution::BlockCyclic);
        let distributions = cycles.iter().map(distribution).collect();
        let layout = Layout { shape, distributions, grid, halo };
        detached(py, || Array::new(cells::build(&self.0, code, layout)?))
    }

    fn handler(&self, py: Python<'_>, name: &str, run: Py<PyAny>) -> PyResult<Handler> {
        detached(py, || Handler::register(&self.0, name, run))
    }
}
