"""From what the user gives to clean arrays, and from those to bytes and back."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Bytes = NDArray[np.uint8]


def numeric_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """In this machine's byte order."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise TypeError(f"{dtype!r} is not a numeric dtype")
    return dtype.newbyteorder("=")


def code(dtype: np.dtype[Any]) -> str:
    """Such as `f8`."""
    return f"{dtype.kind}{dtype.itemsize}"


def has_native_arithmetic(dtype: np.dtype[Any]) -> bool:
    """Whether Rust has these numbers. It takes booleans for bytes."""
    return dtype.kind in "biu" or code(dtype) in ("f4", "f8")


def cast(values: ArrayLike, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Integers must fit by their values, and all else by NumPy's rule `same_kind`."""
    array = np.asarray(values)
    if array.dtype == dtype or array.size == 0:
        return array.astype(dtype, copy=False)
    is_python = not isinstance(values, np.ndarray | np.generic)
    if is_python and dtype.kind != "b" and array.dtype.kind in "fO":
        # NumPy has no type for integers that are too large, or that need both 64-bit types.
        exact = np.asarray(values, dtype=object)
        if all(isinstance(value, int) for value in exact.flat):
            _check_range(exact, dtype, OverflowError)
            return exact.astype(dtype)
    if array.dtype.kind in "iu" and dtype.kind in "biu":
        _check_range(array, dtype, OverflowError if is_python else TypeError)
    elif not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(
            f"Cannot cast {array.flat[0]!r} from {array.dtype!r} to {dtype!r} "
            "according to the rule 'same_kind'"
        )
    return array.astype(dtype)


def _check_range(array: NDArray[Any], dtype: np.dtype[Any], error: type[Exception]) -> None:
    if dtype.kind in "fc" or np.can_cast(array.dtype, dtype):
        return
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for value in (int(array.min()), int(array.max())):
        if not least <= value <= most:
            raise error(f"integer {value} of {array.dtype} is out of bounds for {dtype}")


def broadcast(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """As an assignment does, which also takes extra dimensions of one in front."""
    extra = max(array.ndim - len(shape), 0)
    try:
        return np.broadcast_to(array.reshape(array.shape[extra:]), shape)
    except ValueError:
        message = f"could not broadcast input array from shape {array.shape} into shape {shape}"
        raise ValueError(message) from None


def as_bytes(array: NDArray[Any]) -> Bytes:
    """In row-major order. It is a view if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def from_bytes(data: Bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
    """An array, or a scalar if the shape has no dimensions."""
    array = np.ndarray(shape, dtype, data)
    return array if shape else array[()]
