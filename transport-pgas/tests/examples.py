"""Checks the examples of calls and arrays against serial versions, and our files against NumPy's.

usage: examples.py TRANSPORT EXAMPLES BACKEND...
"""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

WORD = 2**64
GOLDEN = 0x9E3779B97F4A7C15


def kmers(read: int) -> list[str]:
    start = read * read % 9000
    bases = "".join("ACGT"[at**3 * GOLDEN % WORD >> 62] for at in range(start, start + 100))
    return [bases[at : at + 21] for at in range(80)]


def kmer_table() -> str:
    counts = Counter(kmer for read in range(500) for kmer in kmers(read))
    return f"{len(counts)} {[counts[kmer] for kmer in [*kmers(7), 'A' * 21]]}"


def tree_search() -> str:
    stack, nodes = [0], 0
    while stack:
        node, nodes = stack.pop(), nodes + 1
        for child in range(300 if node == 0 else 4 * (node % 1000 < 248)):
            mixed = (node + child + 1) * GOLDEN % WORD
            stack.append((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9 % WORD >> 1)
    return str(nodes)


def jacobi() -> NDArray[np.float64]:
    plate = np.zeros((23, 17))
    for _ in range(100):
        inside = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1], plate[0] = inside / 4, 100
    return plate


def run(backend: str, ranks: int, example: str, *files: Path) -> str:
    launch = [transport, "run", "-n", str(ranks), "--backend", backend, "--"]
    command = ["timeout", "300", *launch, f"{examples}/{example}", *map(str, files)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def check_examples(backend: str, ranks: int) -> None:
    for example, answer in answers.items():
        printed = run(backend, ranks, example)
        assert printed == answer, f"{example} printed {printed}, not {answer}"
    saved.unlink(missing_ok=True)
    run(backend, ranks, "jacobi", saved)
    assert np.array_equal(np.load(saved), jacobi())
    print(f"{backend}, {ranks} rank(s): the examples match their serial versions", flush=True)


def check_numpy_files() -> None:
    cube = np.arange(5.0 * 7 * 3).reshape(5, 7, 3)
    # Several chunks of the file, in either order.
    large = np.arange(1100.0 * 1000).reshape(1100, 1000)
    arrays = [cube, cube.T, cube.astype(">f8"), cube.ravel(), cube[:0], large, large.T]
    original = saved.with_name("numpy.npy")
    for number, array in enumerate(arrays):
        with original.open("wb") as file:
            np.lib.format.write_array(file, array, version=(1 + number % 3, 0))
        printed = run("shm", 3, "npy_copy", original, saved)
        assert printed == f"{list(array.shape)} {array.sum():.0f}", printed
        assert np.array_equal(np.load(saved), array)
    print("NumPy's files load, and NumPy loads ours")


transport, examples, *backends = sys.argv[1:]
answers = {"kmer_table": kmer_table(), "tree_search": tree_search()}
with tempfile.TemporaryDirectory() as directory:
    saved = Path(directory, "saved.npy")
    check_numpy_files()
    for name in backends:
        for count in (1, 3, 6):
            check_examples(name, count)
