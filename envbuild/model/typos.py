"""Finds the known name that a user most likely meant to type."""

import re
from collections.abc import Iterable

# In a shorter name, one other letter makes another word: `apk` is not a typo of `apt`.
_LENGTH_FOR_ONE_TYPO = 4
_LENGTH_FOR_TWO_TYPOS = 8


def closest_name(typed: str, known: Iterable[str]) -> str | None:
    """Return the known name that differs only by case, `-` or `_`, a plural or a typo. None if there is none."""
    candidates = []
    for name in known:
        distance = _distance(_normalize(typed), _normalize(name))
        if distance is not None:
            candidates.append((distance, name))
    if not candidates:
        return None
    _, closest = min(candidates)
    return closest


def _normalize(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def _singular(name: str) -> str:
    if name.endswith("ies"):
        return name.removesuffix("ies") + "y"
    return name.removesuffix("s")


def _distance(typed: str, name: str) -> int | None:
    """Return 0 for equal names, 1 for a plural, and more for typos. None means that the names are not close."""
    if not typed or not name or _have_different_numbers(typed, name):
        return None
    if typed == name:
        return 0
    if _singular(typed) == _singular(name):
        return 1
    for typos in (1, 2):
        if _is_misspelling(typed, name, typos) or _is_misspelling(_singular(typed), _singular(name), typos):
            return 1 + typos
    return None


def _have_different_numbers(typed: str, name: str) -> bool:
    """`sdk5.1` is another version than `sdk5.2`, and not a typo of it."""
    typed_digits = re.findall(r"\d", typed)
    name_digits = re.findall(r"\d", name)
    return bool(typed_digits and name_digits) and typed_digits != name_digits


def _is_misspelling(typed: str, name: str, typos: int) -> bool:
    if typos > 1 and min(len(typed), len(name)) < _LENGTH_FOR_TWO_TYPOS:
        return False
    if max(len(typed), len(name)) < _LENGTH_FOR_ONE_TYPO and sorted(typed) != sorted(name):
        return False
    return _is_within_edits(typed, name, typos)


def _is_within_edits(left: str, right: str, edits: int) -> bool:
    """An edit adds, drops or replaces one letter, or swaps two neighbours."""
    if left == right:
        return True
    if edits == 0:
        return False
    while left[:1] == right[:1]:
        left, right = left[1:], right[1:]
    remainders = [(left, right[1:]), (left[1:], right), (left[1:], right[1:])]
    if left[:2] == right[:2][::-1]:
        remainders.append((left[2:], right[2:]))
    return any(_is_within_edits(*pair, edits - 1) for pair in remainders)
