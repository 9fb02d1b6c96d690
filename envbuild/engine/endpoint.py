"""Finds the engine that the docker CLI would use, and a way for the SDK to reach it."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from docker.tls import TLSConfig
from docker.utils import kwargs_from_env

from envbuild.errors import BadInput, Unavailable
from envbuild.model.urls import Url

DEFAULT_SOCKET = "unix:///var/run/docker.sock"


def find(env: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    options: dict[str, Any] = dict(kwargs_from_env(environment=env))
    if "base_url" not in options:
        options |= _context(env)
    url = options.get("base_url", DEFAULT_SOCKET)
    parsed = Url.parse(url)
    if parsed.login and parsed.login[1]:
        hint = "Docker takes none there. Use an ssh key, or a context with TLS certificates."
        raise BadInput("unknown-engine", f"The URL of the engine at {parsed} holds a password.", hint)
    return url, options


def config_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("DOCKER_CONFIG") or Path.home() / ".docker")


def context_name(env: Mapping[str, str]) -> str | None:
    name = env.get("DOCKER_CONTEXT") or _current_context(config_folder(env) / "config.json")
    return name if name != "default" else None


def _context(env: Mapping[str, str]) -> dict[str, Any]:
    """The SDK finds no context unless there is also a config.json, which `docker context create` does not write."""
    folder, name = config_folder(env), context_name(env)
    if not name:
        return {}
    key = hashlib.sha256(name.encode()).hexdigest()
    try:
        endpoint = json.loads((folder / "contexts/meta" / key / "meta.json").read_bytes())["Endpoints"]["docker"]
    except (OSError, ValueError, KeyError):
        hint = "Give a URL such as ssh://host, or a name from `docker context ls`."
        raise BadInput("unknown-engine", f"There is no Docker context '{name}'.", hint) from None
    pems = {path.stem: str(path) for path in (folder / "contexts/tls" / key / "docker").glob("*.pem")}
    client = (pems["cert"], pems["key"]) if {"cert", "key"} <= pems.keys() else None
    skips_verifying = bool(endpoint.get("SkipTLSVerify"))
    tls = TLSConfig(client, pems.get("ca"), not skips_verifying) if pems or skips_verifying else False
    return {"base_url": endpoint["Host"], "tls": tls}


def _current_context(config: Path) -> str | None:
    # As for the docker CLI, a file that is absent, empty or another user's names none.
    text = config.read_bytes().strip() if os.access(config, os.R_OK) else b""
    try:
        name: str | None = json.loads(text or "{}").get("currentContext")
    except ValueError as error:
        hint = "Correct it, or name the engine in DOCKER_HOST."
        raise BadInput("unknown-engine", f"{config} is not valid JSON: {error}.", hint) from None
    return name


def docker_program() -> str:
    program = shutil.which("docker")
    if not program:
        raise Unavailable("no-docker-cli", "There is no docker command on PATH.", "Install the Docker CLI.")
    return program
