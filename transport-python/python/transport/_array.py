"""Distributed arrays."""

import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._casting import Bytes, as_bytes, broadcast, cast, code, from_bytes, has_native_arithmetic
from ._errors import RemoteError
from ._indexing import Listed, Rectangle, select, select_listed
from ._member import awaitable

if TYPE_CHECKING:
    from ._team import Team

Path = str | os.PathLike[str]

# The library's own operations.
_ON_NUMBERS: dict[np.ufunc, str] = {np.add: "add", np.minimum: "min", np.maximum: "max"}
_ON_BITS: dict[np.ufunc, str] = {np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor"}
_ON_BOOLEANS = {**_ON_NUMBERS, **_ON_BITS, np.add: "or", np.multiply: "and"}


class Array:
    """An array that is spread over a team, and used by global indices. `Team.array` makes one.

    `a[key]` and `a[key] = values` take any of NumPy's keys. They and the atomics involve only the
    owners, which answer inside any of their waits. A read gives a copy, and a write can be seen
    by all when it returns.

    Methods that are called collective must be called by every member, each with its own keys. If
    any member's arguments are bad, all raise, and nothing changes.
    """

    def __init__(
        self,
        team: "Team",
        native: _native.Array,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        halo: int,
    ) -> None:
        self._team, self._member, self._native = team, team._member, native
        self._shape, self._dtype = shape, dtype
        own = native.local_shape
        halo = halo if all(own) else 0
        self._padded = np.ndarray([length + 2 * halo for length in own], dtype, native.memory())
        self._own = tuple(slice(halo, halo + length) for length in own)
        firsts = [native.indices(axis, 1) for axis in range(len(shape))]
        self._offset = tuple(int(first[0]) for first in firsts) if all(own) else shape

    @property
    def team(self) -> "Team":
        """The team that made it."""
        return self._team

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole array."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return self._dtype

    @property
    def ndim(self) -> int:
        """How many dimensions it has."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """How many elements all ranks have together."""
        return math.prod(self._shape)

    @property
    def local(self) -> NDArray[Any]:
        """A view of this rank's elements. It stays valid after the array and the world have gone."""
        return self._padded[self._own]

    @local.setter
    def local(self, values: ArrayLike) -> None:
        self._padded[self._own] = cast(values, self._dtype)

    @property
    def padded(self) -> NDArray[Any]:
        """`local` with the halo around it."""
        return self._padded[...]

    @property
    def offset(self) -> tuple[int, ...]:
        """The global index of the first element of `local`, or the shape if that is empty."""
        return self._offset

    @property
    def indices(self) -> tuple[NDArray[np.intp], ...]:
        """The global indices of `local`, for each dimension."""
        lengths = enumerate(self._native.local_shape)
        return tuple(self._native.indices(axis, length).view(np.intp) for axis, length in lengths)

    def owner(self, key: Any) -> Any:
        """The rank that has each element of `self[key]`."""
        listed = select_listed(key, self._shape)
        owners = self._native.owners(listed.coordinates)
        return from_bytes(as_bytes(owners), np.dtype(np.intp), listed.shape)

    def __len__(self) -> int:
        return self._shape[0]

    def __repr__(self) -> str:
        return f"<transport.Array of {self._shape} {self._dtype} on {self._team.size} rank(s)>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a distributed array cannot be had without a copy: see `local`")
        return np.asarray(self[...], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "at" or len(inputs) != 3 or inputs[0] is not self or options:
            return NotImplemented
        return self.update(ufunc, inputs[1], inputs[2])

    def __getitem__(self, key: Any) -> Any:
        chosen = select(key, self._shape)
        if isinstance(chosen, Listed):
            return self._result(self._native.get_indexed(chosen.coordinates), chosen)
        block = np.ndarray(chosen.lengths, self._dtype, self._native.get(chosen.start, chosen.end))
        return self._result(as_bytes(block[chosen.order]), chosen)

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        chosen = select(key, self._shape)
        if isinstance(chosen, Listed):
            self._native.put_indexed(self._apart(chosen.coordinates), self._values(values, chosen))
            return
        block = broadcast(cast(values, self._dtype), chosen.shape).reshape(chosen.lengths)
        self._native.put(chosen.start, chosen.end, self._apart(as_bytes(block[chosen.order])))

    def _result(self, data: Bytes, chosen: Listed | Rectangle) -> Any:
        return from_bytes(data, self._dtype, chosen.shape)

    def _apart(self, array: NDArray[Any]) -> NDArray[Any]:
        """An argument must not change while other ranks' writes arrive."""
        return array.copy() if np.may_share_memory(array, self._padded) else array

    def _values(self, values: ArrayLike, listed: Listed) -> Bytes:
        """One for each element, or one for all."""
        array = cast(values, self._dtype)
        spread = broadcast(array, listed.shape)
        return self._apart(as_bytes(array if array.size == 1 else spread))

    def _items(self, key: Any, values: ArrayLike) -> tuple[NDArray[np.uintp], Bytes]:
        listed = select_listed(key, self._shape)
        return self._apart(listed.coordinates), self._values(values, listed)

    def _operation(self, ufunc: np.ufunc) -> str | None:
        """The library's name for `ufunc` on this type, if it has one."""
        if not has_native_arithmetic(self._dtype):
            return None
        kinds = {"b": _ON_BOOLEANS, "f": _ON_NUMBERS}
        return kinds.get(self._dtype.kind, _ON_NUMBERS | _ON_BITS).get(ufunc)

    def update(self, ufunc: np.ufunc, key: Any, values: ArrayLike) -> None:
        """Does `ufunc.at(self, key, values)`, with the ranks' values in any order. Collective."""

        def prepare() -> tuple[NDArray[np.uintp], Bytes]:
            nothing = np.empty(0, self._dtype)
            ufunc(nothing, nothing, out=nothing)
            return self._items(key, values)

        operation = self._operation(ufunc)
        call, name = "update" if operation else "apply", getattr(ufunc, "__name__", "nothing")
        items = self._member.checked(call, f"by {name}", prepare)
        if operation is not None:
            self._native.update(operation, *items)
            return
        places, arrived = self._native.deliver(*items)
        try:
            ufunc.at(self._padded.reshape(-1), places.view(np.intp), arrived.view(self._dtype))
        finally:
            self._member.agree(call, "at its end")

    def add_at(self, key: Any, values: ArrayLike) -> None:
        """Adds the values to `self[key]`, as often as an element is named. Collective."""
        self.update(np.add, key, values)

    def subtract_at(self, key: Any, values: ArrayLike) -> None:
        """As `add_at`, but subtracts."""
        self.update(np.subtract, key, values)

    def multiply_at(self, key: Any, values: ArrayLike) -> None:
        """As `add_at`, but multiplies."""
        self.update(np.multiply, key, values)

    def min_at(self, key: Any, values: ArrayLike) -> None:
        """As `add_at`, but keeps the least."""
        self.update(np.minimum, key, values)

    def max_at(self, key: Any, values: ArrayLike) -> None:
        """As `add_at`, but keeps the greatest."""
        self.update(np.maximum, key, values)

    def and_at(self, key: Any, values: ArrayLike) -> None:
        """As `add_at`, by bitwise and."""
        self.update(np.bitwise_and, key, values)

    def or_at(self, key: Any, values: ArrayLike) -> None:
        """As `add_at`, by bitwise or."""
        self.update(np.bitwise_or, key, values)

    def xor_at(self, key: Any, values: ArrayLike) -> None:
        """As `add_at`, by bitwise exclusive or."""
        self.update(np.bitwise_xor, key, values)

    def scatter(self, key: Any, values: ArrayLike) -> None:
        """Does `self[key] = values`. Of several for one element, any stays. Collective."""
        self._native.scatter(*self._member.checked("scatter", "", lambda: self._items(key, values)))

    def gather(self, key: Any) -> Any:
        """Gives `self[key]`, in far fewer messages if the job is large. Collective."""
        listed = self._member.checked("gather", "", lambda: select_listed(key, self._shape))
        return self._result(self._native.gather(listed.coordinates), listed)

    def _fetch(self, ufunc: np.ufunc, key: Any, values: ArrayLike) -> Any:
        operation = self._operation(ufunc)
        if operation is None:
            raise TypeError(f"there is no atomic {ufunc.__name__} for {self._dtype}")
        return self._atomically(lambda *items: self._native.fetch(operation, *items), key, values)

    def _atomically(
        self, call: Callable[[NDArray[np.uintp], Bytes], Bytes], key: Any, values: ArrayLike
    ) -> Any:
        listed = select_listed(key, self._shape)
        old = call(self._apart(listed.coordinates), self._values(values, listed))
        return self._result(old, listed)

    def fetch_add(self, key: Any, values: ArrayLike) -> Any:
        """Adds the values to `self[key]`, each atomically, and gives what the elements held."""
        return self._fetch(np.add, key, values)

    def fetch_min(self, key: Any, values: ArrayLike) -> Any:
        """As `fetch_add`, but keeps the least."""
        return self._fetch(np.minimum, key, values)

    def fetch_max(self, key: Any, values: ArrayLike) -> Any:
        """As `fetch_add`, but keeps the greatest."""
        return self._fetch(np.maximum, key, values)

    def fetch_and(self, key: Any, values: ArrayLike) -> Any:
        """As `fetch_add`, by bitwise and."""
        return self._fetch(np.bitwise_and, key, values)

    def fetch_or(self, key: Any, values: ArrayLike) -> Any:
        """As `fetch_add`, by bitwise or."""
        return self._fetch(np.bitwise_or, key, values)

    def fetch_xor(self, key: Any, values: ArrayLike) -> Any:
        """As `fetch_add`, by bitwise exclusive or."""
        return self._fetch(np.bitwise_xor, key, values)

    def swap(self, key: Any, values: ArrayLike) -> Any:
        """As `fetch_add`, but writes the values."""
        if self._dtype.itemsize > 8:
            raise TypeError(f"there is no atomic swap for {self._dtype}")
        return self._atomically(lambda *items: self._native.fetch("swap", *items), key, values)

    def compare_swap(self, key: Any, expected: ArrayLike, values: ArrayLike) -> Any:
        """As `swap`, for the elements that have the same bits as `expected`."""
        if self._dtype.itemsize > 8:
            raise TypeError(f"there is no atomic compare_swap for {self._dtype}")
        listed = select_listed(key, self._shape)
        operands = self._values(expected, listed), self._values(values, listed)
        old = self._native.compare_swap(self._apart(listed.coordinates), *operands)
        return self._result(old, listed)

    def sum(self) -> Any:
        """The sum of all elements, with every member's earlier writes. Collective."""
        self._team.barrier()
        return self._team.allreduce(self.local.sum())

    def exchange_halos(self) -> None:
        """Fills the halo from the neighbours. Every member calls it, but waits only for those."""
        self._member.take_turn()
        self._native.exchange_halos()

    def save(self, path: Path) -> None:
        """Writes one `.npy` file, whole or not at all, where all members can see it. Collective."""

        def prepare() -> str:
            if self._team.rank == 0:
                os.stat(os.path.dirname(os.path.abspath(path)))
            return os.fsdecode(path)

        name = self._member.checked("save", "", prepare)
        try:
            self._native.save(name, code(self._dtype))
        except (ValueError, RemoteError) as error:
            raise OSError(str(error)) from None

    def load(self, path: Path) -> None:
        """Fills the array from a `.npy` file of the same shape and dtype. Collective."""

        def prepare() -> str:
            if self._team.rank == 0:
                os.stat(path)
            return os.fsdecode(path)

        name = self._member.checked("load", "", prepare)
        try:
            self._native.load(name, code(self._dtype))
        except RemoteError as error:
            raise ValueError(str(error)) from None

    get_async = awaitable(__getitem__, is_collective=False)
    put_async = awaitable(__setitem__, is_collective=False)
    fetch_add_async = awaitable(fetch_add, is_collective=False)
    swap_async = awaitable(swap, is_collective=False)
    compare_swap_async = awaitable(compare_swap, is_collective=False)
    update_async = awaitable(update)
    add_at_async = awaitable(add_at)
    scatter_async = awaitable(scatter)
    gather_async = awaitable(gather)
    exchange_halos_async = awaitable(exchange_halos)
    save_async = awaitable(save)
    load_async = awaitable(load)
