//! Memory as NumPy's arrays of bytes, in both directions and without a copy.

use std::{any::Any, borrow::Cow};

use numpy::{PyArray1, PyReadonlyArray1, ndarray::ArrayView1};
use pyo3::prelude::*;
use transport::{Element, bytemuck};

pub(crate) type Input<'py> = PyReadonlyArray1<'py, u8>;
pub(crate) type Output<'py> = Bound<'py, PyArray1<u8>>;

/// The base of an array, which keeps its memory alive.
#[pyclass(frozen, module = "transport._native")]
struct Owner {
    _memory: Box<dyn Any + Send + Sync>,
}

/// A vector of any elements.
pub(crate) struct Elements {
    start: usize,
    bytes: usize,
    vector: Box<dyn Any + Send + Sync>,
}

impl<T: Element> From<Vec<T>> for Elements {
    fn from(mut vector: Vec<T>) -> Self {
        let (start, bytes) = (vector.as_mut_ptr().expose_provenance(), size_of_val(&vector[..]));
        Self { start, bytes, vector: Box::new(vector) }
    }
}

impl Elements {
    pub(crate) fn into_numpy(self, py: Python<'_>) -> PyResult<Output<'_>> {
        let owner = Bound::new(py, Owner { _memory: self.vector })?;
        // SAFETY: the owner has the vector, and nothing else touches that.
        Ok(unsafe { view(owner.into_any(), self.start, self.bytes) })
    }
}

/// # Safety
/// The `bytes` at the exposed address `start` must be writable for as long as `base` lives.
pub(crate) unsafe fn view(base: Bound<'_, PyAny>, start: usize, bytes: usize) -> Output<'_> {
    // SAFETY: the caller's promise.
    unsafe {
        let start = std::ptr::with_exposed_provenance::<u8>(start);
        PyArray1::borrow_from_array(&ArrayView1::from_shape_ptr(bytes, start), base)
    }
}

/// `bytes` as elements, which takes a copy if they are not aligned.
pub(crate) fn elements<T: Element>(bytes: &[u8]) -> Cow<'_, [T]> {
    bytemuck::try_cast_slice(bytes)
        .map_or_else(|_| bytemuck::pod_collect_to_vec(bytes).into(), Cow::Borrowed)
}
