"""What all runners share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from envbuild.model.image import Image
from envbuild.model.names import ImageName
from envbuild.model.proving import RunOptions
from envbuild.places.place import Place
from envbuild.runners.launch import Launch, RunRequest
from envbuild.runners.options import DeviceRequest

# Where a job's files go in its container.
WORK = "/.envbuild"
# The one folder to which files can be added while the container runs.
INBOX = f"{WORK}/inbox"
# A cluster sets these in each container of a job that spans nodes. The first node's rank is 0.
NODE_RANK = "ENVBUILD_NODE_RANK"
FIRST_NODE_ADDRESS = "ENVBUILD_FIRST_NODE_ADDRESS"


@dataclass(frozen=True)
class Access:
    """How a container reaches devices and its host."""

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
    # What a scheduler is asked for: its name for the cards, and how many.
    resource: str | None = None
    cards: int = 0


@dataclass(frozen=True)
class Job:
    # As `Runner.obtain` has named it.
    image: str
    command: Sequence[str]
    # In seconds, from the container's start. Time in a queue does not count.
    timeout: float
    access: Access
    # Absolute path in the container to content.
    files: Mapping[str, bytes | Path] = field(default_factory=dict)
    through_entrypoint: bool = False
    user: str | None = None
    # Output that shows that the command began, and how long to wait for it.
    sign_of_life: tuple[str, float] | None = None
    on_output: "Callable[[Container, bytes], None] | None" = None
    # On a cluster: the node that it must run on.
    node: str | None = None


@dataclass(frozen=True)
class HoldUp:
    """A cluster did not run a job, or took it away. That says nothing about the image."""

    reason: str
    remedy: str
    # True if a job that asks for no card may still run.
    is_about_cards: bool = False


@dataclass(frozen=True)
class Outcome:
    # None when the container did not start; the output then says why.
    exit_code: int | None
    output: str
    timed_out: bool = False
    # On a cluster: the node that the job was given.
    node: str | None = None
    hold_up: HoldUp | None = None

    @classmethod
    def held_up(cls, hold_up: HoldUp, node: str | None = None) -> "Outcome":
        return cls(None, hold_up.reason, node=node, hold_up=hold_up)


@dataclass(frozen=True)
class DeviceAccess:
    access: Access
    # Why the cards are out of reach; `access` is then a plain container's.
    obstacle: str | None = None
    notice: str | None = None

    @property
    def runtime(self) -> str | None:
        return self.access.runtime or ("--gpus" if self.access.gpus else None)


class ImageSource(Protocol):
    """An image that a runner is about to need."""

    @property
    def name(self) -> str:
        """Its permanent tag."""

    @property
    def content(self) -> Image: ...

    def copy_to(self, place: Place) -> None: ...

    def pinned(self) -> ImageName:
        """By digest, in a registry that it was pushed to."""


class Container(Protocol):
    def start(self) -> None: ...

    def run(self) -> Outcome:
        """Starts it, and waits for its end or its deadline."""

    def kill(self) -> None: ...

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        """Into INBOX, while it runs."""

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        """Its address for pytest-testinfra, and the variables that reaching it takes."""


class Runner(Protocol):
    """Runs a command in an image, with cards and files, and gives back its output."""

    @property
    def name(self) -> str:
        """The host's name, for evidence. On a cluster, evidence names the node instead."""

    @property
    def endpoint(self) -> str: ...

    @property
    def is_local(self) -> bool: ...

    @property
    def plain_runtime(self) -> str | None:
        """The runtime that adds no card."""

    def obtain(self, image: ImageSource) -> str:
        """Brings the image within reach of jobs, and returns their name for it."""

    def discard(self, name: str, image_id: str) -> bool:
        """Removes what `obtain` made of the `ImageSource` with that name and id. False if a container still has it."""

    def device_access(self, image: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        """`image` serves only to look at the host, where the stack needs that."""

    def created(self, job: Job) -> AbstractContextManager[Container]:
        """The container is removed on leaving, whatever has happened."""

    def launch(self, image: str, access: Access, request: RunRequest) -> Launch:
        """For `envbuild run`."""

    def remove_orphans(self) -> None:
        """Removes what a command that was killed outright has left running."""


@runtime_checkable
class Cluster(Runner, Protocol):
    """A runner whose scheduler chooses among nodes, and gives each card to one job at a time."""

    def nodes(self, access: Access) -> list[str]:
        """Those that match the selector. With no selector, those that have the cards."""

    def run_all(self, jobs: Sequence[Job]) -> list[Outcome]:
        """All at once, in one thread."""

    def run_together(self, job: Job, count: int) -> list[Outcome]:
        """On that many nodes at the same time, by rank. If one is held up, all are."""


class EngineContainer(Container, Protocol):
    """On an engine, `put` takes any path, also before the start."""

    def files_in(self, folder: str) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Name and content. Each must be read before the next is asked for."""


class EngineRunner(Runner, Protocol):
    """A runner that holds images by name, and can serve a build."""

    @property
    def platform(self) -> str: ...

    def place(self, image: str) -> Place:
        """Where an image must be for a job to find it by this name."""

    def created(self, job: Job) -> AbstractContextManager[EngineContainer]: ...


def run_job(runner: Runner, job: Job) -> Outcome:
    with runner.created(job) as container:
        return container.run()


def run_jobs(runner: Runner, jobs: Sequence[Job]) -> list[Outcome]:
    if isinstance(runner, Cluster):
        return runner.run_all(jobs)
    return [run_job(runner, job) for job in jobs]
