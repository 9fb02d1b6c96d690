"""Lays cells out in rows and columns, by their axes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.workflows.reporting.cells import ReportedCell

# More columns do not fit side by side on a laptop's screen.
MAX_COLUMNS = 10

# One value for each of some axes.
Values = tuple[str, ...]


@dataclass(frozen=True)
class Grid:
    name: str
    row_axes: list[str]
    column_axes: list[str]
    columns: list[Values]
    # `rows[row][column]` is a cell. A combination for which the matrix has no cell is absent.
    rows: dict[Values, dict[Values, ReportedCell]]

    @property
    def is_too_wide(self) -> bool:
        return len(self.columns) > MAX_COLUMNS


def natural_order(values: Sequence[str]) -> list[list[str]]:
    """A sort key with which 2.9 comes before 2.11."""
    return [_with_padded_numbers(value) for value in values]


def _with_padded_numbers(value: str) -> list[str]:
    parts = re.split(r"(\d+)", value)
    return [part.zfill(20) if part.isdigit() else part for part in parts]


def grids_of(cells: Sequence[ReportedCell]) -> list[Grid]:
    """Cells share a grid if they have the same matrix and the same axes."""
    groups: dict[tuple[str, tuple[str, ...]], list[ReportedCell]] = {}
    for reported in cells:
        axes = tuple(sorted(_axis_values(reported)))
        groups.setdefault((reported.name, axes), []).append(reported)
    return [_grid(name, axes, group) for (name, axes), group in groups.items()]


def _axis_values(reported: ReportedCell) -> dict[str, str]:
    """A captured image has no axes, so its cell's name serves as one."""
    return reported.cell.axes or {"cell": reported.cell.name}


def _values(reported: ReportedCell, axes: Sequence[str]) -> Values:
    by_axis = _axis_values(reported)
    return tuple(by_axis[axis] for axis in axes)


def _combinations(cells: Sequence[ReportedCell], axes: Sequence[str]) -> list[Values]:
    return sorted({_values(reported, axes) for reported in cells}, key=natural_order)


def _grid(name: str, axes: Sequence[str], cells: Sequence[ReportedCell]) -> Grid:
    column_axes = _column_axes(cells, axes)
    row_axes = [axis for axis in axes if axis not in column_axes]
    rows: dict[Values, dict[Values, ReportedCell]] = {row: {} for row in _combinations(cells, row_axes)}
    for reported in cells:
        row = _values(reported, row_axes)
        column = _values(reported, column_axes)
        rows[row][column] = reported
    return Grid(name, row_axes, column_axes, columns=_combinations(cells, column_axes), rows=rows)


def _column_axes(cells: Sequence[ReportedCell], axes: Sequence[str]) -> list[str]:
    """The axis with the most values, and as many other axes as fit."""
    value_counts = {axis: len(_combinations(cells, [axis])) for axis in axes}
    longest_first = sorted(axes, key=lambda axis: value_counts[axis], reverse=True)
    chosen = longest_first[:1]
    for axis in longest_first[1:]:
        with_axis = [*chosen, axis]
        fits = len(_combinations(cells, with_axis)) <= MAX_COLUMNS
        leaves_an_axis_for_rows = len(with_axis) < len(axes)
        if fits and leaves_an_axis_for_rows and value_counts[axis] > 1:
            chosen = with_axis
    return chosen
