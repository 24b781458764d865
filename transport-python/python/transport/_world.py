"""Joining a job, and ending it well or badly."""

import atexit
import contextlib
import importlib
import importlib.util
import os
import sys
import threading
import traceback
from collections.abc import Mapping
from types import TracebackType
from typing import Any, NoReturn

from . import _native
from ._errors import PeerFailedError
from ._team import Team

# The worlds that have not ended, oldest first.
_live: list["World"] = []
_has_hooks = False


class World(Team):
    """The team of all ranks, from `init`. Leaving its `with` block, or Python, ends it."""

    def __init__(self, native: _native.World) -> None:
        super().__init__(native.team())
        self._native, self._pid = native, os.getpid()

    def finalize(self) -> None:
        """Ends the world, unless it has ended. Collective. Views of local memory stay valid."""
        if self._is_live():
            self._member.take_turn()
            _live.remove(self)
            self._native.finalize()

    def abort(self, status: int = 1) -> NoReturn:
        """Ends the whole job with `status`."""
        for stream in (sys.stdout, sys.stderr):
            # A stream that is closed or gone must not keep the job from ending.
            with contextlib.suppress(Exception):
                stream.flush()
        self._native.abort(status)

    def _is_live(self) -> bool:
        """A forked child is no rank."""
        return self in _live and os.getpid() == self._pid

    def _fail(self, error: BaseException) -> None:
        """Ends the job, whose other ranks may be waiting for this one. A lone rank goes on."""
        if not self._is_live():
            return
        if self.size == 1:
            _live.remove(self)
            self._native.close(f"the world has ended after {error!r}")
            return
        status, text = 1, "".join(traceback.format_exception(error))
        if isinstance(error, SystemExit):
            status, text = (error.code, "") if isinstance(error.code, int) else (1, f"{error}\n")
        elif isinstance(error, KeyboardInterrupt):
            status = 130
        try:
            if text and self._native.should_print(text, isinstance(error, PeerFailedError)):
                sys.stderr.write(f"transport: rank {self.rank} failed:\n{text}")
        finally:
            self.abort(status % 256 or 1)

    def __enter__(self) -> "World":  # noqa: PYI034 (Python 3.10 has no Self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and error.code in (0, None)):
            self.finalize()
        else:
            self._fail(error)


def init(
    *, backend: str | None = None, comm: Any = None, settings: Mapping[str, object] | None = None
) -> World:
    """Joins the job that this process was started in, or makes one of a single rank. Collective.

    `backend` and `settings` override TRANSPORT_BACKEND and the other variables. With `comm`, the
    ranks are those of that mpi4py communicator; if mpi4py runs already, its world is the default.
    """
    given = {name: str(value) for name, value in (settings or {}).items()}
    if backend is not None:
        given["TRANSPORT_BACKEND"] = backend
    if comm is None:
        comm = _default_communicator()
    elif not hasattr(comm, "Allgather") or not comm or comm.Is_inter():
        raise TypeError(f"{comm!r} is no intracommunicator of mpi4py")
    chosen = given.get("TRANSPORT_BACKEND", os.environ.get("TRANSPORT_BACKEND", ""))
    is_adopted = _native.HAS_MPI and chosen.strip() in ("mpi", "shm+mpi")
    # A copy keeps the exchanges at the start and the end apart from the program's own.
    comm = comm if comm is None or is_adopted else comm.Dup()
    world = World(_native.World(given, comm, is_adopted))
    _live.append(world)
    _install_hooks()
    return world


def _default_communicator() -> Any:
    """MPI has taken the launcher if it runs, and knows launchers that this build may not."""
    if not _native.is_launcher_supported() and importlib.util.find_spec("mpi4py"):
        importlib.import_module("mpi4py.MPI")
    mpi = sys.modules.get("mpi4py.MPI")
    is_running = mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()
    return mpi.COMM_WORLD if mpi and is_running and mpi.COMM_WORLD.size > 1 else None


def _fail_job(error: BaseException | None) -> None:
    for world in _live.copy():
        if world.size > 1 and error is not None:
            world._fail(error)


def _finalize_all() -> None:
    for world in _live[::-1]:
        try:
            world.finalize()
        except BaseException as error:
            # Python would ignore it here, and exit with 0.
            _live.append(world)
            _fail_job(error)
            raise


def _install_hooks() -> None:
    global _has_hooks
    if _has_hooks:
        return
    _has_hooks, in_main, in_thread = True, sys.excepthook, threading.excepthook

    def on_exception(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        _fail_job(error)
        in_main(kind, error, trace)

    def on_thread_exception(arguments: threading.ExceptHookArgs) -> None:
        if arguments.exc_type is not SystemExit:
            _fail_job(arguments.exc_value)
        in_thread(arguments)

    sys.excepthook, threading.excepthook = on_exception, on_thread_exception
    atexit.register(_finalize_all)
