"""How to start an image with a user's own command, as `envbuild run` does."""

import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from envbuild import tasks
from envbuild.files import CHUNK, unique
from envbuild.model.proxies import quote_proxy_variables

OnOutput = Callable[[bytes], None]

# How long a program has after each signal, to end its job and remove its files.
_GRACE_SECONDS = 3
_REMOVAL_SECONDS = 120


@dataclass(frozen=True)
class RunRequest:
    # If this is empty, the image's own command runs.
    command: Sequence[str] = ()
    # These three are written as for `docker run`.
    volumes: Sequence[str] = ()
    env: Sequence[str] = ()
    network: str | None = None
    no_entrypoint: bool = False
    # Leave this False for `Launch.run`, which gives the command no terminal.
    has_terminal: bool = False


def parse_env_options(entries: Sequence[str]) -> dict[str, str]:
    """Read values of `--env` as Docker does: NAME=VALUE, or NAME alone for the value that it has here."""
    env = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if equals:
            env[name] = value
        elif name in os.environ:
            env[name] = os.environ[name]
    return env


class Launch(Protocol):
    """A container that is ready to be started."""

    @property
    def text(self) -> str:
        """The shell commands that start the container."""

    @property
    def words(self) -> Sequence[str] | None:
        """The command line that starts the container. Kubernetes has none, because it is driven through its API."""

    def run(self, on_output: OnOutput) -> int:
        """Run the container with no input, and return its exit code.

        `on_output` gets stdout and stderr together, as they come. An interrupt stops the container.
        """


@dataclass(frozen=True)
class CommandLine:
    """A program that stops its own container on Ctrl-C, as srun does."""

    words: Sequence[str]

    @property
    def text(self) -> str:
        return shlex.join(self.words)

    def run(self, on_output: OnOutput) -> int:
        return _run_child(self.words, on_output)


@dataclass(frozen=True)
class ScriptLaunch:
    """A bash script that stops its own container on Ctrl-C."""

    text: str

    @property
    def words(self) -> Sequence[str]:
        return ["bash", "-c", self.text]

    def run(self, on_output: OnOutput) -> int:
        return _run_child(self.words, on_output)


@dataclass(frozen=True)
class EngineLaunch:
    """`docker run` or `podman run`. The container outlives either program, so an interrupt removes it by name."""

    # The program, with the options that go before `run`.
    program: Sequence[str]
    run_arguments: Sequence[str]
    # The subcommand that removes a running container, with its options.
    remove_arguments: Sequence[str]

    @property
    def words(self) -> Sequence[str]:
        return [*self.program, "run", *self.run_arguments]

    @property
    def text(self) -> str:
        return shlex.join(self.words)

    def run(self, on_output: OnOutput) -> int:
        name = f"envbuild-run-{unique()}"
        command = [*self.program, "run", f"--name={name}", *self.run_arguments]
        return _run_child(command, on_output, remove_container=partial(self._remove, name))

    def _remove(self, name: str) -> None:
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [*self.program, *self.remove_arguments, name],
                env=quote_proxy_variables(os.environ),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_REMOVAL_SECONDS,
                start_new_session=True,
                check=False,
            )


def _run_child(command: Sequence[str], on_output: OnOutput, remove_container: Callable[[], None] = lambda: None) -> int:
    with subprocess.Popen(
        command,
        env=quote_proxy_variables(os.environ),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        assert process.stdout
        stop = partial(_stop_child, process, remove_container)
        try:
            with tasks.stoppable(stop):
                while output := os.read(process.stdout.fileno(), CHUNK):
                    on_output(output)
                exit_code = process.wait()
        except BaseException:
            stop()
            raise
    if exit_code < 0:
        # A signal ended the program. A shell reports that as 128 plus the signal's number.
        return 128 - exit_code
    return exit_code


def _stop_child(process: "subprocess.Popen[bytes]", remove_container: Callable[[], None]) -> None:
    remove_container()
    # SIGINT comes first, as on Ctrl-C. Given SIGTERM, srun kills its job at once, which leaves a scratch folder behind.
    # All three are sent even if the program has ended, because its children may still be running.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal_number)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    # The program may have created the container after the first removal.
    remove_container()
