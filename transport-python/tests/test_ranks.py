"""Arrays, collectives and handlers on several ranks."""

import asyncio
import gc
import os

import numpy as np
import pytest

import transport

pytestmark = pytest.mark.ranks(3, backend=os.environ.get("TEST_BACKEND", "shm"))


def disguises(array):
    """The same values, in each form that is not a clean array."""
    locked = array.copy()
    locked.flags.writeable = False
    unaligned = np.frombuffer(b"x" + array.tobytes(), array.dtype, offset=1)
    swapped = array.astype(array.dtype.newbyteorder())
    reversed_ = array[::-1].copy()[::-1]
    return [array.tolist(), np.repeat(array, 2)[::2], reversed_, locked, swapped, unaligned]


def test_updates_from_every_rank(world):
    def keys(rank):
        return np.random.default_rng(rank).integers(-1001, 1001, 5000 * rank)

    expected = sum(np.bincount(keys(rank) % 1001, minlength=1001) for rank in range(3))
    for dtype, distribution in [("u8", "block"), ("f4", "cyclic"), ("c16", 7)]:
        counts = world.array(1001, dtype, distribution=distribution)
        counts.add_at(keys(world.rank), 1)
        assert (counts.gather(np.arange(1001)) == expected).all()
        assert (counts.local == expected[counts.indices]).all()
        assert (counts.owner(counts.indices) == world.rank).all()
        assert counts.sum() == 15000
    assert world.array(10).offset == ([0, 4, 7][world.rank],)


def test_disguised_arrays_give_what_clean_ones_do(world):
    clean = np.array([5, 0, 7, 5, 2, 1])
    for given in disguises(clean):
        array = world.array(8, np.int32)
        array.add_at(given, given)
        array.add_at([], [])
        array.scatter(np.array([]), 1)
        assert array.gather(given).tolist() == [30, 0, 21, 30, 6, 3] == array[given].tolist()
        assert world.allreduce(given).tolist() == (3 * clean).tolist()
        assert world.allgather(given).tolist() == [clean.tolist()] * 3
        assert world.broadcast(given if world.rank == 2 else None, 2).tolist() == clean.tolist()
        assert world.alltoall(given).tolist() == clean.reshape(3, 2)[world.rank].tolist() * 3
    assert world.allreduce([]).shape == (0,)
    assert world.allgather(np.zeros((0, 2))).shape == (3, 0, 2)


def test_one_ranks_bad_input_raises_on_all_and_changes_nothing(world):
    array = world.array(10, np.uint8)
    for error, text, key, values in [
        (IndexError, "index 10 is out of bounds for axis 0 with size 10", [1, 10], 1),
        (IndexError, "index -11 ", [-11], 1),
        (IndexError, str(2**64 - 1), np.array([2**64 - 1], np.uint64), 1),
        (IndexError, "1.5", [1.5], 1),
        (TypeError, "0.5", [1], 0.5),
        (TypeError, "300", [1], np.array([300])),
        (OverflowError, "-1", [1], -1),
        (OverflowError, str(2**70), [1], [2**70]),
        (ValueError, r"\(3,\) into shape \(2,\)", [1, 2], [1, 2, 3]),
    ]:
        for call in (array.add_at, array.scatter, array.multiply_at):
            with pytest.raises(error, match=text):
                call(*((key, values) if world.rank == 1 else ([0, 9], 1)))
    for error, text, call in [
        (IndexError, "12", lambda: array.gather([6 * world.rank])),
        (ValueError, r"rank 1 has \(1,\)", lambda: world.allreduce(np.ones(world.rank))),
        (TypeError, "None", lambda: world.allreduce(None if world.rank else 1)),
        (TypeError, "bitwise_and", lambda: world.allreduce(1.0, "and")),
        (ValueError, "'mean' is no operator", lambda: world.allreduce(1, "mean")),
        (ValueError, "-1", lambda: world.array(1 - world.rank)),
        (TypeError, "not a numeric", lambda: world.array(1, "U3")),
        (MemoryError, "available", lambda: world.array(2**50)),
        (FileNotFoundError, "missing", lambda: array.save("/missing/a.npy")),
        (FileNotFoundError, "missing", lambda: world.load("/missing/a.npy")),
        (ValueError, "test_ranks.py", lambda: world.load(__file__)),
        (ValueError, "not a .npy file", lambda: array.load(__file__)),
        (
            transport.MismatchError,
            r"ranks.py:\d",
            lambda: world.array(1, "f" if world.rank else "d"),
        ),
        (
            transport.MismatchError,
            "maximum",
            lambda: world.allreduce(1, max if world.rank else min),
        ),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert not array[:].any()


def test_collectives(world):
    rank = world.rank
    assert world.allreduce(rank + 1, "prod") == 6
    assert world.allreduce(0.5 if rank else 1) == 2.0
    assert world.allreduce(rank > 0) == 2
    assert world.allreduce([rank > 0, True], "and").tolist() == [False, True]
    assert world.allreduce(rank, np.logical_or) is np.True_
    assert world.allreduce(np.full((2, 2), rank * 1j)).tolist() == [[3j, 3j]] * 2
    assert world.allreduce(4 + 2 * rank, np.lcm) == 24
    assert world.allgather("x" * rank).tolist() == ["", "x", "xx"]
    assert world.broadcast({"rank": rank}, root=1) == {"rank": 1}
    assert world.allgatherv(range(rank)) == [range(size) for size in range(3)]
    assert world.alltoallv([(rank, to) for to in range(3)]) == [(it, rank) for it in range(3)]
    assert world.split(rank % 2, -rank).allgather(rank).tolist() == [[2, 0], [1]][rank % 2]
    assert world.split_by_node().size == 3


def test_slices_atomics_halos_and_files(world, tmp_path):
    whole = np.arange(35.0).reshape(7, 5)
    grid = world.array(whole.shape, halo=1)
    if world.rank == 2:
        grid[::-2], grid[1::2] = whole[::-2], whole[1::2]
    world.barrier()
    assert (grid[5:0:-1, [0, 4]] == whole[5:0:-1, [0, 4]]).all()
    grid.exchange_halos()
    first = grid.offset[0]
    assert (grid.padded == np.pad(whole, 1)[first : first + len(grid.padded)]).all()
    path = world.broadcast(tmp_path / "grid.npy")
    grid.save(path)
    assert (np.asarray(world.load(path, distribution="cyclic")) == whole).all()

    cells = world.array(4, np.int64)
    tickets = cells.fetch_add(np.full(20000, 3), 1)
    assert (np.sort(world.allgather(tickets), axis=None) == np.arange(60000)).all()
    assert world.allreduce(cells.compare_swap(0, 0, world.rank + 1) == 0) == 1
    assert world.allreduce(cells.swap(1, 5)) == 10


def test_an_argument_may_be_the_arrays_own_memory(world):
    array = world.array(300_000, np.int64)
    array.local = array.indices[0]
    array.scatter(len(array) - 1 - array.local, array.local)
    assert (array.local == len(array) - 1 - array.indices[0]).all()


def test_a_view_outlives_its_array_and_its_world(world):
    view = world.array(3 << 20, np.uint8).local
    view[:] = 7
    gc.collect()
    world.array(3 << 20, np.uint8).local[:] = 1
    world.finalize()
    assert (view == 7).all()
    with pytest.raises(transport.TransportError, match="finalized"):
        world.barrier()


def test_handlers(world):
    batches, hops = [], []

    @world.handler
    def keep(keys, rows):
        batches.append((keys.tolist(), rows.shape))

    @world.handler
    def walk(left):
        hops.append(left)
        if left:
            walk.send((world.rank + 1) % 3, left - 1)

    divide = world.handler(lambda by: world.rank / by)
    keys = np.arange(9)
    with world.finish():
        keep.send(keys % 3, keys, np.zeros((9, 2)))
        walk.send(world.rank, 4)
    assert batches == [(keys[world.rank :: 3].tolist(), (3, 2))] * 3
    assert sorted(hops) == [0, 1, 2, 3, 4]
    assert divide.call(2, 4) == 0.5
    with pytest.raises(transport.RemoteError, match=r"(?s)rank 1.*ZeroDivisionError"):
        divide.call(1, 0)
    with pytest.raises(transport.RemoteError, match="ZeroDivisionError"), world.finish():
        divide.send(0, world.rank)
    with pytest.raises(IndexError, match="rank 3"):
        keep.send([0, 3], [1, 2], [1, 2])


def test_waits_can_be_awaited_and_keep_their_order(world):
    array, seen = world.array(3, np.int64), []
    note = world.handler(seen.append)

    async def main():
        if world.rank == 0:
            # The others cannot end their barrier until this rank's event loop has run meanwhile.
            barrier = asyncio.create_task(world.barrier_async())
            await asyncio.sleep(0.01)
            assert not barrier.done()
            await array.put_async(slice(None), 1)
            await barrier
        else:
            while not array.local.all():
                world.progress()
                await asyncio.sleep(0.001)
            await world.barrier_async()
        first, second = array.add_at_async([0], 1), world.allreduce_async(2)
        assert array.gather(0) == 4
        assert await asyncio.gather(second, first) == [6, None]
        async with world.finish():
            note.send(0, world.rank)
        assert sorted(seen) == ([0, 1, 2] if world.rank == 0 else [])

    asyncio.run(main())
