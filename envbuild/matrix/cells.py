"""Expands a matrix's axes to cells."""

import itertools
import math
from typing import Any

from envbuild.documents.yaml_file import YamlFile
from envbuild.model.cell import Cell
from envbuild.model.fields import PLACEHOLDER, selects
from envbuild.model.matrix import Matrix
from envbuild.model.names import axis_name, cell_name, did_you_mean
from envbuild.model.stack import Stack

MOST_CELLS = 20_000
_LONGEST_NAME = 240


def expand(matrix: Matrix, stack: Stack, file: YamlFile) -> list[Cell]:
    """The product, less `exclude`, plus `include`."""
    count = math.prod(len(values) for values in matrix.axes.values()) + len(matrix.include)
    if count > MOST_CELLS:
        file.complain(["axes"], f"the matrix has over {MOST_CELLS:,} cells", "Split it, or use `include`")
        return []
    product = itertools.product(*matrix.axes.values()) if matrix.axes or not matrix.include else ()
    combinations = (dict(zip(matrix.axes, values, strict=True)) for values in product)
    kept = [(axes, False) for axes in combinations if not any(selects(when, axes) for when in matrix.exclude)]
    spellings = {(name, value.lower()): value for name, axis in stack.axes.items() for value in axis.values}
    cells: dict[str, Cell] = {}
    for written, included in [*kept, *((axes, True) for axes in matrix.include)]:
        axes = {axis: spellings.get((axis, value.lower()), value) for axis, value in sorted(written.items())}
        name = cell_name(axes)
        cell = cells.setdefault(name, Cell(name, axes))
        cell.included |= included
        if cell.axes != axes:
            file.complain(["axes"], f"two different cells are both named {name}", "Rename an axis or a value")
        if len(name) > _LONGEST_NAME:
            file.complain(["axes"], f"cell names are over {_LONGEST_NAME} characters", "Use shorter axes and values")
            break
    if not cells and not file.problems:
        file.complain(
            ["exclude" if matrix.exclude else "axes"], "the matrix has no cell", "Add values, or exclude less"
        )
    return list(cells.values())


def check_axes(matrix: Matrix, stack: Stack, file: YamlFile) -> None:
    """A mistyped axis would otherwise pin nothing, or match nothing, in silence."""
    declared: dict[str, list[str | int]] = {
        axis: ["include", index, axis] for index, axes in enumerate(matrix.include) for axis in axes
    }
    declared |= {axis: ["axes", axis] for axis in matrix.axes}
    selectors: list[tuple[Any, dict[str, list[str]]]] = [
        *((["exclude", index], when) for index, when in enumerate(matrix.exclude)),
        *((["overrides", index, "when"], override.when) for index, override in enumerate(matrix.overrides)),
        *((["rules", index, "when"], rule.when) for index, rule in enumerate(matrix.rules)),
    ]
    uses = [([*keys, axis], axis) for keys, when in selectors for axis in when]
    uses += [(keys, axis_name(found[1])) for keys, text in file.texts() for found in PLACEHOLDER.finditer(text)]
    known = declared.keys() | stack.axes.keys()
    for keys, axis in uses:
        if axis not in known:
            file.complain(keys, f"unknown axis '{axis}'", did_you_mean(axis, known))
    for axis in declared.keys() - stack.axes.keys() - {axis for _, axis in uses}:
        cause = f"unknown axis '{axis}': the {stack.name} stack does not know it, and nothing here refers to it"
        file.complain(declared[axis], cause, did_you_mean(axis, stack.axes))
    for axis, values in matrix.axes.items():
        if not values:
            file.complain(["axes", axis], f"axis '{axis}' has no values", "Add one, or remove the axis")
    for index, when in enumerate(matrix.exclude):
        if not when:
            file.complain(["exclude", index], "an empty entry would exclude every cell", "Name an axis in it")
