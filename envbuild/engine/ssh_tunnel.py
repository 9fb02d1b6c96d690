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
        # The server's thread must not refer to the tunnel, or a tunnel that nobody closes would never be collected.
        self._server = _Server([docker_program(), "--host", engine_url, "system", "dial-stdio"])
        self._finalizer = weakref.finalize(self, self._server.close)
        self.url = f"unix://{self._server.start()}"

    @property
    def last_error(self) -> str:
        """Why the last connection failed, in the words of ssh and the docker CLI. Empty if it did not fail."""
        return self._server.last_error

    def close(self) -> None:
        self._finalizer()


class _Server:
    """Runs a command for each connection, with the connection as its stdin and stdout."""

    def __init__(self, command: list[str]) -> None:
        self.last_error = ""
        self._command = command
        self._folder = tempfile.mkdtemp(prefix="envbuild-")
        self._listener = socket.socket(socket.AF_UNIX)

    def start(self) -> str:
        """Return the path of the socket."""
        path = f"{self._folder}/docker.sock"
        self._listener.bind(path)
        self._listener.listen(_BACKLOG)
        threading.Thread(target=self._accept_connections, daemon=True).start()
        return path

    def close(self) -> None:
        # On Linux, closing a socket does not wake the thread that waits in `accept`.
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _accept_connections(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                # The tunnel has been closed.
                return
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        # The connection stays open until `last_error` is set, so the client finds the error when it sees the end.
        with connection, tempfile.TemporaryFile() as stderr:
            descriptor = connection.fileno()
            # In a session of its own, the program outlives Ctrl-C long enough to remove our containers.
            exit_code = subprocess.call(
                self._command, stdin=descriptor, stdout=descriptor, stderr=stderr, start_new_session=True
            )
            stderr.seek(0)
            self.last_error = stderr.read().decode(errors="replace").strip() if exit_code else ""
