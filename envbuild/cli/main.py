"""The entry point, and the one place where errors become output and exit codes."""

import copy
import gc
import io
import os
import sys
import threading
from typing import NoReturn, TextIO

import typer

from envbuild import Result, tasks
from envbuild.cli.app import app, console

# Importing a module adds its commands to the application.
from envbuild.cli.commands import build, inspect, maintain, prove, release  # noqa: F401
from envbuild.cli.output import Reply, error_reply, print_error, print_json, print_text
from envbuild.cli.signals import end_on_signals
from envbuild.errors import (
    INTERRUPTED,
    BadInput,
    EnvbuildError,
    Interrupted,
    Unavailable,
    explain,
    is_disk_full,
    wants_traceback,
)
from envbuild.model.urls import without_secrets

# Taken once, by the main thread or by the one that ends a stuck command.
_answering = threading.Lock()


def _app_for(arguments: list[str]) -> typer.Typer:
    """The application with only the command that is named, because typer inspects every command's options."""
    for command in app.registered_commands:
        assert command.callback
        if arguments[:1] == [command.name or command.callback.__name__]:
            narrowed = copy.copy(app)
            narrowed.registered_commands = [command]
            return narrowed
    return app


def _dispatch(arguments: list[str]) -> Reply | None:
    """None after --help or --version, which print for themselves."""
    try:
        answer = _app_for(arguments)(arguments, prog_name="envbuild", standalone_mode=False)
    except typer.TyperException as error:
        return _usage_reply(error, arguments)
    except (KeyboardInterrupt, typer.Abort):
        answer = INTERRUPTED
    except Exception as error:
        if wants_traceback(error):
            raise
        return error_reply(explain(error))
    # typer catches most interrupts itself, and returns this exit code.
    if answer == INTERRUPTED:
        tasks.interrupt_all()
        return error_reply(Interrupted())
    return answer if isinstance(answer, Reply) else None


def _usage_reply(error: typer.TyperException, arguments: list[str]) -> Reply:
    message = getattr(error, "format_message", error.__str__)()
    if not arguments:
        # The message is the whole of --help.
        return Reply(Result(error=BadInput("usage", "Name a command.")), lambda: [message])
    for argument in arguments:
        message = message.replace(argument, without_secrets(argument))
    if arguments[0] == "build":
        return error_reply(BadInput("usage", message, "`envbuild render` builds the images."))
    context = getattr(error, "ctx", None)
    command = context.command_path if context else "envbuild"
    hint = f"See `{command} --help`."
    takes_command = arguments[0] in ("run", "bisect")
    if takes_command and message.startswith("No such option") and "--" not in arguments:
        hint = f"If you are giving a command of your own, put `--` before it. {hint}"
    return error_reply(BadInput("usage", message, hint))


def _answer(reply: Reply | None, arguments: list[str]) -> int:
    """Prints the reply, unless one has been printed. Returns the exit code."""
    if not _answering.acquire(blocking=False):
        return INTERRUPTED
    console.close()
    error = reply.result.error if reply else None
    try:
        if reply and _wants_json(arguments):
            print_json(reply.result, console.warnings)
        elif reply:
            print_text(reply.text())
        sys.stdout.flush()
    except BrokenPipeError:
        _abandon(sys.stdout)
    except OSError as failure:
        _abandon(sys.stdout)
        error = _output_error(failure, error)
    try:
        if error:
            print_error(error)
        sys.stderr.flush()
    except OSError:
        _abandon(sys.stderr)
    return error.exit_code if error else 0


def _wants_json(arguments: list[str]) -> bool:
    """From the arguments themselves, since typer may have refused them. What follows `--` is the user's own command."""
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return "--json" in own and own[0] != "run"


def _output_error(failure: OSError, earlier: EnvbuildError | None) -> EnvbuildError:
    """The command's own error matters more, unless that error is also about a full disk."""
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
        end_on_signals(lambda: _answer(error_reply(Interrupted()), arguments))
        exit_code = _answer(_dispatch(arguments), arguments)
    except KeyboardInterrupt:
        exit_code = _answer(error_reply(Interrupted()), arguments)
    finally:
        console.close()
    # Nothing is worth collecting at exit.
    gc.freeze()
    sys.exit(exit_code)
