"""On one process, an array does what NumPy's does."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import transport

DTYPES = ["?", "u1", "i2", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16", "g", "G"]
UFUNCS = [np.add, np.subtract, np.multiply, np.minimum, np.maximum, np.bitwise_xor, np.logical_or]
examples = settings(
    max_examples=300,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(scope="module")
def world():
    with transport.init(backend="shm") as world:
        yield world


def numbers(dtype, shape):
    return hnp.arrays(np.int64, shape, elements=st.integers(0, 3)).map(lambda it: it.astype(dtype))


@st.composite
def keys(draw, shape):
    """Any mixture of entries, and now and then one that NumPy refuses."""
    entries, axis = [], 0
    for _ in range(draw(st.integers(0, len(shape) + 1))):
        length = shape[min(axis, len(shape) - 1)]
        index = st.integers(-length, max(length - 1, 0))
        entry = draw(
            st.one_of(
                st.slices(length),
                st.integers(-length - 1, length),
                hnp.arrays("i8", st.sampled_from([(), (1,), (3,), (2, 1)]), elements=index),
                st.lists(index, min_size=3, max_size=3),
                hnp.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))]),
                st.sampled_from([None, ..., True]),
            )
        )
        is_mask = isinstance(entry, np.ndarray) and entry.dtype == bool
        axis += entry.ndim if is_mask else not any(entry is it for it in (None, ..., True))
        entries.append(entry)
    return entries[0] if len(entries) == 1 and draw(st.booleans()) else tuple(entries)


def pair(world, data):
    shape = data.draw(hnp.array_shapes(max_dims=3, min_side=1, max_side=5))
    dtype = data.draw(st.sampled_from(DTYPES))
    options = data.draw(st.sampled_from([{}, {"halo": 1}, {"distribution": 2}]))
    ours, theirs = world.array(shape, dtype, **options), data.draw(numbers(dtype, shape))
    ours.local = theirs
    return ours, theirs, data.draw(keys(shape))


def selected(theirs, key):
    try:
        return theirs[key]
    except IndexError:
        return None


def same(ours, theirs):
    assert (np.shape(ours), ours.dtype) == (np.shape(theirs), theirs.dtype)
    np.testing.assert_array_equal(ours, theirs)


@examples
@given(st.data())
def test_reads(world, data):
    ours, theirs, key = pair(world, data)
    expected = selected(theirs, key)
    for read in (ours.__getitem__, ours.gather):
        if expected is not None:
            same(read(key), expected)
        else:
            with pytest.raises(IndexError):
                read(key)


@examples
@given(st.data())
def test_writes(world, data):
    ours, theirs, key = pair(world, data)
    write, old = data.draw(st.sampled_from([ours.__setitem__, ours.scatter])), selected(theirs, key)
    if old is None:
        with pytest.raises(IndexError):
            write(key, theirs.flat[0])
    else:
        shape = np.shape(old)[data.draw(st.integers(0, np.ndim(old))) :]
        theirs[key] = values = data.draw(numbers(theirs.dtype, shape))
        write(key, values)
    same(ours[...], theirs)


@examples
@given(st.data(), st.sampled_from(UFUNCS))
def test_updates(world, data, ufunc):
    ours, theirs, key = pair(world, data)
    old = selected(theirs, key)
    values = data.draw(numbers(theirs.dtype, () if old is None else np.shape(old)))
    try:
        ufunc(values, values)
        # NumPy's `at` does not take every key that its subscripts do.
        places = np.arange(theirs.size).reshape(theirs.shape)[key]
        ufunc.at(theirs.reshape(-1), np.ravel(places), values.ravel())
    except (IndexError, TypeError) as error:
        with pytest.raises(IndexError if isinstance(error, IndexError) else TypeError):
            ufunc.at(ours, key, values)
    else:
        ufunc.at(ours, key, values)
    same(ours.local, theirs)


@pytest.mark.parametrize("dtype", DTYPES)
def test_files_are_numpys(world, dtype, tmp_path):
    theirs, path = (np.arange(12) % 5).reshape(3, 4).astype(dtype), tmp_path / "a b.npy"
    theirs += 1j if theirs.dtype.kind == "c" else False
    np.save(path, np.asfortranarray(theirs.astype(theirs.dtype.newbyteorder())))
    ours = world.load(path)
    same(ours[...], theirs)
    ours.save(path)
    same(np.load(path), theirs)
