"""What a command prints: one JSON document, or text."""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from envbuild.errors import EnvbuildError

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = {
    **dict.fromkeys(("supported", "passed", "built", "ok", "accepted", "done"), 32),
    **dict.fromkeys(("unverified", "not-run", "warning", "unproven", "mixed", "inconclusive"), 33),
    **dict.fromkeys(("rejected", "failed"), 31),
}
_WIDEST_CELL = 160


@dataclass
class Reply:
    data: Mapping[str, Any] = field(default_factory=dict)
    # Paragraphs, and tables whose first row is the heading.
    text: Sequence["str | Table"] = ()
    error: EnvbuildError | None = None


@dataclass
class Table:
    heading: Sequence[str]
    rows: Iterable[Sequence[object]]


def harmless(text: str) -> str:
    """Users' and containers' text must not drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(one) in "WF") for one in text)


def _cell(value: object) -> str:
    text = harmless(" ".join(str(value).split())) if value not in (None, "") else "-"
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def format_table(table: Table, *, colour: bool) -> str:
    rows = [[_cell(value) for value in row] for row in table.rows]
    if not rows:
        return ""
    rows = [[title.upper() for title in table.heading], *rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(text: str, width: int) -> str:
        shown = f"\x1b[{_COLOURS[text]}m{text}\x1b[0m" if colour and text in _COLOURS else text
        return shown + " " * (width - _width(text))

    return "\n".join("  ".join(map(padded, row, widths)).rstrip() for row in rows)


def show(reply: Reply, warnings: Sequence[str], *, as_json: bool) -> None:
    error = reply.error
    if as_json:
        envelope = {"format": 1, "ok": error is None, "error": error and error.as_json(), "warnings": list(warnings)}
        print(json.dumps(envelope | dict(reply.data), indent=2 if sys.stdout.isatty() else None))
    else:
        colour = has_colour(sys.stdout)
        parts = (harmless(part) if isinstance(part, str) else format_table(part, colour=colour) for part in reply.text)
        if text := "\n\n".join(filter(None, parts)):
            print(text)


def show_error(error: EnvbuildError) -> None:
    print(harmless(f"error: {error.message}" + (f"\nhint: {error.hint}" if error.hint else "")), file=sys.stderr)
