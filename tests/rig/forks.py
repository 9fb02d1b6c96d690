"""Starts envbuild as a fork of a server that has imported it, since imports are most of a short command.

The fork is a real process, with its own id, environment, folder, pipes, signals and exit code.
"""

import itertools
import json
import os
import select
import socket
import subprocess
import sys
import threading
from pathlib import Path

# Python or the C library reads these as a process starts, which is too early for a fork.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
# Forks share their server's hash seed. With two in turn, output that depends on a set's order still differs.
_SERVERS = 2


def _start_up_variables(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


class Forks:
    def __init__(self, env):
        self._env, self._servers, self._turns = env, [], itertools.count()
        self._starting = threading.Lock()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.stop()

    def can_start(self, env):
        return _start_up_variables(env) == _start_up_variables(self._env)

    def start(self, arguments, cwd, env):
        with self._starting:
            self._servers = self._servers or [_Server(self._env) for _ in range(_SERVERS)]
        return _Fork(self._servers[next(self._turns) % _SERVERS], arguments, cwd, env)


class _Server:
    def __init__(self, env):
        self.requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tests.rig.fork_server", str(theirs.fileno())],
                cwd=Path(__file__).parents[2],
                env=env,
                pass_fds=[theirs.fileno()],
                # Python sets up its streams by what they are, and a fork's are pipes.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )

    def stop(self):
        """Gives what it has said."""
        self.requests.close()
        return self._process.communicate()[1]


class _Fork(subprocess.Popen):
    """Its parent is the server, which sends the exit code."""

    def __init__(self, server, arguments, cwd, env):
        self._server, self._asking = server, threading.Lock()
        self._command = {"arguments": arguments, "cwd": cwd, "env": env}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        super().__init__(["envbuild", *arguments], text=True, **pipes)

    def _execute_child(self, *details):
        ends = details[10:16]
        stdin, _, _, stdout, _, stderr = ends
        self._answers, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        request = json.dumps(self._command, default=os.fspath).encode()
        try:
            with theirs:
                socket.send_fds(self._server.requests, [request], [theirs.fileno(), stdin, stdout, stderr])
            self.pid = int(self._answers.recv(32))
        except (OSError, ValueError):
            raise AssertionError(f"the fork server has ended:\n{self._server.stop()}") from None
        self._close_pipe_fds(*ends)

    def poll(self):
        return self._exit_code_within(0)

    def wait(self, timeout=None):
        if self._exit_code_within(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def _exit_code_within(self, seconds):
        # Not select.select, which refuses a descriptor above 1023.
        waiting = select.poll()
        waiting.register(self._answers, select.POLLIN)
        if self.returncode is None and waiting.poll(None if seconds is None else max(seconds, 0) * 1000):
            # Another thread may be waiting too.
            with self._asking:
                if self.returncode is None:
                    self.returncode = int(self._answers.recv(32))
        return self.returncode

    def __del__(self):
        self._answers.close()
