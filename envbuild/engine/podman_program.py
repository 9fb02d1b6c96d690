"""The podman command. Podman's Docker socket is of no use, since it ignores the runtime that is asked for."""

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
# How long a call may take. One that moves or unpacks an image gets the longer time.
SHORT_SECONDS = 120
LONG_SECONDS = 3600


@dataclass(frozen=True)
class Answer:
    exit_code: int
    output: str
    errors: str


@dataclass(frozen=True)
class Podman:
    progress: Progress

    def command(self, *arguments: str, runtime: str | None = None) -> list[str]:
        program = shutil.which("podman")
        if not program:
            raise Unavailable("no-engine", "There is no podman command on PATH.", "Install Podman, 4.3 or later.")
        # Its warnings would be mixed into a container's output.
        return [program, "--log-level=error", *([f"--runtime={runtime}"] if runtime else []), *arguments]

    def ask(self, *arguments: str, runtime: str | None = None) -> Answer:
        """For a short call whose failure is an answer too."""
        with self.progress.waiting(f"`podman {arguments[0]}` to answer"):
            return _run(self.command(*arguments, runtime=runtime), quote_proxy_variables(os.environ), SHORT_SECONDS)

    def call(self, *arguments: str) -> str:
        return output_of(self.ask(*arguments))

    def transfer(self, *arguments: str, given: Iterable[bytes] = (), beside: str | None = None) -> Answer:
        """For a call that takes as long as its data is large. Its temporary files go in the folder `beside`."""
        # Podman does not remove those files when it is stopped, so they get a folder of ours.
        with (
            tempfile.TemporaryDirectory(prefix="envbuild-", dir=beside, ignore_cleanup_errors=True) as folder,
            tempfile.TemporaryFile(dir=folder) as source,
        ):
            source.writelines(given)
            source.seek(0)
            return _run(
                self.command(*arguments), quote_proxy_variables(os.environ) | {"TMPDIR": folder}, LONG_SECONDS, source
            )

    def stream(self, *arguments: str) -> Iterator[bytes]:
        with tempfile.TemporaryFile() as errors, piped(self.command(*arguments), errors) as process:
            assert process.stdout
            with timer(LONG_SECONDS, process.kill):
                yield from files.chunks(process.stdout)
                exit_code = process.wait()
            tasks.stop_if_interrupted()
            output_of(Answer(exit_code, "", _text(errors)))


def output_of(answer: Answer) -> str:
    if answer.exit_code:
        raise refusal(ADDRESS, explanation(answer))
    return answer.output


def explanation(answer: Answer) -> str:
    return answer.errors.strip().removeprefix("Error: ") or f"nothing, and ended with status {answer.exit_code}"


@contextmanager
def piped(command: Sequence[str], errors: IO[bytes] | int) -> Iterator["subprocess.Popen[bytes]"]:
    """A process whose output is read as it comes. It ends with the block."""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
    ) as process:
        try:
            with tasks.stoppable(process.kill):
                yield process
        finally:
            process.kill()


def no_answer(seconds: float) -> Unavailable:
    hint = "Podman is frozen or overloaded. Look for a podman process that hangs, and holds its locks."
    return Unavailable("no-engine", f"No answer from podman within {seconds:g} s.", hint)


def _run(command: Sequence[str], env: dict[str, str], seconds: float, given: IO[bytes] | None = None) -> Answer:
    # Files and not pipes, which a helper that Podman leaves running could keep open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            exit_code = run_to_end(command, env, output, seconds, errors=errors, given=given)
        except subprocess.TimeoutExpired:
            raise no_answer(seconds) from None
        return Answer(exit_code, _text(output), _text(errors))


def _text(stream: IO[bytes]) -> str:
    stream.seek(0)
    return stream.read().decode(errors="replace")
