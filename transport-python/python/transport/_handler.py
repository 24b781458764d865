"""Remote calls."""

import operator
import pickle
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._member import Member, awaitable


class Handler:
    """A function that any rank can run on any other. `Team.handler` makes one.

    It runs inside any wait of its rank, one at a time. It may send, but not wait. Arguments and
    replies are pickled, and one thread's messages to one rank run in order.
    """

    def __init__(self, member: Member, function: Callable[..., Any]) -> None:
        def run(message: bytes) -> bytes:
            try:
                arguments, wants_reply = pickle.loads(message)
                reply = function(*arguments)
                return pickle.dumps(reply) if wants_reply else b""
            except Exception as error:
                raise RuntimeError(traceback.format_exc().rstrip()) from error

        def prepare() -> str:
            if not callable(function):
                raise TypeError(f"{function!r} is not callable")
            return str(getattr(function, "__name__", type(function).__name__))

        self._member, self.__doc__ = member, function.__doc__
        self._native = member.native.handler(member.checked("handler", "", prepare), run)

    def _check(self, rank: int) -> int:
        size = self._member.native.size
        if not 0 <= operator.index(rank) < size:
            raise IndexError(f"rank {rank} is out of range: the team has {size} ranks")
        return operator.index(rank)

    def send(self, rank: ArrayLike, *arguments: Any) -> None:
        """Runs the function on `rank`. `Team.finish` waits for it, and raises if it has.

        With an array of ranks, each argument has a row for each entry. Every rank that is named
        then runs the function once, on arrays of its own rows.
        """
        ranks = np.asarray(rank)
        if ranks.size and ranks.dtype.kind not in "iu":
            raise IndexError(f"ranks must be integers, not {ranks.flat[0]!r} of {ranks.dtype}")
        if ranks.ndim == 0:
            self._native.send(self._check(int(ranks)), pickle.dumps((arguments, False)))
            return
        columns = [np.asarray(argument) for argument in arguments]
        for column in columns:
            if column.shape[: ranks.ndim] != ranks.shape:
                raise ValueError(f"ranks of shape {ranks.shape} cannot deal out {column.shape}")
        if ranks.size == 0:
            return
        self._check(int(ranks.min()))
        # NumPy sorts narrow integers by radix.
        narrow = ranks.astype(np.min_scalar_type(self._check(int(ranks.max())))).ravel()
        order, counts = np.argsort(narrow, kind="stable"), np.bincount(narrow)
        rows, ends = np.unravel_index(order, ranks.shape), counts.cumsum()
        columns = [
            column[rows].astype(column.dtype.newbyteorder("="), copy=False) for column in columns
        ]
        # Each rank starts with another, so that they do not all send to one at once.
        targets = counts.nonzero()[0]
        for target in np.roll(targets, -np.searchsorted(targets, self._member.native.rank)):
            batch = [column[ends[target] - counts[target] : ends[target]] for column in columns]
            self._native.send(int(target), pickle.dumps((batch, False)))

    def call(self, rank: int, *arguments: Any) -> Any:
        """Runs the function on `rank`, and gives what it returns, or raises `RemoteError`."""
        return pickle.loads(self._native.call(self._check(rank), pickle.dumps((arguments, True))))

    call_async = awaitable(call, is_collective=False)
