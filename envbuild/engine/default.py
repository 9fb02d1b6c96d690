"""Tells whether this machine has Docker. A Docker that is installed but stopped counts."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from envbuild.engine.endpoint import DEFAULT_SOCKET, context_name, find_endpoint


def has_docker(env: Mapping[str, str]) -> bool:
    if env.get("DOCKER_HOST") or context_name(env) or _is_dockers_socket(DEFAULT_SOCKET):
        return True
    docker = shutil.which("docker", path=env.get("PATH"))
    return docker is not None and not _starts_podman(Path(docker))


def has_only_podman(env: Mapping[str, str]) -> bool:
    return not has_docker(env) and shutil.which("podman", path=env.get("PATH")) is not None


def lacks_docker_socket(env: Mapping[str, str]) -> bool:
    url = find_endpoint(env).url
    return url.startswith("unix://") and not _is_dockers_socket(url)


def _is_dockers_socket(url: str) -> bool:
    path = url.removeprefix("unix://")
    # The package podman-docker links Docker's socket to Podman's.
    return os.path.lexists(path) and not os.path.realpath(path).endswith("/podman.sock")


def _starts_podman(program: Path) -> bool:
    """True for the `docker` script of the package podman-docker, and for a `docker` that is a link to podman."""
    if program.resolve().name == "podman":
        return True
    with program.open("rb") as stream:
        head = stream.read(4096)
    return head.startswith(b"#!") and re.search(rb"^exec \S*podman\b", head, re.MULTILINE) is not None
