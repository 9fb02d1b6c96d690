"""Lays cells out in rows and columns, by their axes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.workflows.reporting.cells import ReportedCell

# More do not fit side by side on a laptop's screen.
MOST_COLUMNS = 10

Values = tuple[str, ...]


@dataclass(frozen=True)
class Grid:
    name: str
    row_axes: list[str]
    column_axes: list[str]
    columns: list[Values]
    # By the values of the row's axes, and then of the column's. A combination that is no cell is absent.
    rows: dict[Values, dict[Values, ReportedCell]]

    @property
    def is_too_wide(self) -> bool:
        return len(self.columns) > MOST_COLUMNS


def natural_order(values: Sequence[str]) -> list[list[str]]:
    """2.9 comes before 2.11."""
    return [[part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", value)] for value in values]


def grids_of(cells: Sequence[ReportedCell]) -> list[Grid]:
    """Cells of another matrix, or with other axes, have a grid of their own."""
    groups: dict[tuple[str, Values], list[ReportedCell]] = {}
    for one in cells:
        groups.setdefault((one.name, tuple(sorted(_axes(one)))), []).append(one)
    return [_grid(name, axes, group) for (name, axes), group in groups.items()]


def _axes(one: ReportedCell) -> dict[str, str]:
    """A captured image has no axes."""
    return one.cell.axes or {"cell": one.cell.name}


def _values(one: ReportedCell, axes: Sequence[str]) -> Values:
    return tuple(_axes(one)[axis] for axis in axes)


def _combinations(cells: Sequence[ReportedCell], axes: Sequence[str]) -> list[Values]:
    return sorted({_values(one, axes) for one in cells}, key=natural_order)


def _grid(name: str, axes: Sequence[str], cells: Sequence[ReportedCell]) -> Grid:
    column_axes = _column_axes(cells, axes)
    row_axes = [axis for axis in axes if axis not in column_axes]
    rows: dict[Values, dict[Values, ReportedCell]] = {values: {} for values in _combinations(cells, row_axes)}
    for one in cells:
        rows[_values(one, row_axes)][_values(one, column_axes)] = one
    return Grid(name, row_axes, column_axes, _combinations(cells, column_axes), rows)


def _column_axes(cells: Sequence[ReportedCell], axes: Sequence[str]) -> list[str]:
    """The axis with the most values, and as many others as fit. One is left for the rows."""
    longest_first = sorted(axes, key=lambda axis: len(_combinations(cells, [axis])), reverse=True)
    chosen = longest_first[:1]
    for axis in longest_first[1:]:
        columns = len(_combinations(cells, [*chosen, axis]))
        if columns <= MOST_COLUMNS and len(chosen) + 1 < len(axes) and len(_combinations(cells, [axis])) > 1:
            chosen.append(axis)
    return chosen
