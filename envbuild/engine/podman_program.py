"""Runs the podman command.

envbuild does not use Podman's Docker-compatible socket, because that socket ignores the choice of runtime.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from envbuild import files, tasks
from envbuild.engine.client import refusal
from envbuild.errors import Unavailable
from envbuild.model.proxies import quote_proxy_variables
from envbuild.processes import run_to_end
from envbuild.progress import Progress, timer

ADDRESS = "podman://"
# How long a call may take. A call that moves or unpacks an image gets the longer time.
SHORT_SECONDS = 120
LONG_SECONDS = 3600


@dataclass(frozen=True)
class PodmanResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def error_message(self) -> str:
        """This completes the sentence "The engine said: ..."."""
        message = self.stderr.strip().removeprefix("Error: ")
        return message or f"nothing, and ended with status {self.exit_code}"

    def check(self) -> None:
        """Raise an error if the command failed."""
        if self.exit_code:
            raise refusal(ADDRESS, self.error_message)


@dataclass(frozen=True)
class Podman:
    progress: Progress

    def command(self, *arguments: str, runtime: str | None = None) -> list[str]:
        program = shutil.which("podman")
        if not program:
            raise Unavailable("no-engine", "There is no podman command on PATH.", "Install Podman, 4.3 or later.")
        # Podman's warnings would be mixed into a container's output.
        command = [program, "--log-level=error"]
        if runtime:
            command.append(f"--runtime={runtime}")
        return [*command, *arguments]

    def run(self, *arguments: str, runtime: str | None = None) -> PodmanResult:
        """Run a short command. The caller checks the exit code."""
        with self.progress.waiting(f"`podman {arguments[0]}` to answer"):
            return _run(self.command(*arguments, runtime=runtime), quote_proxy_variables(os.environ), SHORT_SECONDS)

    def check_output(self, *arguments: str) -> str:
        """Run a short command that must succeed, and return its stdout."""
        result = self.run(*arguments)
        result.check()
        return result.stdout

    def transfer(self, *arguments: str, stdin: Iterable[bytes] = (), temp_parent: str | None = None) -> PodmanResult:
        """Run a command that moves much data. The caller checks the exit code."""
        # Podman does not remove its temporary files when it is stopped, so they go in a folder that we remove.
        with (
            tempfile.TemporaryDirectory(prefix="envbuild-", dir=temp_parent, ignore_cleanup_errors=True) as folder,
            tempfile.TemporaryFile(dir=folder) as stdin_file,
        ):
            stdin_file.writelines(stdin)
            stdin_file.seek(0)
            env = quote_proxy_variables(os.environ) | {"TMPDIR": folder}
            return _run(self.command(*arguments), env, LONG_SECONDS, stdin_file)

    def stream(self, *arguments: str) -> Iterator[bytes]:
        """Yield a command's stdout as it comes. A failure is raised after the last chunk."""
        with tempfile.TemporaryFile() as stderr, piped(self.command(*arguments), stderr) as process:
            assert process.stdout
            with timer(LONG_SECONDS, process.kill):
                yield from files.chunks(process.stdout)
                exit_code = process.wait()
            tasks.stop_if_interrupted()
            PodmanResult(exit_code, stdout="", stderr=read_text(stderr)).check()


@contextmanager
def piped(command: Sequence[str], stderr: IO[bytes] | int) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a process whose stdout is a pipe, and kill it when the block ends."""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True
    ) as process:
        try:
            with tasks.stoppable(process.kill):
                yield process
        finally:
            process.kill()


def timeout_error(seconds: float) -> Unavailable:
    hint = "Podman is frozen or overloaded. Look for a podman process that hangs, and holds its locks."
    return Unavailable("no-engine", f"No answer from podman within {seconds:g} s.", hint)


def _run(command: Sequence[str], env: dict[str, str], timeout: float, stdin: IO[bytes] | None = None) -> PodmanResult:
    # Podman leaves helper processes running. They could keep a pipe open, so the output goes to files.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            exit_code = run_to_end(command, env, stdout, timeout, errors=stderr, given=stdin)
        except subprocess.TimeoutExpired:
            raise timeout_error(timeout) from None
        return PodmanResult(exit_code, read_text(stdout), read_text(stderr))


def read_text(file: IO[bytes]) -> str:
    """Everything that a process has written to this file."""
    file.seek(0)
    return file.read().decode(errors="replace")
