"""A local socket that leads to a Docker engine on another host.

The docker CLI carries each connection over ssh, so that the user's ssh configuration and agent apply.
"""

import shutil
import socket
import subprocess
import tempfile
import threading
import weakref
from contextlib import suppress

from envbuild.engine.endpoint import docker_program

_BACKLOG = 32


class SshTunnel:
    def __init__(self, engine_url: str) -> None:
        command = [docker_program(), "--host", engine_url, "system", "dial-stdio"]
        folder = tempfile.mkdtemp(prefix="envbuild-")
        listener = socket.socket(socket.AF_UNIX)
        # This also cleans up after a tunnel that nobody closes.
        self._finalizer = weakref.finalize(self, _remove, listener, folder)
        listener.bind(f"{folder}/docker.sock")
        listener.listen(_BACKLOG)
        self.url = f"unix://{folder}/docker.sock"
        threading.Thread(target=_serve, args=(listener, command), daemon=True).start()

    def close(self) -> None:
        self._finalizer()


def _serve(listener: socket.socket, command: list[str]) -> None:
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            # The tunnel has been closed.
            return
        with connection:
            descriptor = connection.fileno()
            # In a session of its own, the program outlives Ctrl-C long enough to remove our containers.
            process = subprocess.Popen(command, stdin=descriptor, stdout=descriptor, start_new_session=True)
        # A child that nobody waits for stays in the process table.
        threading.Thread(target=process.wait, daemon=True).start()


def _remove(listener: socket.socket, folder: str) -> None:
    # On Linux, closing a socket does not wake the thread that waits in `accept`.
    with suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)
    listener.close()
    shutil.rmtree(folder, ignore_errors=True)
