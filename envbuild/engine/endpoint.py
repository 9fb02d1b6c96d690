"""Finds the Docker engine that the docker CLI would use, and its TLS settings."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from docker.tls import TLSConfig
from docker.utils import kwargs_from_env

from envbuild.errors import BadInput, Unavailable
from envbuild.model.urls import Url

DEFAULT_SOCKET = "unix:///var/run/docker.sock"


@dataclass(frozen=True)
class Endpoint:
    url: str
    tls: TLSConfig | None = None


def find_endpoint(env: Mapping[str, str]) -> Endpoint:
    """DOCKER_HOST comes first, then the current context, and then the default socket."""
    sdk_options = kwargs_from_env(environment=env)
    if "base_url" in sdk_options:
        endpoint = Endpoint(sdk_options["base_url"], sdk_options.get("tls"))
    elif context := context_name(env):
        endpoint = _read_context(config_folder(env), context)
    else:
        endpoint = Endpoint(DEFAULT_SOCKET, sdk_options.get("tls"))
    _refuse_password(Url.parse(endpoint.url))
    return endpoint


def _refuse_password(url: Url) -> None:
    if url.login and url.login[1]:
        hint = "Docker does not accept a password there. Use an ssh key, or a context with TLS certificates."
        raise BadInput("unknown-engine", f"The URL of the engine at {url} holds a password.", hint)


def config_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("DOCKER_CONFIG") or Path.home() / ".docker")


def context_name(env: Mapping[str, str]) -> str | None:
    """The name of the current Docker context, or None for the default context."""
    name = env.get("DOCKER_CONTEXT") or _current_context(config_folder(env) / "config.json")
    return name if name != "default" else None


def _current_context(config: Path) -> str | None:
    # Like the docker CLI, ignore a file that is missing, unreadable or empty.
    if not os.access(config, os.R_OK):
        return None
    text = config.read_bytes().strip()
    if not text:
        return None
    try:
        name: str | None = json.loads(text).get("currentContext")
    except ValueError as error:
        hint = "Correct it, or name the engine in DOCKER_HOST."
        raise BadInput("unknown-engine", f"{config} is not valid JSON: {error}.", hint) from None
    return name


def _read_context(config: Path, name: str) -> Endpoint:
    # The SDK can read contexts, but only if there is a config.json, which `docker context create` does not write.
    context_id = hashlib.sha256(name.encode()).hexdigest()
    meta_file = config / "contexts/meta" / context_id / "meta.json"
    try:
        settings = json.loads(meta_file.read_bytes())["Endpoints"]["docker"]
    except (OSError, ValueError, KeyError):
        hint = "Give a URL such as ssh://host, or a name from `docker context ls`."
        raise BadInput("unknown-engine", f"There is no Docker context '{name}'.", hint) from None
    tls_folder = config / "contexts/tls" / context_id / "docker"
    return Endpoint(settings["Host"], _read_tls(tls_folder, verify=not settings.get("SkipTLSVerify")))


def _read_tls(folder: Path, *, verify: bool) -> TLSConfig | None:
    pem_files = {path.stem: str(path) for path in folder.glob("*.pem")}
    if verify and not pem_files:
        return None
    client_cert = None
    if "cert" in pem_files and "key" in pem_files:
        client_cert = (pem_files["cert"], pem_files["key"])
    return TLSConfig(client_cert=client_cert, ca_cert=pem_files.get("ca"), verify=verify)


def docker_program() -> str:
    program = shutil.which("docker")
    if not program:
        raise Unavailable("no-docker-cli", "There is no docker command on PATH.", "Install the Docker CLI.")
    return program
