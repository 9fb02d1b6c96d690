"""Turns a check that failed or did not run into the error of a command."""

from collections.abc import Sequence

from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.evidence import Result, Status

WORST_FIRST: tuple[Status, ...] = ("failed", "not-run", "passed")


def checks_error(results: Sequence[Result], required: Sequence[str] = ()) -> EnvbuildError | None:
    """An optional check that did not run is no error, unless its name is in `required`."""
    for result in results:
        if result.status == "failed":
            return Refused("check-failed", _message(result, "failed"), _hint(result))
    for result in results:
        must_run = not result.optional or result.name in required
        if result.status == "not-run" and must_run:
            return Unavailable("check-not-run", _message(result, "did not run"), _hint(result))
    return None


def _message(result: Result, what_happened: str) -> str:
    message = f"{result.name} {what_happened}: {result.detail}"
    return f"{message}\n{result.cause}" if result.cause else message


def _hint(result: Result) -> str:
    sentences = [result.remedy] if result.remedy else []
    if result.log:
        sentences.append(f"Log: {result.log}")
    return " ".join(sentences)
