"""What all runners share."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from envbuild.errors import BadInput
from envbuild.model.proving import RunOptions
from envbuild.places.place import Place

# Where a job's files go in its container.
WORK = "/.envbuild"


@dataclass(frozen=True)
class Access:
    """How a container reaches devices and the engine's host."""

    runtime: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    devices: Sequence[str] = ()
    # As for `docker run --volume`: SOURCE:TARGET[:ro].
    mounts: Sequence[str] = ()
    gpus: str | None = None
    shm_size: str | None = None
    network: str = "none"
    # Without /etc/hosts and the like, a container starts in four fifths of the time.
    set_up_network: bool = True


@dataclass(frozen=True)
class Job:
    image: str
    command: Sequence[str]
    timeout: float
    access: Access
    # Absolute path in the container to content.
    files: Mapping[str, bytes | Path] = field(default_factory=dict)
    through_entrypoint: bool = False
    user: str | None = None
    # Output that shows that the command began, and how long to wait for it.
    sign_of_life: tuple[str, float] | None = None
    on_output: "Callable[[Container, bytes], None] | None" = None


@dataclass(frozen=True)
class Outcome:
    # None when the container did not start; the output then says why.
    exit_code: int | None
    output: str
    timed_out: bool = False


@dataclass(frozen=True)
class DeviceRequest:
    """--runtime and --devices."""

    runtime: str | None = None
    devices: str = "all"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w-]*(,\w[\w-]*)*", self.devices, re.ASCII):
            raise BadInput("bad-devices", f"--devices '{self.devices}' names no cards.", "Write all, 0 or 0,1.")


@dataclass(frozen=True)
class DeviceAccess:
    access: Access
    # Why the cards are out of reach; `access` is then a plain container's.
    obstacle: str | None = None
    notice: str | None = None

    @property
    def runtime(self) -> str | None:
        return self.access.runtime or ("--gpus" if self.access.gpus else None)


class Container(Protocol):
    def start(self) -> None: ...

    def run(self) -> Outcome:
        """Starts it, and waits for its end or its deadline."""

    def kill(self) -> None: ...

    def put(self, files: Mapping[str, bytes | Path]) -> None: ...

    def files_in(self, folder: str) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Name and content. Each must be read before the next is asked for."""

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        """Its address for pytest-testinfra, and the variables that reaching it takes."""


class Runner(Protocol):
    """Runs a command in an image, with cards and files, and gives back its output."""

    @property
    def name(self) -> str:
        """The host's name, for evidence."""

    @property
    def endpoint(self) -> str: ...

    @property
    def platform(self) -> str: ...

    @property
    def is_local(self) -> bool: ...

    @property
    def plain_runtime(self) -> str | None:
        """The runtime that adds no card."""

    def place(self, image: str) -> Place:
        """Where an image must be for a job to find it by this name."""

    def device_access(self, image: str, options: RunOptions, wish: DeviceRequest) -> DeviceAccess:
        """`image` serves only to look at the host, where the stack needs that."""

    def created(self, job: Job) -> AbstractContextManager[Container]:
        """The container is removed on leaving, whatever has happened."""

    def command_line(self, image: str, access: Access, options: Sequence[str], command: Sequence[str]) -> list[str]:
        """How a person would start the image. `options` are the runner's own."""

    def remove_orphans(self) -> None:
        """Removes what a command that was killed outright has left running."""


def run_job(runner: Runner, job: Job) -> Outcome:
    with runner.created(job) as container:
        return container.run()
