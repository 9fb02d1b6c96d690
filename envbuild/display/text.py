"""Small pieces of text for people."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass
class Table:
    heading: Sequence[str]
    rows: Iterable[Sequence[object]]


# What a command prints: paragraphs and tables. An empty paragraph, or a table with no rows, is left out.
Text = list[str | Table]


def harmless(text: str) -> str:
    """Shows control characters as escapes, so that text from users and containers cannot drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def moment(time: str) -> str:
    """A stored time, to the second."""
    return time[:19].replace("T", " ")
