"""Imports envbuild once, and forks for each command: python -m tests.rig.fork_server SOCKET-DESCRIPTOR

A request is a command as JSON, with four descriptors: a socket for the answers, and the three standard streams.
The answers are the process id, and later the exit code. The server ends when its socket is closed.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import sys

# What envbuild imports only when it needs it, and needs often. A name that is missing here costs only time.
_LIBRARIES = ("encodings.idna", "encodings.cp437", "jinja2", "netrc", "pydantic.type_adapter")
_LONGEST_REQUEST = 1 << 20


def _preload():
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # First, because it registers the commands in their order.
    importlib.import_module("envbuild.cli.main")
    for module in pkgutil.walk_packages(sys.modules["envbuild"].__path__, "envbuild."):
        if {"probes", "scripts", "__main__"}.isdisjoint(module.name.split(".")):
            importlib.import_module(module.name)
    for name in _LIBRARIES:
        importlib.import_module(name)
    _build_models(sys.modules["pydantic"].BaseModel)
    _compile_templates()
    # A collection in a fork would copy every page.
    gc.freeze()


def _build_models(parent):
    for model in parent.__subclasses__():
        if model.__module__.startswith("envbuild."):
            model.model_rebuild(raise_errors=False)
        _build_models(model)


def _compile_templates():
    from envbuild.buildkit.templating import _loader
    from envbuild.resources import DATA

    for path in (DATA / "Dockerfile.base", *(DATA / "templates").glob("*.j2")):
        _loader().environment.get_template(path.name)


def _serve(requests):
    """Returns only in a fork, with its command and streams."""
    running = {}
    while True:
        for ready in select.select([requests, *running], [], [])[0]:
            if ready is not requests:
                pid, answers = running.pop(ready)
                _answer(answers, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(answers)
                os.close(ready)
                continue
            message, descriptors, _, _ = socket.recv_fds(requests, _LONGEST_REQUEST, 4)
            if not message:
                os._exit(0)
            answers, *streams = descriptors
            if not (pid := os.fork()):
                requests.close()
                return json.loads(message), streams
            for stream in streams:
                os.close(stream)
            running[os.pidfd_open(pid)] = pid, answers
            _answer(answers, pid)


def _answer(descriptor, number):
    # A test need not wait for what it has started.
    with contextlib.suppress(OSError):
        os.write(descriptor, str(number).encode())


def _become(command, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(command["cwd"])
    os.environ.clear()
    os.environ.update(command["env"])
    sys.argv[1:] = command["arguments"]


def main():
    # Ctrl-C in a terminal is for the tests and their commands.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_codes = []
    # Registered first, it runs last: after envbuild's threads and hooks, and before the slow freeing of all modules.
    atexit.register(_leave, exit_codes)
    _preload()
    _become(*_serve(socket.socket(fileno=int(sys.argv[1]))))
    try:
        sys.modules["envbuild.cli.main"].main()
    except SystemExit as ending:
        exit_codes.append(ending.code)
        raise


def _leave(exit_codes):
    if exit_codes and isinstance(exit_codes[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_codes[0])


if __name__ == "__main__":
    main()
