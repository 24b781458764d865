"""The histogram from Python: `histogram.py HOW UPDATES TABLE`.

HOW is `add_at` for ours. With mpi4py it is `alltoallv`, which buckets the keys, or `bincount`, which
counts them into a whole table and reduces that. Tables are in blocks, and NumPy asks for huge pages.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.int64]

# Keys in one exchange: few enough that the buckets stay in cache.
CHUNK = 1 << 16


def bucketed(comm: Any, cells: NDArray[np.uint64], keys: Keys) -> None:
    for start in range(0, len(keys), CHUNK):
        chunk = keys[start : start + CHUNK]
        owners = (chunk // len(cells)).astype(np.uint8)
        buckets = [np.compress(owners == rank, chunk) for rank in range(comm.size)]
        sent = np.array([len(bucket) for bucket in buckets])
        received = np.empty_like(sent)
        comm.Alltoall(sent, received)
        arrived = np.empty(received.sum(), np.uint32)
        outgoing = np.concatenate(buckets, dtype=np.uint32, casting="unsafe")
        comm.Alltoallv([outgoing, sent], [arrived, received])
        np.add.at(cells, arrived.astype(np.intp) - comm.rank * len(cells), np.uint64(1))


def counted(comm: Any, cells: NDArray[np.uint64], keys: Keys) -> None:
    whole = np.bincount(keys, minlength=len(cells) * comm.size).view(np.uint64)
    comm.Reduce_scatter_block(whole, cells)


def main(how: str, updates: int, table: int) -> None:
    count: Callable[[Keys], None]
    if how == "add_at":
        team = importlib.import_module("transport").init()
        array = team.array(table * team.size, np.uint64)
        cells, count = array.local, lambda keys: array.add_at(keys, 1)
    else:
        team, cells = importlib.import_module("mpi4py.MPI").COMM_WORLD, np.zeros(table, np.uint64)
        kernel = {"alltoallv": bucketed, "bincount": counted}[how]
        count = lambda keys: kernel(team, cells, keys)
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) >= team.size:
        os.sched_setaffinity(0, [cores[team.rank]])

    def keys_of(rank: int) -> Keys:
        return np.random.default_rng(rank).integers(table * team.size, size=updates)

    keys = keys_of(team.rank)
    count(keys[: updates // 10])
    cells[:] = 0
    team.barrier()
    start = time.perf_counter()
    count(keys)
    team.barrier()
    rate = updates / (time.perf_counter() - start) / 1e6

    # Taking every rank's keys back must leave nothing.
    for rank in range(team.size):
        places = keys_of(rank) - team.rank * table
        np.subtract.at(cells, places[(places >= 0) & (places < table)], np.uint64(1))
    verified = bool(team.allreduce(int(cells.any())) == 0)
    if team.rank == 0:
        print(json.dumps({"bench": how, "value": rate, "unit": "M/s", "verified": verified}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
