"""The kinds of runner, by the scheme of their address. A runner's module is imported only when it is used."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from envbuild.errors import BadInput
from envbuild.places.store import StorePlace
from envbuild.progress import Progress
from envbuild.runners.options import Site
from envbuild.runners.runner import EngineRunner, Runner


@dataclass(frozen=True)
class RunnerContext:
    """Everything that a runner may need when it is opened."""

    # None means the default engine.
    address: str | None
    site: Site
    home: Path
    store: StorePlace
    progress: Progress
    # Returns the runner of the Docker or Podman at this address, which the whole command shares.
    engine_runner: Callable[[], EngineRunner]


@dataclass(frozen=True)
class Kind:
    title: str
    # A module of this package that has a function `open_runner(context)`.
    module: str
    # The flags of `Site` that this kind accepts.
    flags: Collection[str] = ()
    # True if this kind can get an image only from a registry.
    pulls_images: bool = False
    # True if this kind also builds images and holds them. Its module then has a function `open_engine` too.
    can_build: bool = False

    def load(self) -> ModuleType:
        return import_module(f"envbuild.runners.{self.module}")


_DOCKER = Kind("Docker", "docker", can_build=True)
_CLUSTER_FLAGS = ("--resource", "--cards", "--selector", "--wait")
KINDS = {
    "kubernetes": Kind("Kubernetes", "kubernetes.runner", (*_CLUSTER_FLAGS, "--pod-template"), pulls_images=True),
    "slurm": Kind("Slurm", "slurm.runner", _CLUSTER_FLAGS),
    "apptainer": Kind("Apptainer", "apptainer.runner"),
    "podman": Kind("Podman", "podman", ("--resource",), can_build=True),
}
_DOCKER_SCHEMES = ("unix", "tcp", "ssh", "http", "https", "http+unix", "npipe")


def kind_of(address: str | None) -> Kind:
    """An address with no scheme is the name of a Docker context."""
    scheme, separator, _ = (address or "").partition("://")
    if not separator or scheme in _DOCKER_SCHEMES:
        return _DOCKER
    if scheme not in KINDS:
        known = ", ".join(f"{name}://" for name in (*KINDS, "ssh", "tcp", "unix"))
        raise BadInput("unknown-engine", f"No engine has an address that begins {scheme}://.", f"Use one of: {known}.")
    return KINDS[scheme]


def open_runner(context: RunnerContext) -> Runner:
    kind = kind_of(context.address)
    for flag in context.site.flags:
        if flag not in kind.flags:
            schemes = [f"{scheme}://" for scheme, other in KINDS.items() if flag in other.flags]
            hint = f"It needs --engine {' or '.join(schemes)}."
            raise BadInput("usage", f"{flag} does not apply to {kind.title}.", hint)
    runner: Runner = kind.load().open_runner(context)
    return runner
