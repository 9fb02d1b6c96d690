"""The entry point, and the one place where errors become output and exit codes."""

import copy
import gc
import io
import os
import sys
import threading
from typing import NoReturn, TextIO

import typer

from envbuild import tasks

# In the order of --help.
from envbuild.cli import matrix_commands, container_commands, record_commands  # noqa: F401  # isort: skip
from envbuild.cli import list_command, report_command  # noqa: F401  # isort: skip
from envbuild.cli import bisect_command  # noqa: F401  # isort: skip
from envbuild.cli import release_commands, cluster_commands, host_commands  # noqa: F401  # isort: skip
from envbuild.cli import transfer_commands  # noqa: F401  # isort: skip
from envbuild.cli.app import app, console
from envbuild.cli.output import Reply, show, show_error
from envbuild.cli.signals import end_on_signals
from envbuild.errors import INTERRUPTED, BadInput, EnvbuildError, Interrupted, Unavailable, explain, is_disk_full
from envbuild.model.urls import without_secrets

# Taken once, by the main thread or by the one that ends a stuck command.
_answering = threading.Lock()


def _app_for(arguments: list[str]) -> typer.Typer:
    """With only the command that is named: typer would first inspect the options of them all."""
    narrowed = copy.copy(app)
    narrowed.registered_commands = [
        command
        for command in app.registered_commands
        if command.callback and [command.name or command.callback.__name__] == arguments[:1]
    ]
    return narrowed if narrowed.registered_commands else app


def _dispatch(arguments: list[str]) -> Reply | None:
    """None after --help or --version, which print for themselves."""
    try:
        answer = _app_for(arguments)(arguments, prog_name="envbuild", standalone_mode=False)
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)()
        if not arguments:
            return Reply(text=[message], error=BadInput("usage", "Name a command."))
        for argument in arguments:
            message = message.replace(argument, without_secrets(argument))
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
    return answer if isinstance(answer, Reply) else None


def _answer(reply: Reply | None, arguments: list[str]) -> int:
    """Prints the reply, unless one has been printed. Returns the exit code."""
    if not _answering.acquire(blocking=False):
        return INTERRUPTED
    console.close()
    error = reply.error if reply else None
    try:
        if reply:
            show(reply, console.warnings, as_json=_wants_json(arguments))
        sys.stdout.flush()
    except BrokenPipeError:
        _abandon(sys.stdout)
    except OSError as failure:
        _abandon(sys.stdout)
        error = _output_error(failure, error)
    try:
        if error:
            show_error(error)
        sys.stderr.flush()
    except OSError:
        _abandon(sys.stderr)
    return error.exit_code if error else 0


def _wants_json(arguments: list[str]) -> bool:
    """What follows `--` is the user's own command."""
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return "--json" in own and own[0] != "run"


def _output_error(failure: OSError, earlier: EnvbuildError | None) -> EnvbuildError:
    """The command's own error goes first, unless it is this same trouble."""
    if earlier and earlier.code != "disk-full":
        return earlier
    hint = "What the command did is done; only its output is lost."
    if is_disk_full(failure):
        return Unavailable("disk-full", "No space is left for standard output.", hint)
    return Unavailable("system", f"Cannot write to standard output: {failure.strerror}.", hint)


def _abandon(stream: TextIO) -> None:
    """Python would try to write the rest at exit, complain, and change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main() -> NoReturn:
    # Looking for plugins reads every installed package's metadata.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:]
    try:
        end_on_signals(lambda: _answer(Reply(error=Interrupted()), arguments))
        exit_code = _answer(_dispatch(arguments), arguments)
    except KeyboardInterrupt:
        exit_code = _answer(Reply(error=Interrupted()), arguments)
    finally:
        console.close()
    # Nothing is worth collecting at exit.
    gc.freeze()
    sys.exit(exit_code)
