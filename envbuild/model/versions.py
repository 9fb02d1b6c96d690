"""Order and matching for SDK, driver and package versions, many of which are not PEP 440."""

import re
from functools import lru_cache
from itertools import zip_longest

Component = tuple[int, int]

_ZERO: Component = (0, 0)
_POST: Component = (1, 0)
# Every such word sorts before a number in its place: 8.0.RC3 < 8.0.0, and 8.3.RC1.alpha003 < 8.3.RC1.
_EARLY = {"dev": 0, "t": 1, "a": 2, "alpha": 2, "b": 3, "beta": 3, "rc": 4}
_VERSION = re.compile(r"(?:v|rc)?(\d{1,30}(?:\.[\w.-]*)?)(?:\+.*)?", re.IGNORECASE | re.ASCII)
_CLAUSE = re.compile(r"(==|!=|>=|<=|>|<|)\s*([\w*][\w.+-]*?)(?:\.\*)?")


@lru_cache(maxsize=65536)
def components(text: str) -> tuple[Component, ...] | None:
    """None for a name such as `910b`. A flavour (`-server`) and a local label (`+musa5.2.0`) are not ordered."""
    found = _VERSION.fullmatch(text)
    if not found:
        return None
    parts: list[Component] = []
    for token in re.findall(r"\d+|[a-z]+", found[1].lower()):
        if token.isdigit():
            parts.append((2, int(token)) if int(token) else _ZERO)
        elif token in _EARLY:
            parts.append((-1, _EARLY[token]))
        elif token == "post":
            parts.append(_POST)
        else:
            break
    return tuple(parts)


def compare(left: str, right: str) -> int | None:
    """-1, 0 or 1; None when either is not a version."""
    ours, theirs = components(left), components(right)
    if ours is None or theirs is None:
        return None
    for one, other in zip_longest(ours, theirs, fillvalue=_ZERO):
        if one != other:
            return -1 if one < other else 1
    return 0


def is_within(value: str, bare: str) -> bool:
    """Does the value begin with the bare version's components? `2.11` holds `2.11.0.post1`; `5.2` is not `5.20`."""
    ours, wanted = components(value), components(bare)
    if ours is None or wanted is None:
        return value.lower() == bare.lower()
    label = bare.partition("+")[2].lower()
    if label and value.partition("+")[2].lower() != label:
        return False
    return (ours + (_ZERO,) * len(wanted))[: len(wanted)] == wanted


def clauses(selector: str) -> list[tuple[str, str]]:
    found = [_CLAUSE.fullmatch(clause.strip()) for clause in selector.split(",")]
    if not all(found):
        raise ValueError(f'\'{selector}\' is not a value or a range. Write it like 5.2, "!=5.1" or ">=5,<6"')
    return [(clause[1], clause[2]) for clause in found if clause]


@lru_cache(maxsize=65536)
def matches(value: str, selector: str) -> bool:
    return all(_holds(value, operator, operand) for operator, operand in clauses(selector))


def _holds(value: str, operator: str, operand: str) -> bool:
    within = operand == "*" or is_within(value, operand)
    order = compare(value, operand)
    if operator == "":
        return within
    if operator == "!=":
        return not within
    if operator == "==":
        return within and not order
    if within:
        return "=" in operator
    return order == (1 if ">" in operator else -1)
