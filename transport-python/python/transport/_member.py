"""A rank's place in a team: the order of its collectives, and agreeing on their arguments."""

import asyncio
import builtins
import threading
from collections.abc import Callable, Coroutine
from concurrent import futures
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from . import _native, _sites
from ._errors import RemoteError

T = TypeVar("T")
P = ParamSpec("P")

# For calls that have no place in a team's order.
_unordered = futures.ThreadPoolExecutor(32, "transport")


class Member:
    """What a team shares with its arrays and handlers."""

    def __init__(self, native: _native.Team) -> None:
        self.native = native
        # One thread runs the `_async` collectives, so they keep the order of their calls.
        self._thread = futures.ThreadPoolExecutor(1, "transport", self._note_thread)
        self._ident: int | None = None
        self._last: futures.Future[Any] | None = None

    def _note_thread(self) -> None:
        self._ident = threading.get_ident()

    def take_turn(self) -> _native.Team:
        """Waits for the team's earlier `_async` collectives, and gives the team to call."""
        if self._last is not None and threading.get_ident() != self._ident:
            futures.wait([self._last])
        return self.native

    def start(self, call: Callable[[], T], *, is_collective: bool) -> Coroutine[Any, Any, T]:
        """Starts `call` on another thread. It goes on even if its awaiting is cancelled."""
        site = _sites.call_site()

        def run() -> T:
            _sites.started.site = site
            return call()

        future = (self._thread if is_collective else _unordered).submit(run)
        if is_collective:
            self._last = future

        async def result() -> T:
            return await asyncio.shield(asyncio.wrap_future(future))

        return result()

    def agree(self, call: str, detail: str, failure: Exception | None = None) -> None:
        """Raises on all ranks if any has a failure, or if their calls differ."""
        refusal = None if failure is None else f"{_builtin_type(failure).__name__} {failure}"
        refused = self.take_turn().agree(call, detail, refusal)
        if failure is not None:
            raise failure
        if refused is not None:
            name, _, text = refused[1].partition(" ")
            raise getattr(builtins, name, RemoteError)(f"on rank {refused[0]}: {text}")

    def checked(self, call: str, detail: str, prepare: Callable[[], T]) -> T:
        """Gives what `prepare` returns, if it has raised nothing on any rank."""
        try:
            prepared = prepare()
        except Exception as failure:
            self.agree(call, detail, failure)
            raise
        self.agree(call, detail)
        return prepared


def _builtin_type(failure: Exception) -> type:
    """Its nearest type that every rank has, and can make from a message."""
    return next(
        kind
        for kind in type(failure).__mro__
        if kind.__module__ == "builtins"
        and not kind.__name__.startswith("Unicode")
        and not kind.__name__.endswith("Group")
    )


class _HasMember(Protocol):
    _member: Member


S = TypeVar("S", bound=_HasMember)


def awaitable(
    method: Callable[Concatenate[S, P], T], *, is_collective: bool = True
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """The form of `method` that starts at once, and returns a coroutine for its result."""

    def start(self: S, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return self._member.start(
            lambda: method(self, *args, **kwargs), is_collective=is_collective
        )

    start.__doc__ = f"Starts `{method.__name__}`. Leave its arguments alone until it is awaited."
    return start
