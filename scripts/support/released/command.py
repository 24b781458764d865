"""Compares today's command with the release's.

usage: command.py RELEASED_COMMAND TODAYS_COMMAND RELEASED_TREE
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PROFILE = Path(__file__).with_name("profile.toml")
SMALL = "--bytes 64 --iterations 20 --updates 2000 --table 100 --scale 6 --compute 2"
# Fields whose values a script would select rows by.
LABELS = {"bench", "unit", "phase", "peer", "memory", "kind", "mode", "result"}


def attempt(command: str, words: str, **settings: str) -> subprocess.CompletedProcess[str]:
    arguments, env = [command, *words.split()], os.environ | settings
    return subprocess.run(
        arguments, env=env, capture_output=True, text=True, timeout=300, check=False
    )


def run(command: str, words: str, **settings: str) -> str:
    done = attempt(command, words, **settings)
    if done.returncode != 0:
        sys.exit(f"{command} {words} ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout


def fields(value: Any, path: str = "") -> Iterator[str]:
    """Each field's path and type."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from fields(inner, f"{path}.{name}")
            if name in LABELS and isinstance(inner, str):
                yield f"{path}.{name} = {inner}"
    elif isinstance(value, list):
        for inner in value:
            yield from fields(inner, f"{path}[]")
    yield path
    if value is not None:
        yield f"{path}: {type(value).__name__}"


def options(command: str, subcommand: str) -> Iterator[str]:
    """Each flag, and each value that a flag or argument lists."""
    for entry in re.split(r"\n(?= +[-<\[])", run(command, f"{subcommand} -h"))[1:]:
        head = entry.strip().split("  ")[0]
        yield from re.findall(r"(?<![\w-])--?[a-z][\w-]*", head)
        for values in re.findall(r"\[possible values: ([^\]]*)\]", entry):
            yield from (f"{head.split()[0]} {value.strip()}" for value in values.split(","))


def interface(command: str, benches: list[str]) -> set[str]:
    subcommands = ["run", "info", "conform", "bench", "tune"]
    found = {f"{name} {option}" for name in subcommands for option in options(command, name)}
    for words in ["info", "conform barrier", *(f"bench {name} {SMALL}" for name in benches)]:
        for backend in ["shm", "sim:aries"]:
            for line in run(command, f"{words} -n 2 --json --backend {backend}").splitlines():
                title = words.removesuffix(f" {SMALL}")
                found |= {f"{title} on {backend}: {field}" for field in fields(json.loads(line))}
    return found


def ignored_tuning(command: str) -> Iterator[str]:
    info = run(command, "info -n 2 --json --backend shm", TRANSPORT_PROFILE=str(PROFILE))
    choices = {
        (choice["kind"], choice["mode"]): choice for choice in json.loads(info)["aggregation"]
    }
    profile = tomllib.loads(PROFILE.read_text())
    for kind in ["atomics", "assignments", "gathers"]:
        for mode, tuned in profile[kind].items():
            if not tuned.items() <= choices[kind, mode].items():
                yield f"the profile's {kind}.{mode} has no effect on {command}"


def unknown_settings(command: str, tree: Path) -> Iterator[str]:
    def mentioned(files: str, pattern: str) -> set[str]:
        return {name for file in tree.glob(files) for name in re.findall(pattern, file.read_text())}

    # The code also has wrong names for its tests, and the manual has C's constants.
    names = mentioned("*/src/**/*.rs", r'"(TRANSPORT_\w+)"')
    names &= mentioned("docs/**/*.md", r"TRANSPORT_\w+")
    control = "TRANSPORT_NO_SUCH_SETTING"
    # A bad value gets an error, but an unknown name only a warning.
    for name in sorted(names | {control}):
        done = attempt(command, "info", **{name: "?"})
        if (f"{name} is not a setting" in done.stderr) != (name == control):
            yield (
                f"the setting {name}" if name != control else "the warning about an unknown setting"
            )
    print(f"{len(names)} settings compared")


def main() -> None:
    released, today, tree = sys.argv[1:]
    benches = [
        option.split()[1] for option in options(released, "bench") if option.startswith("<NAME> ")
    ]
    if not benches:
        sys.exit("the release's help names no benchmark")
    old = interface(released, benches)
    print(
        f"{len(old)} flags, values and JSON fields of {len(benches)} benchmarks and the other commands compared"
    )
    gone = [*sorted(old - interface(today, benches)), *unknown_settings(today, Path(tree))]
    for what in gone:
        print(f"gone or changed: {what}", file=sys.stderr)
    ignored = [*ignored_tuning(released), *ignored_tuning(today)]
    if gone or ignored:
        sys.exit("\n".join(ignored) or 1)


if __name__ == "__main__":
    main()
