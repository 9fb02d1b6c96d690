"""The entry point, and the one place where errors become output and exit codes."""

import copy
import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import typer

from envbuild import tasks

from envbuild.cli import matrix_commands, container_commands, record_commands, release_commands, host_commands  # noqa: F401  # isort: skip
from envbuild.cli.app import app, console
from envbuild.cli.output import Reply, show
from envbuild.errors import INTERRUPTED, BadInput, EnvbuildError, Interrupted, explain


def _interrupt(*_: object) -> None:
    # A second signal must not cut short the removal of our containers.
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _app_for(arguments: list[str]) -> typer.Typer:
    """With only the command that is named: typer would first inspect the options of them all."""
    narrowed = copy.copy(app)
    narrowed.registered_commands = [
        command
        for command in app.registered_commands
        if command.callback and [command.name or command.callback.__name__] == arguments[:1]
    ]
    return narrowed if narrowed.registered_commands else app


def _dispatch(arguments: list[str]) -> Reply:
    try:
        answer = _app_for(arguments)(arguments, prog_name="envbuild", standalone_mode=False)
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)()
        if not arguments:
            return Reply(text=[message], error=BadInput("usage", "Name a command."))
        command = getattr(getattr(error, "ctx", None), "command_path", "envbuild")
        return Reply(error=BadInput("usage", message, f"See `{command} --help`."))
    except (KeyboardInterrupt, typer.Abort):
        answer = INTERRUPTED
    except Exception as error:
        if os.environ.get("ENVBUILD_TRACEBACK") and not isinstance(error, EnvbuildError):
            raise
        return Reply(error=explain(error))
    if answer == INTERRUPTED:
        tasks.interrupt()
        return Reply(error=Interrupted())
    if not isinstance(answer, Reply):
        sys.exit(answer)
    return answer


def main() -> NoReturn:
    # Looking for plugins reads every installed package's metadata.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    for number in _SIGNALS:
        # Under nohup, a hang-up is to be ignored.
        if number != getattr(signal, "SIGHUP", None) or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:]
    try:
        reply = _dispatch(arguments)
    finally:
        console.close()
    with suppress(BrokenPipeError):
        show(reply, console.warnings, as_json="--json" in arguments and arguments[0] != "run")
    # Nothing is worth collecting at exit.
    gc.freeze()
    sys.exit(reply.error.exit_code if reply.error else 0)
