"""What the benchmarks share. They use the tests' rig, and print Markdown tables."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tests.rig import packages
from tests.rig.engine import BASE, PrivateEngine
from tests.rig.project import Project


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(times: int, *works: Callable[[], object]) -> list[float]:
    """The works take turns, so that a change in the machine's speed falls on all alike."""
    rounds = [[seconds(work) for work in works] for _ in range(times)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def peak_megabytes(project: Project, *arguments: object, code: int = 0) -> float:
    """Through a small parent: a child's peak starts from the size of the process that forked it."""
    script = (
        "import os, subprocess, sys; process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "_, status, usage = os.wait4(process.pid, 0); print(os.waitstatus_to_exitcode(status), usage.ru_maxrss)"
    )
    command = [sys.executable, "-c", script, sys.executable, "-m", "envbuild", *map(str, arguments)]
    done = subprocess.run(command, cwd=project.folder, env=project.env, capture_output=True, text=True, check=True)
    exit_code, kilobytes = map(int, done.stdout.split())
    assert exit_code == code, done.stderr
    return kilobytes * 1024 / 1e6


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def table(*heading: str) -> None:
    print()
    row(*heading)
    print("|---" * len(heading) + "|")


@contextlib.contextmanager
def workbench() -> Iterator[Project]:
    folder = Path(tempfile.mkdtemp(prefix="envbuild-benchmark-", dir="/var/tmp"))
    try:
        with PrivateEngine() as engine:
            print(f"{os.cpu_count()} cores, Docker {engine.docker('version', '--format={{.Server.Version}}')}")
            yield Project(folder, engine.with_base())
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def with_torch(project: Project, **keys: object) -> None:
    if not any(project.wheels.iterdir()):
        packages.real_wheels(project.wheels)
    sources = {"default": "./wheels", "vendor": "./wheels"}
    project.matrix(**{"axes": {"torch": "2.13.0"}, "base": BASE, "sources": sources, "packages": ["numpy<2"]} | keys)


def run_parts(parts: Sequence[Callable[[Project], None]]) -> None:
    """Runs the parts that the command line names, or all."""
    for part in parts:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with workbench() as project:
                part(project)
