"""Runs a test that is marked `@pytest.mark.ranks(n)` on that many ranks, each with a `world`."""

import os
import subprocess
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from ._world import World, _live, init

# Set for the ranks, which run pytest again on the one test.
_IS_RANK = "TRANSPORTRUN_PYTEST"
_SKIPPED = 77


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ranks(n, backend=None, nodes=None): run on n ranks")


@pytest.fixture
def world(request: pytest.FixtureRequest) -> Iterator[World]:
    """The test's world. A wait in it fails after TRANSPORT_TIMEOUT, which is 60 s unless set."""
    settings = {"TRANSPORT_TIMEOUT": os.environ.get("TRANSPORT_TIMEOUT") or 60}
    with init(settings=settings) as world:
        yield world


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    mark = pyfuncitem.get_closest_marker("ranks")
    if mark is None or _IS_RANK in os.environ:
        return None
    options = {"ranks": mark.args[0] if mark.args else mark.kwargs["n"], **mark.kwargs}
    launcher = [sys.executable, str(Path(__file__).with_name("__main__.py")), "run"]
    launcher += [f"--{name}={value}" for name, value in options.items() if value and name != "n"]
    config, test = pyfuncitem.config, pyfuncitem.nodeid.partition("::")[2]
    rank = [sys.executable, "-m", "pytest", "-qqs", "-p", "no:cacheprovider"]
    rank += [f"--rootdir={config.rootpath}", f"{pyfuncitem.path}::{test}"]
    job = subprocess.run(
        [*launcher, "--", *rank],
        cwd=config.invocation_params.dir,
        env={**os.environ, _IS_RANK: "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if job.returncode == _SKIPPED:
        pytest.skip(job.stdout)
    if job.returncode != 0:
        pytest.fail(job.stdout, pytrace=False)
    sys.stdout.write(job.stdout)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """A rank that leaves its test early ends the job, since the others may be waiting for it."""
    report = yield
    if _IS_RANK in os.environ and not report.passed:
        status = _SKIPPED if report.skipped and not hasattr(report, "wasxfail") else 1
        who = f"rank {_live[0].rank}" if _live else "a rank"
        print(f"{who} {report.outcome}:\n{report.longreprtext}", flush=True)
        if _live:
            _live[0].abort(status)
        os._exit(status)
    return report
