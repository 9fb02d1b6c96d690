"""The kinds of engine: the runners that also hold images and build them. And which of them is the default."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from envbuild.buildkit.build import Builder
from envbuild.buildkit.docker import DockerBuilder
from envbuild.buildkit.podman import PodmanBuilder
from envbuild.engine.client import Engine
from envbuild.engine.default import has_only_podman, lacks_docker_socket
from envbuild.engine.docker import DockerEngine
from envbuild.engine.podman import PodmanEngine
from envbuild.engine.podman_program import ADDRESS as PODMAN
from envbuild.errors import BadInput
from envbuild.places.engine_images import EngineImages
from envbuild.places.store import StorePlace
from envbuild.progress import Progress
from envbuild.runners.docker import DockerRunner
from envbuild.runners.kinds import kind_of
from envbuild.runners.podman import PodmanRunner
from envbuild.runners.runner import EngineRunner
from envbuild.tasks import Once

_VARIABLE = "ENVBUILD_ENGINE"
_HINT = f"Set {_VARIABLE} to {PODMAN}, a Docker URL or a Docker context. Name a cluster with --engine."


@dataclass(frozen=True)
class OpenEngine:
    engine: Engine
    builder: Builder
    # Only a runner needs the home, and `doctor` looks at the engine even if the home is damaged.
    runner: Callable[[], EngineRunner]

    def close(self) -> None:
        self.engine.close()


def _docker(address: str | None, store: Callable[[], StorePlace], progress: Progress) -> OpenEngine:
    engine = DockerEngine(address, progress)
    return OpenEngine(engine, DockerBuilder(engine), _shared(lambda: DockerRunner(EngineImages(engine, store()))))


def _podman(address: str | None, store: Callable[[], StorePlace], progress: Progress) -> OpenEngine:
    engine = PodmanEngine(address or PODMAN, progress)
    return OpenEngine(engine, PodmanBuilder(engine), _shared(lambda: PodmanRunner(EngineImages(engine, store()))))


_ENGINES = {"Docker": _docker, "Podman": _podman}


def _shared(make: Callable[[], EngineRunner]) -> Callable[[], EngineRunner]:
    once = Once()
    return lambda: once.do("runner", make)


def open_engine(address: str | None, store: Callable[[], StorePlace], progress: Progress) -> OpenEngine:
    """With no address, the engine that the docker CLI would use."""
    return _ENGINES[kind_of(address).title](address, store, progress)


def default_address(env: Mapping[str, str]) -> str | None:
    address = env.get(_VARIABLE)
    if not address:
        return PODMAN if has_only_podman(env) else None
    try:
        title = kind_of(address).title
    except BadInput as error:
        raise BadInput(error.code, f"{_VARIABLE} is wrong. {error.message}", _HINT) from None
    if title not in _ENGINES:
        message = f"{_VARIABLE} names {title}, which can neither build images nor keep channels."
        raise BadInput("unknown-engine", message, _HINT)
    return address


def stands_in_for_docker(address: str | None, env: Mapping[str, str]) -> bool:
    return address == PODMAN and not env.get(_VARIABLE) and lacks_docker_socket(env)
