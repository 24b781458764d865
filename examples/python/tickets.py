"""transport from Python, through ctypes: the ranks draw tickets and reduce them in Python."""

import ctypes
from ctypes import POINTER, byref, c_size_t, c_uint32, c_uint64, c_void_p
from math import gcd
from typing import Any

U64 = 3
ADD = 16

library = ctypes.CDLL("libtransport.so.0")
library.transport_last_error.restype = ctypes.c_char_p

Combine = ctypes.CFUNCTYPE(None, POINTER(c_uint64), POINTER(c_uint64), c_size_t, c_void_p)


class Reduction(ctypes.Structure):
    """The header's transport_reduction."""

    _fields_ = (
        ("size", c_size_t),
        ("type", c_uint32),
        ("op", c_uint32),
        ("combine", Combine),
        ("context", c_void_p),
        ("record", c_size_t),
    )


class TransportError(Exception):
    """A call returned an error."""


def call(name: str, *arguments: object) -> None:
    """Call transport_NAME. Each int goes as a size_t, where ctypes would make it a C int."""
    wide = [c_size_t(each) if isinstance(each, int) else each for each in arguments]
    if library[f"transport_{name}"](*wide) != 0:
        raise TransportError(library.transport_last_error().decode())


def greatest_common_divisor(into: Any, other: Any, count: int, _context: object) -> None:
    for i in range(count):
        into[i] = gcd(into[i], other[i])


def draw(cells: c_void_p, rank: int) -> int:
    """Add one to the first cell of `rank`, through a request, and return what it held."""
    one, old, request = c_uint64(1), c_uint64(), c_void_p()
    call("atomic", cells, rank, 0, c_uint32(ADD), 1, byref(one), None, byref(old), byref(request))
    call("wait", byref(request))
    return old.value


def main() -> None:
    world, region, cells = c_void_p(), c_void_p(), c_void_p()
    rank, size = c_size_t(), c_size_t()
    call("init", None, byref(world))
    call("team_rank", world, byref(rank))
    call("team_size", world, byref(size))
    call("region_create", world, 8, byref(region), None)
    call("region_atomics", region, c_uint32(U64), c_uint32(ADD), byref(cells), None)

    ticket, tickets = c_uint64(draw(cells, 0)), (c_uint64 * size.value)()
    call("allgather", world, byref(ticket), tickets, 8, None)
    assert sorted(tickets) == list(range(size.value))

    number = c_uint64(42 * (rank.value + 2))
    combine = Combine(greatest_common_divisor)
    how = Reduction(size=ctypes.sizeof(Reduction), combine=combine, record=8)
    call("allreduce", world, byref(number), byref(number), 1, byref(how), None)
    assert number.value == gcd(*(42 * (each + 2) for each in range(size.value)))

    try:
        draw(cells, size.value)
    except TransportError as error:
        assert "out of range" in str(error)
    else:
        raise AssertionError("a rank that does not exist gave a ticket")

    call("region_free", cells)
    call("region_free", region)
    call("finalize", world)
    call("team_free", world)
    if rank.value == 0:
        print(f"ok: {size.value} Python ranks drew their own tickets")


if __name__ == "__main__":
    main()
