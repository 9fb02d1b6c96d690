"""Runs a program on this host, and makes sure that it does not outlive the command."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from envbuild import tasks


def run_to_end(
    command: Sequence[str],
    env: Mapping[str, str],
    output: IO[bytes],
    timeout: float,
    *,
    errors: IO[bytes] | None = None,
    given: IO[bytes] | None = None,
) -> int:
    """Run a program and return its exit code. `given` is its input. By default, its errors go to `output` too."""
    process = subprocess.Popen(
        command,
        env=env,
        stdin=given or subprocess.DEVNULL,
        stdout=output,
        stderr=errors or output,
        start_new_session=True,
    )

    def kill() -> None:
        # SIGTERM is not enough: the Docker 20.10 CLI ignores it, and goes on to tag the image.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    try:
        with tasks.stoppable(kill):
            return process.wait(timeout)
    finally:
        kill()
        process.wait()
