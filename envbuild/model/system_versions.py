"""Compares the versions of OS packages, by the rules of dpkg and of rpm."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

# A function that returns -1, 0 or 1 when its first version is older than, equal to or newer than its second.
Order = Callable[[str, str], int]

_END_OF_TEXT = 0
# The kinds of token in an rpm version, oldest first: 1.0~rc < 1.0 < 1.0^git < 1.0a < 1.0.1.
_TILDE, _END_OF_VERSION, _CARET, _LETTERS, _NUMBER = range(5)


def dpkg_order(left: str, right: str) -> int:
    """Compare one part of two Debian versions, such as `3.0.11` or `1~deb12u2`."""
    return _compare(_dpkg_key(left), _dpkg_key(right), padding=([_END_OF_TEXT], 0))


def _dpkg_key(text: str) -> list[tuple[list[int], int]]:
    key = []
    for characters, digits in re.findall(r"([^0-9]*)([0-9]*)", text):
        weights = [_dpkg_weight(character) for character in characters]
        key.append(([*weights, _END_OF_TEXT], int(digits or 0)))
    return key


def _dpkg_weight(character: str) -> int:
    """dpkg sorts a tilde first, then the end of the text, then letters, and then all other characters."""
    if character == "~":
        return -1
    return ord(character) if character.isalpha() else ord(character) + 256


def rpm_order(left: str, right: str) -> int:
    """Compare one part of two rpm versions, such as `3.0.7` or `25.el9_3`."""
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
    for left_token, right_token in zip_longest(left, right, fillvalue=padding):
        if left_token != right_token:
            return -1 if left_token < right_token else 1
    return 0


class VersionParts(NamedTuple):
    """`1:3.0.11-2` has the epoch `1`, the upstream version `3.0.11` and the revision `2`. A missing part is empty."""

    epoch: str
    upstream: str
    revision: str


def split(version: str) -> VersionParts:
    epoch = revision = ""
    if ":" in version:
        epoch, version = version.split(":", 1)
    if "-" in version:
        version, revision = version.rsplit("-", 1)
    return VersionParts(epoch, version, revision)


def compare(installed: str, requested: str, order: Order) -> int:
    """Compare only the parts that `requested` has, so that an installed `1:3.0.11-2` is equal to `3.0.11`."""
    for installed_part, requested_part in zip(split(installed), split(requested), strict=True):
        if not requested_part:
            continue
        outcome = order(installed_part or "0", requested_part)
        if outcome != 0:
            return outcome
    return 0
