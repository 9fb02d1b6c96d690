"""Runs the vendor's tool on this machine, outside any container, to find the driver and the cards."""

import shutil
import subprocess

from envbuild.checks.devices import Obstacle, judge_devices
from envbuild.checks.steps import StepResult
from envbuild.model.evidence import Host
from envbuild.model.stack import Stack


def ask_host(stack: Stack) -> tuple[Host, Obstacle | None] | None:
    """Run the vendor's tool on this machine. None if it is not installed."""
    reader = stack.run.reader
    if not reader or not shutil.which(reader.run[0].split()[0]):
        return None
    return judge_devices(reader, [_run(command) for command in reader.run], stack.errors)


def _run(command: str) -> StepResult:
    try:
        done = subprocess.run(command, shell=True, capture_output=True, text=True, errors="replace", timeout=60)
    except subprocess.TimeoutExpired:
        return StepResult(command, timed_out=True)
    return StepResult(command, stdout=done.stdout, stderr=done.stderr, exit_code=done.returncode)
