"""Distributed NumPy arrays, collectives and remote calls.

with transport.init() as world:
    counts = world.array(1001, np.uint64)
    counts.add_at(keys, 1)
    total = world.allreduce(counts.local.sum())

`transport run -n 4 -- python program.py` starts four ranks. Without a launcher there is one.
"""

from ._array import Array
from ._errors import MismatchError, PeerFailedError, RemoteError, TransportError, WaitTimeoutError
from ._handler import Handler
from ._native import VERSION as __version__
from ._team import Team
from ._world import World, init

__all__ = [
    "Array",
    "Handler",
    "MismatchError",
    "PeerFailedError",
    "RemoteError",
    "Team",
    "TransportError",
    "WaitTimeoutError",
    "World",
    "__version__",
    "init",
]
