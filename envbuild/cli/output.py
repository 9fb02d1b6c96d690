"""Prints a command's result: as one JSON document, or as text."""

import json
import os
import sys
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ParamSpec, TextIO, TypeVar

from envbuild import EnvbuildError, Result
from envbuild.display.text import Table, Text, harmless

Arguments = ParamSpec("Arguments")
SomeResult = TypeVar("SomeResult", bound=Result)

_GREEN, _YELLOW, _RED = 32, 33, 31
_COLOURS = {
    **dict.fromkeys(("supported", "passed", "built", "ok", "accepted", "done"), _GREEN),
    **dict.fromkeys(("unverified", "not-run", "warning", "unproven", "mixed", "inconclusive"), _YELLOW),
    **dict.fromkeys(("rejected", "failed"), _RED),
}
_WIDEST_CELL = 160


@dataclass
class Reply:
    result: Result
    # It is called only without --json.
    text: Callable[[], Text] = list


def reply(
    as_text: Callable[[SomeResult], Text],
    method: Callable[Arguments, SomeResult],
    *arguments: Arguments.args,
    **keywords: Arguments.kwargs,
) -> Reply:
    """Call a method of the workspace. A command that fails still prints the result that it has."""
    try:
        result = method(*arguments, **keywords)
    except EnvbuildError as error:
        if error.result is None:
            raise
        result = error.result
    return Reply(result, lambda: as_text(result))


def error_reply(error: EnvbuildError) -> Reply:
    return Reply(Result(error=error))


def print_json(result: Result, warnings: Sequence[str]) -> None:
    document = result.as_json() | {"warnings": list(warnings)}
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def print_text(text: Text) -> None:
    colour = has_colour(sys.stdout)
    paragraphs = []
    for part in text:
        paragraph = harmless(part) if isinstance(part, str) else format_table(part, colour=colour)
        if paragraph:
            paragraphs.append(paragraph)
    if paragraphs:
        print("\n\n".join(paragraphs))


def print_error(error: EnvbuildError) -> None:
    hint = f"\nhint: {error.hint}" if error.hint else ""
    print(harmless(f"error: {error.message}{hint}"), file=sys.stderr)


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def format_table(table: Table, *, colour: bool) -> str:
    rows = [[_cell(value) for value in row] for row in table.rows]
    if not rows:
        return ""
    rows.insert(0, [title.upper() for title in table.heading])
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(text: str, width: int) -> str:
        padding = " " * (width - _width(text))
        if colour and text in _COLOURS:
            return f"\x1b[{_COLOURS[text]}m{text}\x1b[0m{padding}"
        return text + padding

    return "\n".join("  ".join(map(padded, row, widths)).rstrip() for row in rows)


def _cell(value: object) -> str:
    if value in (None, ""):
        return "-"
    text = harmless(" ".join(str(value).split()))
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def _width(text: str) -> int:
    """A Chinese character takes two columns."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
