"""Opens Docker or Podman, and chooses the default engine."""

from collections.abc import Callable, Mapping

from envbuild.engine.default import has_only_podman, lacks_docker_socket
from envbuild.engine.podman_program import ADDRESS as PODMAN
from envbuild.errors import BadInput
from envbuild.places.store import StorePlace
from envbuild.progress import Progress
from envbuild.runners.kinds import kind_of
from envbuild.runners.open_engine import OpenEngine

_VARIABLE = "ENVBUILD_ENGINE"
_HINT = f"Set {_VARIABLE} to {PODMAN}, a Docker URL or a Docker context. Name a cluster with --engine."


def open_engine(address: str | None, store: Callable[[], StorePlace], progress: Progress) -> OpenEngine:
    """With no address, open the engine that the docker CLI would use."""
    opened: OpenEngine = kind_of(address).load().open_engine(address, store, progress)
    return opened


def default_address(env: Mapping[str, str]) -> str | None:
    """The address of the default engine. None means the engine that the docker CLI would use."""
    address = env.get(_VARIABLE)
    if not address:
        return PODMAN if has_only_podman(env) else None
    try:
        kind = kind_of(address)
    except BadInput as error:
        raise BadInput(error.code, f"{_VARIABLE} is wrong. {error.message}", _HINT) from None
    if not kind.can_build:
        message = f"{_VARIABLE} names {kind.title}, which can neither build images nor keep channels."
        raise BadInput("unknown-engine", message, _HINT)
    return address


def stands_in_for_docker(address: str | None, env: Mapping[str, str]) -> bool:
    """True if checks run on Podman, the user has chosen no default engine, and Docker has no socket here."""
    return address == PODMAN and not env.get(_VARIABLE) and lacks_docker_socket(env)
