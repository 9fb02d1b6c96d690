"""The order of OS packages' versions, as dpkg and rpm have it."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

# -1, 0 or 1, as the first version is earlier than, equal to or later than the second.
Order = Callable[[str, str], int]

_END_OF_TEXT = 0
# Where one of rpm's versions goes on, by what it goes on with.
_TILDE, _END_OF_VERSION, _CARET, _LETTERS, _NUMBER = range(5)


def dpkg_order(left: str, right: str) -> int:
    """Of one part of a version: `3.0.11`, or `1~deb12u2`."""
    return _compare(_dpkg_key(left), _dpkg_key(right), padding=([_END_OF_TEXT], 0))


def _dpkg_key(text: str) -> list[tuple[list[int], int]]:
    key = []
    for characters, digits in re.findall(r"([^0-9]*)([0-9]*)", text):
        key.append(([*map(_dpkg_weight, characters), _END_OF_TEXT], int(digits or 0)))
    return key


def _dpkg_weight(character: str) -> int:
    """A tilde comes before the end of the text, letters after it, and other signs last."""
    if character == "~":
        return -1
    return ord(character) if character.isalpha() else ord(character) + 256


def rpm_order(left: str, right: str) -> int:
    """Of one part of a version: `3.0.7`, or `25.el9_3`."""
    return _compare(_rpm_key(left), _rpm_key(right), padding=(_END_OF_VERSION,))


def _rpm_key(text: str) -> list[tuple[object, ...]]:
    key: list[tuple[object, ...]] = []
    for token in re.findall(r"[0-9]+|[A-Za-z]+|[~^]", text):
        if token.isdigit():
            key.append((_NUMBER, int(token)))
        elif token.isalpha():
            key.append((_LETTERS, token))
        else:
            key.append((_TILDE if token == "~" else _CARET,))
    return key


def _compare(left: Sequence[Any], right: Sequence[Any], padding: Any) -> int:
    for ours, theirs in zip_longest(left, right, fillvalue=padding):
        if ours != theirs:
            return -1 if ours < theirs else 1
    return 0


def split(version: str) -> tuple[str, str, str]:
    """Epoch, upstream version and revision: `1`, `3.0.11` and `2` of `1:3.0.11-2`. One that is absent is empty."""
    epoch, rest = version.split(":", 1) if ":" in version else ("", version)
    upstream, revision = rest.rsplit("-", 1) if "-" in rest else (rest, "")
    return epoch, upstream, revision


def compare(installed: str, asked: str, order: Order) -> int:
    """Only by the parts that were asked about, so that `3.0.11` is equal to `1:3.0.11-2`."""
    for ours, theirs in zip(split(installed), split(asked), strict=True):
        if theirs and (outcome := order(ours or "0", theirs)):
            return outcome
    return 0
