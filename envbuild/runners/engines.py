"""Opens Docker or Podman with its builder and its runner, and chooses the default engine."""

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
    # The runner is made on first use. It needs the home, and `doctor` must check an engine even if the home is damaged.
    runner: Callable[[], EngineRunner]

    def close(self) -> None:
        self.engine.close()


def _open_docker(address: str | None, store: Callable[[], StorePlace], progress: Progress) -> OpenEngine:
    engine = DockerEngine(address, progress)
    runner = _made_once(lambda: DockerRunner(EngineImages(engine, store())))
    return OpenEngine(engine, DockerBuilder(engine), runner)


def _open_podman(address: str | None, store: Callable[[], StorePlace], progress: Progress) -> OpenEngine:
    engine = PodmanEngine(address or PODMAN, progress)
    runner = _made_once(lambda: PodmanRunner(EngineImages(engine, store())))
    return OpenEngine(engine, PodmanBuilder(engine), runner)


# The keys are the titles of kinds.
_OPENERS = {"Docker": _open_docker, "Podman": _open_podman}


def _made_once(make: Callable[[], EngineRunner]) -> Callable[[], EngineRunner]:
    once = Once()
    return lambda: once.do("runner", make)


def open_engine(address: str | None, store: Callable[[], StorePlace], progress: Progress) -> OpenEngine:
    """With no address, open the engine that the docker CLI would use."""
    opener = _OPENERS[kind_of(address).title]
    return opener(address, store, progress)


def can_build(address: str | None) -> bool:
    return kind_of(address).title in _OPENERS


def default_address(env: Mapping[str, str]) -> str | None:
    """The address of the default engine. None means the engine that the docker CLI would use."""
    address = env.get(_VARIABLE)
    if not address:
        return PODMAN if has_only_podman(env) else None
    try:
        title = kind_of(address).title
    except BadInput as error:
        raise BadInput(error.code, f"{_VARIABLE} is wrong. {error.message}", _HINT) from None
    if title not in _OPENERS:
        message = f"{_VARIABLE} names {title}, which can neither build images nor keep channels."
        raise BadInput("unknown-engine", message, _HINT)
    return address


def stands_in_for_docker(address: str | None, env: Mapping[str, str]) -> bool:
    """True if checks run on Podman, the user has chosen no default engine, and Docker has no socket here."""
    return address == PODMAN and not env.get(_VARIABLE) and lacks_docker_socket(env)
