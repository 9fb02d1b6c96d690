"""Every error that ends a command, with its exit code."""

import copy
import errno
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

INTERRUPTED = 130
_WORST_EXIT_CODE_FIRST = (INTERRUPTED, 2, 1, 3)
_MAX_PROBLEMS = 50


class EnvbuildError(Exception):
    """`code` is for programs, `message` says what is wrong, and `hint` says what to do."""

    exit_code = 1

    def __init__(self, code: str, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        # What the method would have returned, if it got far enough: for example, all the cells of a render.
        self.result: Any = None
        self.warnings: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments, so `copy` and `pickle` have to restore the attributes without `__init__`.
        return Exception.__new__, (type(self), *self.args), vars(self)

    def reworded(self, *, message: str | None = None, hint: str | None = None) -> "EnvbuildError":
        """A copy, because several cells or hosts may share one error."""
        error = copy.copy(self)
        error.message = message or self.message
        error.hint = hint or self.hint
        return error

    def __str__(self) -> str:
        return self.message

    def as_json(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, "hint": self.hint}


class Refused(EnvbuildError):
    """The answer is no: a cell or check failed, a gate refused, a lock is stale."""


class BadInput(EnvbuildError):
    exit_code = 2


class Unavailable(EnvbuildError):
    """Something outside is missing: engine, runtime, device, network or disk."""

    exit_code = 3


class Interrupted(EnvbuildError):
    exit_code = INTERRUPTED

    def __init__(self) -> None:
        super().__init__("interrupted", "Interrupted.", "Run the command again; finished work is kept.")


@dataclass(frozen=True)
class Problem:
    file: str
    line: int
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {_shortened(self.cause)}. {_shortened(self.fix)}."


def _shortened(text: str) -> str:
    return text if len(text) <= 600 else f"{text[:300]} [...] {text[-200:]}"


class InvalidFile(BadInput):
    """All that is wrong with the user's files, at once."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        ordered = sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line))
        self.problems = ordered[:_MAX_PROBLEMS]
        lines = [str(problem) for problem in self.problems]
        if len(ordered) > _MAX_PROBLEMS:
            lines.append(f"... and {len(ordered) - _MAX_PROBLEMS} more.")
        super().__init__("invalid-file", "\n".join(lines), "Correct the file and run the command again.")

    def as_json(self) -> dict[str, Any]:
        problems = [asdict(problem) | {"cause": _shortened(problem.cause)} for problem in self.problems]
        return super().as_json() | {"problems": problems}


def overall_error(errors: Sequence[tuple[str, EnvbuildError | None]], what: str = "cells") -> EnvbuildError | None:
    """One error for a whole command, from the name and the error of each cell, host or environment."""
    failed = [(name, error) for name, error in errors if error]
    if not failed:
        return None
    name, worst = min(failed, key=lambda pair: _WORST_EXIT_CODE_FIRST.index(pair[1].exit_code))
    message = f"{name}: {worst.message}"
    if len(failed) > 1:
        message += f"\n{len(failed)} of {len(errors)} {what} did not succeed."
    return worst.reworded(message=message)


def newer_format(what: str, found: object, newest: int) -> BadInput:
    message = f"{what} has format {found}, and this envbuild reads up to format {newest}."
    return BadInput("newer-format", message, "Upgrade envbuild.")


def disk_full(where: object) -> Unavailable:
    hint = "Free some on that disk, then try again. `envbuild gc` frees envbuild's home and the engine."
    return Unavailable("disk-full", f"No space is left for {where}.", hint)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def wants_traceback(error: Exception) -> bool:
    """Whether the user has asked to see this exception as it is, in order to report it."""
    return bool(os.environ.get("ENVBUILD_TRACEBACK")) and not isinstance(error, EnvbuildError)


def explain(error: Exception) -> EnvbuildError:
    """Any exception as an error that a user can act on."""
    if isinstance(error, EnvbuildError):
        return error
    if isinstance(error, OSError):
        if is_disk_full(error):
            # A copy or a rename names its source first, and its target second.
            return disk_full(error.filename2 or error.filename or "a file that envbuild was writing")
        where = f"{error.filename}: " if error.filename else ""
        return Unavailable("system", f"{where}{error.strerror or error}.", "Check the path and its permissions.")
    return EnvbuildError(
        "internal",
        f"Unexpected {type(error).__name__}: {error}",
        "This is a fault in envbuild. Run again with ENVBUILD_TRACEBACK=1 and report the output.",
    )
