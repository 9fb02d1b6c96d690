"""Finds the engine that the docker CLI would use, and a way for the SDK to reach it."""

import atexit
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from typing import Any

from docker.context import ContextAPI
from docker.utils import kwargs_from_env

from envbuild.errors import BadInput, Unavailable

_DEFAULT = "unix:///var/run/docker.sock"


def connect(env: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    """The endpoint's URL, and the SDK client's arguments."""
    options: dict[str, Any] = dict(kwargs_from_env(environment=env))
    if "base_url" not in options:
        context = env.get("DOCKER_CONTEXT")
        if context and not ContextAPI.get_context(context):
            hint = "Give a URL such as ssh://host, or a name from `docker context ls`."
            raise BadInput("unknown-engine", f"There is no Docker context '{context}'.", hint)
        options = ContextAPI.kwargs_from_context(environment=env) | options  # type: ignore[attr-defined, unused-ignore]
    url = str(options.get("base_url") or _DEFAULT).replace("http+unix:", "unix:")
    return url, options | {"base_url": _tunnel(url) if url.startswith("ssh://") else url}


def _tunnel(url: str) -> str:
    """A local socket that the docker CLI carries over ssh, so that ssh's own configuration and agent apply."""
    program = shutil.which("docker")
    if not program:
        raise Unavailable("no-docker-cli", f"Reaching {url} needs the docker command.", "Install the Docker CLI.")
    folder = tempfile.mkdtemp(prefix="envbuild-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{folder}/docker.sock")
    listener.listen(32)

    def serve() -> None:
        while True:
            connection, _ = listener.accept()
            with connection:
                ends = connection.fileno()
                command = [program, "--host", url, "system", "dial-stdio"]
                # In a session of its own, it outlives Ctrl-C long enough to remove our containers.
                subprocess.Popen(command, stdin=ends, stdout=ends, start_new_session=True)

    threading.Thread(target=serve, daemon=True).start()
    return f"unix://{folder}/docker.sock"
