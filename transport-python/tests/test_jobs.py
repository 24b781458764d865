"""Whole jobs: launchers, failures, signals and reports."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

TRANSPORT = str(Path(sys.executable).with_name("transport"))
MANUAL = Path(__file__).parents[2] / "docs" / "python.md"
OPEN_MPI = ["mpiexec.openmpi", "--oversubscribe", "-n", "3"]
LAUNCHERS = {
    "none": [],
    "ours": [TRANSPORT, "run", "-n", "3", "--"],
    "hydra": ["mpiexec.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-n", "3"],
    "open-mpi": OPEN_MPI,
}


@pytest.fixture
def run(tmp_path):
    def run(program, launcher=LAUNCHERS["ours"], **settings):
        (tmp_path / "job.py").write_text(program)
        return subprocess.run(
            [*launcher, sys.executable, "job.py"],
            cwd=tmp_path,
            env={**os.environ, **settings},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    return run


def blocks():
    return re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_manuals_first_program(run, launcher):
    job = run(blocks()[0], LAUNCHERS[launcher])
    assert (job.returncode, job.stdout) == (0, f"{3 if LAUNCHERS[launcher] else 1}00000\n"), job


def test_the_manuals_other_programs(run):
    body = "".join(block for block in blocks()[1:] if "mpi4py" not in block)
    job = run(f"import asyncio, numpy as np, pytest, transport\nworld = transport.init()\n{body}")
    assert (job.returncode, job.stderr) == (0, "")


@pytest.mark.parametrize("backend", ["shm", "mpi"])
def test_beside_mpi4py(run, backend):
    program = f"""
from mpi4py import MPI
import transport
half = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank % 2)
with transport.init(comm=half, backend="{backend}") as world:
    assert world.allgather(MPI.COMM_WORLD.rank).tolist() == half.allgather(MPI.COMM_WORLD.rank)
world = transport.init()
assert world.allreduce(1) == MPI.COMM_WORLD.allreduce(1) == 3
"""
    job = run(program, OPEN_MPI)
    assert job.returncode == 0, job


@pytest.mark.parametrize("launcher", ["ours", "hydra"])
@pytest.mark.parametrize(
    "body",
    [
        "with transport.init() as world:\n  1 / (world.rank - 1); world.barrier()",
        "world = transport.init()\n1 / (world.rank - 1); world.barrier()",
        "world = transport.init()\nThread(target=lambda: 1 / (world.rank - 1)).start(); input()",
    ],
)
def test_an_uncaught_exception_ends_the_job(run, launcher, body):
    prelude = "import transport; from threading import Event, Thread; input = Event().wait\n"
    job = run(prelude + body, LAUNCHERS[launcher])
    assert job.returncode != 0
    assert re.search(r'rank 1 failed:\nTraceback.*job.py", line 3.*ZeroDiv', job.stderr, re.DOTALL)
    assert job.stderr.count("Traceback") == 1, job.stderr


def test_an_exit_status_is_passed_on(run):
    program = "import sys, transport\nwith transport.init() as world:\n"
    assert run(program + "  sys.exit(5) if world.rank else world.barrier()").returncode == 5


def test_a_wait_lets_threads_run_and_answers_ctrl_c(run):
    program = f"""
import os, threading, time, transport
world = transport.init()
if world.rank:
    time.sleep(100)
threading.Timer(0.3, os.kill, (os.getpid(), {int(signal.SIGINT)})).start()
world.barrier()
"""
    job = run(program)
    assert job.returncode == 130
    assert re.search(r"line 7.*KeyboardInterrupt", job.stderr, re.DOTALL), job.stderr


def test_reports_and_warnings_name_the_python_line(run, tmp_path):
    program = """import asyncio, time, transport
with transport.init() as world:
    world.array(9, int).add_at([0, 8], 1)
    time.sleep(0 if world.rank else 1)
    asyncio.run(world.allreduce_async(1))
"""
    for report in ("0", "report.json"):
        job = run(program, TRANSPORT_REPORT=report, TRANSPORT_WARN_AFTER="0.3")
        assert re.search(r"allreduce has waited .* \(at job.py:5\)", job.stderr), job
    report = json.loads((tmp_path / "report.json").read_text())
    calls = {(row["site"], row["call"]): row["calls"] for row in report["sites"]}
    assert calls["job.py:3", "update"] == calls["job.py:5", "allreduce"] == 3
    assert [(it["kind"], it["site"]) for it in report["advice"]] == [("late-rank", "job.py:5")]


def test_a_test_fails_if_one_of_its_ranks_does(run):
    program = """import pytest
@pytest.mark.ranks(2)
def test_passes(world): assert world.allreduce(1) == 2
@pytest.mark.ranks(2)
def test_fails(world): assert world.rank == 0; world.barrier()
@pytest.mark.ranks(2)
def test_skips(world): pytest.skip()
if __name__ == "__main__": pytest.main([__file__])
"""
    job = run(program, [])
    assert "1 failed, 1 passed, 1 skipped" in job.stdout and "rank 1 failed" in job.stdout, job


def test_the_command_starts_its_own_ranks():
    command = [TRANSPORT, "bench", "barrier", "-n", "2", "--iterations", "10", "--json"]
    assert json.loads(subprocess.check_output(command, timeout=60))["ranks"] == 2
