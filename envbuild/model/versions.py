"""Compares and matches SDK, driver and package versions, many of which do not follow PEP 440."""

import re
from functools import lru_cache
from itertools import zip_longest

# One part of a version, as (rank, value). The ranks sort as: pre-release word, zero, `post`, positive number.
Component = tuple[int, int]

_PRE_RELEASE_RANK = -1
_ZERO: Component = (0, 0)
_POST: Component = (1, 0)
_NUMBER_RANK = 2
# These words sort before any number: 8.0.RC3 < 8.0.0, and 8.3.RC1.alpha003 < 8.3.RC1.
_PRE_RELEASE_WORDS = {"dev": 0, "t": 1, "a": 2, "alpha": 2, "b": 3, "beta": 3, "rc": 4}
_VERSION = re.compile(r"(?:v|rc)?(\d{1,30}(?:\.[\w.-]*)?)(?:\+.*)?", re.IGNORECASE | re.ASCII)
_CLAUSE = re.compile(r"(==|!=|>=|<=|>|<|)\s*([\w*][\w.+-]*?)(?:\.\*)?")


@lru_cache(maxsize=65536)
def components(text: str) -> tuple[Component, ...] | None:
    """Split a version into parts that can be compared. Return None for a name that is no version, such as `910b`.

    A flavour (`-server`) and a local label (`+build5`) have no order, and are left out.
    """
    found = _VERSION.fullmatch(text)
    if not found:
        return None
    parts: list[Component] = []
    for token in re.findall(r"\d+|[a-z]+", found[1].lower()):
        if token.isdigit():
            number = int(token)
            parts.append((_NUMBER_RANK, number) if number else _ZERO)
        elif token in _PRE_RELEASE_WORDS:
            parts.append((_PRE_RELEASE_RANK, _PRE_RELEASE_WORDS[token]))
        elif token == "post":
            parts.append(_POST)
        else:
            break
    return tuple(parts)


def compare(left: str, right: str) -> int | None:
    """Return -1, 0 or 1 when `left` is older, equal or newer. Return None when either is not a version."""
    left_parts, right_parts = components(left), components(right)
    if left_parts is None or right_parts is None:
        return None
    for left_part, right_part in zip_longest(left_parts, right_parts, fillvalue=_ZERO):
        if left_part != right_part:
            return -1 if left_part < right_part else 1
    return 0


def is_within(value: str, series: str) -> bool:
    """Tell whether a version belongs to a series: `2.11.0.post1` is within `2.11`, and `5.20` is not within `5.2`."""
    value_parts, series_parts = components(value), components(series)
    if value_parts is None or series_parts is None:
        return value.lower() == series.lower()
    if _local_label(series) and _local_label(value) != _local_label(series):
        return False
    # `2.11` is within `2.11.0`.
    padded = value_parts + (_ZERO,) * len(series_parts)
    return padded[: len(series_parts)] == series_parts


def _local_label(version: str) -> str:
    _, _, label = version.partition("+")
    return label.lower()


def clauses(selector: str) -> list[tuple[str, str]]:
    """Split a selector such as `>=5,<6` into (operator, version) pairs. A bare version has an empty operator."""
    pairs = []
    for clause in selector.split(","):
        found = _CLAUSE.fullmatch(clause.strip())
        if not found:
            raise ValueError(f'\'{selector}\' is not a value or a range. Write it like 5.2, "!=5.1" or ">=5,<6"')
        pairs.append((found[1], found[2]))
    return pairs


@lru_cache(maxsize=65536)
def matches(value: str, selector: str) -> bool:
    return all(_matches_clause(value, operator, operand) for operator, operand in clauses(selector))


def _matches_clause(value: str, operator: str, operand: str) -> bool:
    in_series = operand == "*" or is_within(value, operand)
    order = compare(value, operand)
    if operator == "":
        return in_series
    if operator == "!=":
        return not in_series
    if operator == "==":
        return in_series and order in (0, None)
    if in_series:
        # The operand stands for its whole series: 5.2.1 matches `<=5.2`, and does not match `>5.2`.
        return operator in (">=", "<=")
    if operator in (">", ">="):
        return order == 1
    return order == -1
