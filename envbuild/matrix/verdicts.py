"""Says which cells can work, and why."""

import itertools
from collections.abc import Sequence

from envbuild.model.cell import Cell, Reason
from envbuild.model.fields import selects
from envbuild.model.matrix import Rule
from envbuild.model.stack import Stack

_SEVERITY = ("supported", "unverified", "rejected")
_FARTHEST = 3


def judge(cells: Sequence[Cell], stack: Stack, team_rules: Sequence[tuple[Rule, str]]) -> None:
    """The team's last matching rule wins; else the stack's worst; else the cell is unverified."""
    origin = f"the {stack.name} stack"
    unknown = Reason("No rule covers this combination; the checks decide.", origin)
    stack_rules = [(rule, _reason(rule, origin)) for rule in stack.rules]
    own_rules = [(rule, _reason(rule, where)) for rule, where in team_rules]
    for cell in cells:
        stacks = [(rule.verdict, reason) for rule, reason in stack_rules if selects(rule.when, cell.axes)]
        teams = [(rule.verdict, reason) for rule, reason in own_rules if selects(rule.when, cell.axes)]
        cell.notes = [reason for verdict, reason in stacks + teams if verdict is None]
        deciding = [(verdict, reason) for verdict, reason in teams if verdict][-1:]
        deciding = deciding or [(verdict, reason) for verdict, reason in stacks if verdict] or [("unverified", unknown)]
        cell.verdict = max((verdict for verdict, _ in deciding), key=_SEVERITY.index)
        cell.reasons = [reason for verdict, reason in deciding if verdict == cell.verdict]
    _point_to_nearest(cells)


def _reason(rule: Rule, origin: str) -> Reason:
    return Reason(rule.reason.strip() or "No reason is given.", rule.source or origin)


def _point_to_nearest(cells: Sequence[Cell]) -> None:
    """Give each rejected cell the one that differs in the fewest axes: a supported one, if the matrix has any."""
    working = [cell for cell in cells if cell.verdict == "supported"]
    working = working or [cell for cell in cells if cell.verdict == "unverified"]
    lost = [cell for cell in cells if cell.verdict == "rejected"] if working else []
    axes = sorted({axis for cell in cells for axis in cell.axes})
    masks = itertools.chain(*(itertools.combinations(axes, count) for count in range(1, _FARTHEST + 1)))
    # An index per set of ignored axes keeps the time linear in the number of cells.
    for ignored in itertools.islice(masks, 64):
        if not lost:
            break
        kept = [axis for axis in axes if axis not in ignored]
        index = {tuple(map(cell.axes.get, kept)): cell.name for cell in reversed(working)}
        for cell in lost:
            cell.nearest = index.get(tuple(map(cell.axes.get, kept)))
        lost = [cell for cell in lost if not cell.nearest]
    for cell in lost:
        cell.nearest = working[0].name
