"""The kinds of runner, by the scheme of their address. Each is imported only when it is used."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from envbuild.errors import BadInput
from envbuild.places.store import StorePlace
from envbuild.progress import Progress
from envbuild.runners.options import Site
from envbuild.runners.runner import EngineRunner, Runner


@dataclass(frozen=True)
class RunnerContext:
    """What a runner may need of the command that opens it."""

    # None: the default engine.
    address: str | None
    site: Site
    home: Path
    store: StorePlace
    progress: Progress
    # The engine at this address, which the whole command shares.
    engine_runner: Callable[[], EngineRunner]


@dataclass(frozen=True)
class Kind:
    title: str
    # In this package. It has `open_runner(context)`.
    module: str
    # Those of `Site` that it takes.
    flags: Collection[str] = ()
    # True if an image reaches it only through a registry.
    pulls_images: bool = False


_DOCKER = Kind("Docker", "docker")
_CLUSTER_FLAGS = ("--resource", "--cards", "--selector", "--wait")
KINDS = {
    "kubernetes": Kind("Kubernetes", "kubernetes.runner", (*_CLUSTER_FLAGS, "--pod-template"), pulls_images=True),
    "slurm": Kind("Slurm", "slurm.runner", _CLUSTER_FLAGS),
    "apptainer": Kind("Apptainer", "apptainer.runner"),
    "podman": Kind("Podman", "podman", ("--resource",)),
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
            takers = " or ".join(f"{scheme}://" for scheme, other in KINDS.items() if flag in other.flags)
            raise BadInput("usage", f"{flag} does not apply to {kind.title}.", f"It needs --engine {takers}.")
    runner: Runner = import_module(f"envbuild.runners.{kind.module}").open_runner(context)
    return runner
