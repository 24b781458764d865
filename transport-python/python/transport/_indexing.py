"""From NumPy's index expressions to rectangles and lists of coordinates."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Rectangle:
    """Adjacent elements, from one corner up to another."""

    start: list[int]
    end: list[int]
    # What reverses the dimensions that are walked backwards.
    order: tuple[slice, ...]
    shape: Shape

    @property
    def lengths(self) -> Shape:
        """Its length in each dimension of the array."""
        return tuple(end - start for start, end in zip(self.start, self.end, strict=True))


@dataclass(frozen=True)
class Listed:
    """Any elements: the coordinates of the first, then those of the second, and so on."""

    coordinates: NDArray[np.uintp]
    shape: Shape


def select(key: Any, shape: Shape) -> Rectangle | Listed:
    """The elements that `key` picks from an array of `shape`."""
    parts = _parts(key, shape)
    if any(isinstance(part, np.ndarray) for part, _ in parts):
        return _list(parts, shape)
    ranges = [_range(part, shape[axis]) for part, axis in parts if axis is not None]
    if any(len(walk) > 1 and abs(walk.step) > 1 for walk in ranges):
        return _list(parts, shape)
    start = [min(walk[0], walk[-1]) if walk else 0 for walk in ranges]
    end = [first + len(walk) for first, walk in zip(start, ranges, strict=True)]
    order = tuple(slice(None, None, -1 if walk.step < 0 else 1) for walk in ranges)
    kept = [(part, axis) for part, axis in parts if part is None or isinstance(part, slice)]
    result = tuple(1 if axis is None else len(ranges[axis]) for _, axis in kept)
    return Rectangle(start, end, order, result)


def select_listed(key: Any, shape: Shape) -> Listed:
    """`select`, always as a list."""
    return _list(_parts(key, shape), shape)


# One entry of a key, and the dimension that it takes, if any. Integers are in bounds, and not
# negative. An ellipsis stays, after the slices that it stands for, since it still parts arrays.
_Part = tuple[Any, int | None]


def _parts(key: Any, shape: Shape) -> list[_Part]:
    entries = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    taken = sum(map(_dimensions, entries))
    ellipses = sum(entry is ... for entry in entries)
    if taken > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, "
            f"but {taken} were indexed"
        )
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    parts: list[_Part] = []
    taking: list[Any]
    axis = 0
    for entry in entries if ellipses else [*entries, ...]:
        count = len(shape) - taken if entry is ... else _dimensions(entry)
        if entry is ...:
            taking = [slice(None)] * count
        elif count and isinstance(entry, np.ndarray) and entry.dtype == bool:
            taking = _nonzero(entry, shape, axis)
        elif count and not isinstance(entry, slice):
            taking = [_in_bounds(entry, shape[axis], axis)]
        else:
            taking = [entry] * count
        parts += zip(taking, range(axis, axis + count), strict=True)
        if entry is ... or not count:
            parts.append((entry, None))
        axis += count
    return parts


def _entry(entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, slice):
        return entry
    if hasattr(entry, "__index__") and not isinstance(entry, np.ndarray | bool | np.bool_):
        return operator.index(entry)
    array = np.asarray(entry)
    if array.dtype.kind in "biu":
        return array
    if array.size == 0:
        return array.astype(np.intp)
    raise IndexError(
        "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices, "
        f"not {array.flat[0]!r} of {array.dtype}"
    )


def _dimensions(entry: Any) -> int:
    if isinstance(entry, np.ndarray) and entry.dtype == bool:
        return entry.ndim
    return 0 if entry is None or entry is ... else 1


def _nonzero(mask: NDArray[np.bool_], shape: Shape, first: int) -> list[Any]:
    for axis, length in enumerate(mask.shape, first):
        if length != shape[axis]:
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is "
                f"{shape[axis]} but size of corresponding boolean axis is {length}"
            )
    return list(mask.nonzero())


def _in_bounds(index: int | NDArray[Any], length: int, axis: int) -> int | NDArray[np.intp]:
    if isinstance(index, int):
        extremes = [index]
    else:
        is_word = index.dtype in (np.intp, np.uintp)
        words = np.require(index, index.dtype if is_word else np.intp, ["C", "A"]).view(np.intp)
        # The usual case takes one pass and no copy.
        if _native.are_below(words.reshape(-1).view(np.uintp), length):
            return words
        extremes = [int(index.min()), int(index.max())]
    for value in extremes:
        if not -length <= value < length:
            raise IndexError(f"index {value} is out of bounds for axis {axis} with size {length}")
    return index % length if isinstance(index, int) else np.asarray(words % length)


def _range(part: int | slice, length: int) -> range:
    return range(length)[part] if isinstance(part, slice) else range(part, part + 1)


def _list(parts: list[_Part], shape: Shape) -> Listed:
    taking = [part for part, axis in parts if axis is not None]
    if len(parts) == len(shape) + 1 and not any(isinstance(part, slice) for part in taking):
        try:
            columns = list(np.broadcast_arrays(*taking)) if len(taking) > 1 else taking
        except ValueError:
            shapes = " ".join(str(np.shape(part)) for part in taking)
            message = f"indexing arrays could not be broadcast together with shapes {shapes}"
            raise IndexError(f"shape mismatch: {message}") from None
    else:
        columns = _columns(parts, shape)
    joined = np.stack(columns, axis=-1) if len(columns) > 1 else columns[0]
    coordinates = np.require(joined, np.intp, ["C", "A"]).reshape(-1).view(np.uintp)
    return Listed(coordinates, np.shape(columns[0]))


def _columns(parts: list[_Part], shape: Shape) -> list[Any]:
    """Lets NumPy apply the key to a grid that has only the indices which the key mentions."""
    mentioned: list[NDArray[np.intp]] = []
    key: list[Any] = []
    for part, axis in parts:
        if axis is None:
            key.append(part)
        elif isinstance(part, slice):
            walk = _range(part, shape[axis])
            step = walk.step if len(walk) > 1 else 1
            mentioned.append(walk.start + np.arange(len(walk), dtype=np.intp) * step)
            key.append(slice(None))
        else:
            mentioned.append(np.ravel(part))
            key.append(np.arange(np.size(part)).reshape(np.shape(part)))
    grid = np.meshgrid(*mentioned, indexing="ij", copy=False)
    return [column[tuple(key)] for column in grid]
