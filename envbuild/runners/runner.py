"""The protocols that runners implement, and the values that they take and return."""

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

# The folder that holds a job's files, inside its container.
WORK = "/.envbuild"
# The only folder to which files can be added while the container runs.
INBOX = f"{WORK}/inbox"
# A cluster sets these variables in each container of a multi-node job. The first node's rank is 0.
NODE_RANK = "ENVBUILD_NODE_RANK"
FIRST_NODE_ADDRESS = "ENVBUILD_FIRST_NODE_ADDRESS"
# The exit code of a container that was killed: 128 + SIGKILL.
KILLED = 137


@dataclass(frozen=True)
class Access:
    """What a container gets from its host: runtime, devices, mounts and network."""

    runtime: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    devices: Sequence[str] = ()
    # As for `docker run --volume`: SOURCE:TARGET[:ro].
    mounts: Sequence[str] = ()
    # As for `docker run --gpus`: "all", or card numbers with commas between them.
    gpus: str | None = None
    shm_size: str | None = None
    network: str = "none"
    # If this is False, Docker does not write /etc/hosts and similar files. The container then starts a fifth sooner.
    set_up_network: bool = True
    # The scheduler's name for the cards, and how many cards the job asks for.
    resource: str | None = None
    cards: int = 0


@dataclass(frozen=True)
class Job:
    # The name that `Runner.obtain` returned.
    image: str
    command: Sequence[str]
    # In seconds, from the container's start. Time in a queue does not count.
    timeout: float
    access: Access
    # Each key is an absolute path in the container. Each value is the content, or a file that holds it.
    files: Mapping[str, bytes | Path] = field(default_factory=dict)
    through_entrypoint: bool = False
    user: str | None = None
    # A text and a number of seconds. The job times out if it has not printed the text within that time.
    sign_of_life: tuple[str, float] | None = None
    on_output: "Callable[[Container, bytes], None] | None" = None
    # On a cluster, the node that the job must run on.
    node: str | None = None


@dataclass(frozen=True)
class NotRunReason:
    """Why a job was not started, or was evicted. This is not a failure of the image."""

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
    # On a cluster, the node that the job was given.
    node: str | None = None
    not_run_reason: NotRunReason | None = None

    @classmethod
    def not_run(cls, not_run_reason: NotRunReason, node: str | None = None) -> "Outcome":
        return cls(None, not_run_reason.reason, node=node, not_run_reason=not_run_reason)


@dataclass(frozen=True)
class DeviceAccess:
    """How a container gets its cards, or why it cannot."""

    access: Access
    # Why the container cannot have cards. `access` then describes a container with no cards.
    obstacle: str | None = None
    # A warning for the user.
    notice: str | None = None

    @property
    def runtime(self) -> str | None:
        """The runtime that evidence records."""
        if self.access.runtime:
            return self.access.runtime
        if self.access.gpus:
            return "--gpus"
        return None


class ImageSource(Protocol):
    """An image that a runner is about to need."""

    @property
    def name(self) -> str:
        """The image's permanent tag."""

    @property
    def content(self) -> Image: ...

    def copy_to(self, place: Place) -> None: ...

    def pinned(self) -> ImageName:
        """The image's name with its digest, in a registry that it was pushed to."""


class Container(Protocol):
    def start(self) -> None: ...

    def run(self) -> Outcome:
        """Start the container, and wait until it exits or times out."""

    def kill(self) -> None: ...

    def put(self, files: Mapping[str, bytes | Path]) -> None:
        """Add files to INBOX while the container runs."""

    def testinfra_host(self) -> tuple[str, Mapping[str, str]]:
        """The container's address for pytest-testinfra, and the environment that pytest needs to connect."""


class Runner(Protocol):
    """Runs a command in an image, with cards and files, and returns its output."""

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
        """Make the image available to jobs, and return the name to use as `Job.image`."""

    def discard(self, name: str, image_id: str) -> bool:
        """Undo `obtain` for the `ImageSource` with this name and id. Return False if a container still uses it."""

    def device_access(self, image: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        """Work out how a container gets its cards. A runner may start `image` to list a remote host's devices."""

    def created(self, job: Job) -> AbstractContextManager[Container]:
        """Create a container, and remove it when the block ends, even after an error."""

    def launch(self, image: str, access: Access, request: RunRequest) -> Launch:
        """Prepare a container for a user's own command, as `envbuild run` does."""

    def remove_orphans(self) -> None:
        """Remove the containers and jobs that a killed envbuild process has left behind."""


@runtime_checkable
class Cluster(Runner, Protocol):
    """A runner whose scheduler chooses among nodes, and gives each card to one job at a time."""

    def nodes(self, access: Access) -> list[str]:
        """The nodes that match --selector. With no selector, the nodes that have the cards."""

    def run_all(self, jobs: Sequence[Job]) -> list[Outcome]:
        """Submit all the jobs at once, and watch them from one thread."""

    def run_together(self, job: Job, count: int) -> list[Outcome]:
        """Run one job on `count` nodes at the same time, and return the outcomes by rank.

        If the job is held up on one node, every outcome reports that.
        """


class EngineContainer(Container, Protocol):
    """A container on Docker or Podman. Here `put` takes any path, and also works before the start."""

    def files_in(self, folder: str) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Yield the name and content of each file. Read each content before you ask for the next file."""


class EngineRunner(Runner, Protocol):
    """A runner that also stores images by name, so that builds can use it."""

    @property
    def platform(self) -> str: ...

    def place(self, image: str) -> Place:
        """The place to copy an image to, so that jobs find it under this name."""

    def created(self, job: Job) -> AbstractContextManager[EngineContainer]: ...


def run_job(runner: Runner, job: Job) -> Outcome:
    with runner.created(job) as container:
        return container.run()


def run_jobs(runner: Runner, jobs: Sequence[Job]) -> list[Outcome]:
    if isinstance(runner, Cluster):
        return runner.run_all(jobs)
    return [run_job(runner, job) for job in jobs]
