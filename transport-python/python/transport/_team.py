"""Teams, and what they make."""

import operator
import os
from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._array import Array, Path
from ._casting import code, numeric_dtype
from ._collectives import Collectives
from ._handler import Handler
from ._member import Member

Lengths = SupportsIndex | Sequence[SupportsIndex]
Distribution = Literal["block", "cyclic"] | int


class Team(Collectives):
    """A set of ranks, numbered from 0, that make collective calls together."""

    def __init__(self, native: _native.Team) -> None:
        self._member = Member(native)

    def __repr__(self) -> str:
        return f"<transport.{type(self).__name__}: rank {self.rank} of {self.size}, {self.backend}>"

    @property
    def backend(self) -> str:
        """Such as `shm` or `shm+ofi:verbs`."""
        return self._member.native.backend

    @property
    def node(self) -> int:
        """The number of this rank's node."""
        return self._member.native.node(self.rank)

    def progress(self) -> None:
        """Answers other ranks without waiting, for a rank that computes for long."""
        self._member.native.progress()

    def split(self, colour: int, key: int = 0) -> "Team":
        """Makes a team of those with the same `colour`, ordered by `key` and rank. Collective."""

        def prepare() -> list[int]:
            return [int(np.int64(operator.index(number))) for number in (colour, key)]

        colour, key = self._member.checked("split", "", prepare)
        return Team(self._member.native.split(colour % 2**64, key))

    def split_by_node(self) -> "Team":
        """Makes a team for each node. Collective."""
        return self.split(self.node)

    def subteam(self, members: Iterable[int]) -> "Team":
        """Makes a team of `members`, in that order. Each of them calls this, and no other rank."""
        return Team(self._member.native.subteam(list(members)))

    def array(
        self,
        shape: Lengths,
        dtype: DTypeLike = np.float64,
        *,
        distribution: Distribution | Sequence[Distribution] = "block",
        grid: Lengths | None = None,
        halo: int = 0,
    ) -> Array:
        """Makes a distributed array of zeros. Collective.

        `distribution` deals out all dimensions or each: in balanced blocks, one index at a time, or
        a number at a time. `grid` is the number of parts in each dimension, and `halo` the width of
        the cells around each block.
        """

        def prepare() -> tuple[np.dtype[Any], list[int], list[int | None], list[int] | None, int]:
            each = [distribution] if isinstance(distribution, str | SupportsIndex) else distribution
            cycles, parts = [_cycle(one) for one in each], None if grid is None else _lengths(grid)
            return numeric_dtype(dtype), _lengths(shape), cycles, parts, _lengths([halo])[0]

        element, lengths, cycles, parts, width = self._member.checked("array", "", prepare)
        # The library knows some types only by their size.
        self._member.agree("array", f"of {element}")
        native = self._member.native.array(code(element), lengths, cycles, parts, width)
        return Array(self, native, tuple(lengths), element, width)

    def load(
        self,
        path: Path,
        *,
        distribution: Distribution | Sequence[Distribution] = "block",
        grid: Lengths | None = None,
        halo: int = 0,
    ) -> Array:
        """Reads a `.npy` file into a new array. Collective. The options are those of `array`."""

        def look() -> tuple[tuple[int, ...], np.dtype[Any]] | None:
            if self.rank != 0:
                return None
            try:
                mapped = np.lib.format.open_memmap(path, mode="r")
            except OSError:
                raise
            except Exception as error:
                raise ValueError(f"cannot load {os.fspath(path)!r} as .npy: {error}") from error
            return mapped.shape, mapped.dtype

        shape, dtype = self.broadcast(self._member.checked("load", "", look))
        array = self.array(shape, dtype, distribution=distribution, grid=grid, halo=halo)
        array.load(path)
        return array

    def handler(self, function: Callable[..., Any]) -> Handler:
        """Lets any member run this rank's `function`. Collective, and usable as a decorator."""
        return Handler(self._member, function)

    def finish(self) -> "Finish":
        """A `with` or `async with` block whose end waits until all handlers have run. Collective."""
        return Finish(self._member)


class Finish:
    """Its end waits for every member's sends, and for those that handlers make.

    An exception leaves the block at once, on its own rank alone.
    """

    def __init__(self, member: Member) -> None:
        self._member = member

    def _wait(self) -> None:
        self._member.take_turn().finish()

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if kind is None:
            self._wait()

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if kind is None:
            await self._member.start(self._wait, is_collective=True)


def _lengths(given: Any) -> list[int]:
    lengths = [operator.index(length) for length in (given if np.ndim(given) else [given])]
    if any(not 0 <= length < 2**63 for length in lengths):
        raise ValueError(f"negative or huge dimensions are not allowed: {given}")
    return lengths


def _cycle(distribution: Any) -> int | None:
    if not isinstance(distribution, str):
        return _lengths([distribution])[0]
    if distribution not in ("block", "cyclic"):
        raise ValueError(f"{distribution!r} is no distribution: give 'block', 'cyclic' or a number")
    return None if distribution == "block" else 1
