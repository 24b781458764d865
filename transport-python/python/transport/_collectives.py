"""Collectives on NumPy's values."""

import operator
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._casting import as_bytes, code, from_bytes, has_native_arithmetic
from ._errors import MismatchError
from ._member import Member, awaitable

_OPERATORS: dict[Any, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "all": np.logical_and,
    "any": np.logical_or,
}
_OPERATORS |= {builtin: _OPERATORS[builtin.__name__] for builtin in (sum, min, max, all, any)}
_LOGICAL: dict[np.ufunc, np.ufunc] = {
    np.logical_and: np.minimum,
    np.logical_or: np.maximum,
    np.logical_xor: np.bitwise_xor,
}
_NATIVE = (
    np.add,
    np.multiply,
    np.minimum,
    np.maximum,
    np.bitwise_and,
    np.bitwise_or,
    np.bitwise_xor,
)


class Collectives:
    """Every member must make these calls in the same order. If any has bad arguments, all raise."""

    _member: Member

    @property
    def rank(self) -> int:
        """This rank's number in the team."""
        return self._member.native.rank

    @property
    def size(self) -> int:
        """How many ranks the team has."""
        return self._member.native.size

    def barrier(self) -> None:
        """Waits for every member."""
        self._member.take_turn().barrier()

    def broadcast(self, value: Any = None, root: int = 0) -> Any:
        """Gives every member the `value` of `root`.

        An array or a list of numbers comes as a new array. Anything else is pickled.
        """

        def prepare() -> tuple[bytes, NDArray[Any] | None]:
            if not 0 <= operator.index(root) < self.size:
                raise IndexError(f"root {root} is out of range: the team has {self.size} ranks")
            array = _plain_copy(value) if self.rank == root else None
            described = (value, None) if array is None else (array.shape, array.dtype)
            return pickle.dumps(described) if self.rank == root else b"", array

        head, array = self._member.checked("broadcast", f"from {root}", prepare)
        native, length = self._member.native, np.array([len(head)])
        native.broadcast(root, as_bytes(length))
        described = np.frombuffer(bytearray(head.ljust(length[0])), np.uint8)
        native.broadcast(root, described)
        first, dtype = pickle.loads(described.tobytes())
        if dtype is None:
            return first
        array = np.empty(first, dtype) if array is None else array
        native.broadcast(root, as_bytes(array))
        return array

    def allgather(self, value: ArrayLike) -> NDArray[Any]:
        """Stacks the members' values, which have one shape, in the order of their ranks."""
        array = self._alike("allgather", "", lambda: np.asarray(value))
        gathered = self._member.native.allgather(as_bytes(array))
        return np.ndarray((self.size, *array.shape), array.dtype, gathered)

    def allgatherv(self, value: Any) -> list[Any]:
        """Lists the members' values, which may be anything that pickles."""
        data = self._member.checked("allgatherv", "", lambda: pickle.dumps(value))
        return [pickle.loads(theirs) for theirs in self._member.native.allgatherv(data)]

    def alltoall(self, values: ArrayLike) -> NDArray[Any]:
        """Cuts the first axis into a block for each member, and joins the blocks for this one."""
        array = self._alike("alltoall", "", lambda: np.asarray(values))
        if array.ndim == 0 or len(array) % self.size:
            raise ValueError(f"cannot cut the shape {array.shape} into {self.size} equal blocks")
        return np.ndarray(array.shape, array.dtype, self._member.native.alltoall(as_bytes(array)))

    def alltoallv(self, values: Sequence[Any]) -> list[Any]:
        """Sends each member one of `values`, which may be anything, and lists what they send."""

        def prepare() -> list[bytes]:
            if len(values) != self.size:
                raise ValueError(f"alltoallv got {len(values)} values for {self.size} ranks")
            return [pickle.dumps(value) for value in values]

        blocks = self._member.checked("alltoallv", "", prepare)
        return [pickle.loads(block) for block in self._member.native.alltoallv(blocks)]

    def allreduce(self, value: ArrayLike, op: str | Callable[..., Any] = "sum") -> Any:
        """Combines the members' scalars or arrays, element by element.

        `op` is sum, prod, min, max, and, or, xor, all, any, or an associative ufunc. The result
        has the values' dtype, except that a sum of booleans counts them.
        """
        named = _OPERATORS.get(op) if isinstance(op, str) or callable(op) else None
        ufunc = op if isinstance(op, np.ufunc) else named

        def prepare() -> NDArray[Any]:
            if ufunc is None or (ufunc.nin, ufunc.nout) != (2, 1):
                names = ", ".join(name for name in _OPERATORS if isinstance(name, str))
                raise ValueError(f"{op!r} is no operator: give a binary ufunc, or one of {names}")
            array = np.asarray(value)
            if array.dtype.kind not in "biufc":
                raise TypeError(f"cannot reduce {value!r}, whose dtype is {array.dtype}")
            if ufunc in _LOGICAL:
                return array.astype(bool)
            return array.astype(np.intp) if array.dtype == bool and ufunc is np.add else array

        array = self._alike("allreduce", f"by {ufunc and ufunc.__name__}", prepare)
        assert ufunc is not None
        return self._reduce(np.array(array, order="C"), _LOGICAL.get(ufunc, ufunc))

    def _reduce(self, array: NDArray[Any], ufunc: np.ufunc) -> Any:
        dtype, data, native = array.dtype, as_bytes(array), self._member.native
        # All members have the same dtype by now, so all raise if the operator does not suit it.
        ufunc(np.empty(0, dtype), np.empty(0, dtype), out=np.empty(0, dtype))

        def combine(first: bytes, second: bytes) -> bytes:
            both = ufunc(np.frombuffer(first, dtype), np.frombuffer(second, dtype))
            return np.asarray(both, dtype).tobytes()

        if ufunc in _NATIVE and has_native_arithmetic(dtype):
            native.allreduce(data, "u1" if dtype.kind == "b" else code(dtype), ufunc.__name__)
        else:
            native.allreduce_with(data, dtype.itemsize, combine)
        return from_bytes(data, dtype, array.shape)

    def _alike(self, call: str, detail: str, prepare: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """What `prepare` gives, in a dtype that holds every member's. The shapes must be equal."""
        array, failure = np.empty(0), None
        try:
            array = prepare()
            if array.dtype.hasobject:
                raise TypeError(f"{call} takes no Python objects, but {call}v does")
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
        except Exception as error:  # noqa: BLE001
            failure = error
        try:
            self._member.agree(call, f"{detail} of {array.shape} {array.dtype}".strip(), failure)
            return array
        except MismatchError as mismatch:
            # All members get the same message, which shows the two calls that differ most.
            if str(mismatch).count(f" called {call} " + f"{detail} of ".lstrip()) != 2:
                raise
        self._member.agree(call, detail, failure)
        shapes, dtypes = zip(*self.allgatherv((array.shape, array.dtype)), strict=True)
        for rank, shape in enumerate(shapes):
            if shape != shapes[0]:
                raise ValueError(
                    f"{call} needs one shape, but rank 0 has {shapes[0]} and rank {rank} has {shape}"
                )
        return array.astype(np.result_type(*dict.fromkeys(dtypes)))

    barrier_async = awaitable(barrier)
    broadcast_async = awaitable(broadcast)
    allgather_async = awaitable(allgather)
    allgatherv_async = awaitable(allgatherv)
    alltoall_async = awaitable(alltoall)
    alltoallv_async = awaitable(alltoallv)
    allreduce_async = awaitable(allreduce)


def _plain_copy(value: Any) -> NDArray[Any] | None:
    """A clean array of `value`, if that is an array without objects, or a list of numbers."""
    if type(value) not in (np.ndarray, np.memmap, list):
        return None
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if array.dtype.hasobject or (isinstance(value, list) and array.dtype.kind not in "biufc"):
        return None
    return np.array(array, array.dtype.newbyteorder("="), order="C")
