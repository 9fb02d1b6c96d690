"""Runs the vendor's tool on this machine, outside any container, to find the driver and the cards."""

import shutil
import subprocess
from typing import NamedTuple

from envbuild.checks.devices import Obstacle, judge_devices
from envbuild.checks.steps import StepResult
from envbuild.model.evidence import Host
from envbuild.model.proving import DeviceReader
from envbuild.model.stack import Stack

_TIMEOUT = 60


class ToolAnswer(NamedTuple):
    # The driver and the cards that the tool has listed.
    host: Host
    # If the tool has listed no card, this may say why.
    obstacle: Obstacle | None


def tool_name(reader: DeviceReader) -> str:
    return reader.run[0].split()[0]


def ask_host(stack: Stack) -> ToolAnswer | None:
    """Returns None if the stack has no tool, or if the tool is not installed."""
    reader = stack.run.reader
    if not reader or not shutil.which(tool_name(reader)):
        return None
    host, obstacle = judge_devices(reader, [_run(command) for command in reader.run], stack.errors)
    return ToolAnswer(host, obstacle)


def _run(command: str) -> StepResult:
    try:
        done = subprocess.run(command, shell=True, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        return StepResult(command, timed_out=True)
    return StepResult(command, stdout=done.stdout, stderr=done.stderr, exit_code=done.returncode)
