"""Which line of the user's program a thread is working for."""

import os
import sys
import threading
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class _Started(threading.local):
    """Where a call was started that this thread runs in the background."""

    site: str | None = None


started = _Started()


def call_site() -> str | None:
    """The innermost line outside this package, such as `count.py:12`."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    if started.site is not None or frame is None:
        return started.site
    # The first directory on the path is the script's.
    name = frame.f_code.co_filename.removeprefix(os.path.join(next(iter(sys.path), ""), ""))
    return f"{os.fsencode(name).decode(errors='replace')}:{frame.f_lineno}"
