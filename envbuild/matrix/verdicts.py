"""Gives each cell its verdict, from the rules of the stack and of the matrix."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from envbuild.model.cell import Cell, Reason
from envbuild.model.fields import selects
from envbuild.model.matrix import Rule, Verdict
from envbuild.model.stack import Stack

_WORST_FIRST: tuple[Verdict, ...] = ("rejected", "unverified", "supported")
# These limit the search for the nearest cell.
_MAX_DIFFERING_AXES = 3
_MAX_SETS_OF_AXES = 64


class _Ruling(NamedTuple):
    rule: Rule
    reason: Reason

    @classmethod
    def of(cls, rule: Rule, origin: str) -> "_Ruling":
        return cls(rule, Reason(rule.reason.strip() or "No reason is given.", rule.source or origin))


def judge(cells: Sequence[Cell], stack: Stack, matrix_rules: Sequence[tuple[Rule, str]]) -> None:
    """Set each cell's verdict, reasons and notes. Each of the matrix's rules comes with its file and line.

    The last matching rule of the matrix decides. If there is none, the worst matching rule of the stack decides. A cell
    that no rule covers is unverified.
    """
    origin = f"the {stack.name} stack"
    stack_rulings = [_Ruling.of(rule, origin) for rule in stack.rules]
    matrix_rulings = [_Ruling.of(rule, where) for rule, where in matrix_rules]
    no_rule = _Ruling.of(
        Rule(verdict="unverified", reason="No rule covers this combination; the checks decide."), origin
    )

    for cell in cells:
        from_stack = [ruling for ruling in stack_rulings if selects(ruling.rule.when, cell.axes)]
        from_matrix = [ruling for ruling in matrix_rulings if selects(ruling.rule.when, cell.axes)]
        cell.notes = [ruling.reason for ruling in from_stack + from_matrix if not ruling.rule.verdict]
        _set_worst_verdict(cell, _deciding(from_stack, from_matrix) or [no_rule])
    _set_nearest(cells)


def _deciding(from_stack: list[_Ruling], from_matrix: list[_Ruling]) -> list[_Ruling]:
    for ruling in reversed(from_matrix):
        if ruling.rule.verdict:
            return [ruling]
    return [ruling for ruling in from_stack if ruling.rule.verdict]


def _set_worst_verdict(cell: Cell, rulings: list[_Ruling]) -> None:
    for verdict in _WORST_FIRST:
        reasons = [ruling.reason for ruling in rulings if ruling.rule.verdict == verdict]
        if reasons:
            cell.verdict = verdict
            cell.reasons = reasons
            return


def _set_nearest(cells: Sequence[Cell]) -> None:
    """Point each rejected cell to the usable cell that differs in the fewest axes. Supported cells are preferred."""
    usable = [cell for cell in cells if cell.verdict == "supported"]
    if not usable:
        usable = [cell for cell in cells if cell.verdict == "unverified"]
    if not usable:
        return

    remaining = [cell for cell in cells if cell.verdict == "rejected"]
    axes = sorted({axis for cell in cells for axis in cell.axes})
    # Comparing every pair of cells would be too slow. Instead, a few axes at a time are ignored, and cells are looked
    # up by the values of the other axes.
    for ignored in _sets_of_axes(axes):
        if not remaining:
            break
        compared = [axis for axis in axes if axis not in ignored]
        # The order is reversed so that the first of several equal cells stays in the index.
        index = {_values(cell, compared): cell.name for cell in reversed(usable)}
        for cell in remaining:
            cell.nearest = index.get(_values(cell, compared))
        remaining = [cell for cell in remaining if not cell.nearest]
    for cell in remaining:
        cell.nearest = usable[0].name


def _sets_of_axes(axes: list[str]) -> list[tuple[str, ...]]:
    """Return each single axis, then each pair, and so on."""
    by_size = (itertools.combinations(axes, size) for size in range(1, _MAX_DIFFERING_AXES + 1))
    return list(itertools.islice(itertools.chain.from_iterable(by_size), _MAX_SETS_OF_AXES))


def _values(cell: Cell, axes: list[str]) -> tuple[str | None, ...]:
    return tuple(map(cell.axes.get, axes))
