"""Expands a matrix's axes into cells, and checks the names of the axes."""

import itertools
import math
from collections.abc import Iterator

from envbuild.documents.yaml_file import Keys, YamlFile
from envbuild.matrix.merging import axes_in
from envbuild.model.cell import Cell
from envbuild.model.fields import selects
from envbuild.model.matrix import Matrix
from envbuild.model.names import cell_name, did_you_mean
from envbuild.model.stack import Stack

_MAX_CELLS = 20_000
# A cell's name is used as the name of a folder.
_LONGEST_NAME = 240


def expand(matrix: Matrix, stack: Stack, file: YamlFile) -> list[Cell]:
    """Return every combination of the axes, without those in `exclude`, and with those in `include`."""
    count = math.prod(len(values) for values in matrix.axes.values()) + len(matrix.include)
    if count > _MAX_CELLS:
        file.complain(["axes"], f"the matrix has over {_MAX_CELLS:,} cells", "Split it, or use `include`")
        return []

    combinations = [(axes, False) for axes in _product(matrix)]
    combinations += [(axes, True) for axes in matrix.include]
    spellings = _stack_spellings(stack)
    cells: dict[str, Cell] = {}
    for written, is_included in combinations:
        axes = {axis: spellings.get((axis, value.lower()), value) for axis, value in sorted(written.items())}
        name = cell_name(axes)
        cell = cells.setdefault(name, Cell(name, axes))
        cell.included |= is_included
        if cell.axes != axes:
            file.complain(["axes"], f"two different cells are both named {name}", "Rename an axis or a value")
        if len(name) > _LONGEST_NAME:
            file.complain(["axes"], f"cell names are over {_LONGEST_NAME} characters", "Use shorter axes and values")
            break

    if not cells and not file.problems:
        key = "exclude" if matrix.exclude else "axes"
        file.complain([key], "the matrix has no cell", "Add values, or exclude less")
    return list(cells.values())


def _product(matrix: Matrix) -> Iterator[dict[str, str]]:
    # With no axes, the product is one empty combination: the cell `default`. A matrix with `include` does not get it.
    if matrix.include and not matrix.axes:
        return
    for values in itertools.product(*matrix.axes.values()):
        axes = dict(zip(matrix.axes, values, strict=True))
        if not any(selects(when, axes) for when in matrix.exclude):
            yield axes


def _stack_spellings(stack: Stack) -> dict[tuple[str, str], str]:
    """Map an axis and a value in lower case to the value as the stack spells it: `s5000` to `S5000`."""
    spellings = {}
    for name, axis in stack.axes.items():
        for value in axis.values:
            spellings[name, value.lower()] = value
    return spellings


def check_axes(matrix: Matrix, stack: Stack, file: YamlFile) -> None:
    """Report mistyped and empty axes. Such an axis would pin nothing or match nothing, with no error."""
    declared = _declared_axes(matrix)
    known = declared.keys() | stack.axes.keys()
    used = set()
    for keys, axis in _uses_of_axes(matrix, file):
        used.add(axis)
        if axis not in known:
            file.complain(keys, f"unknown axis '{axis}'", did_you_mean(axis, known))
    for axis, keys in declared.items():
        if axis not in stack.axes and axis not in used:
            cause = f"unknown axis '{axis}': the {stack.name} stack does not know it, and nothing here refers to it"
            file.complain(keys, cause, did_you_mean(axis, stack.axes))
    for axis, values in matrix.axes.items():
        if not values:
            file.complain(["axes", axis], f"axis '{axis}' has no values", "Add one, or remove the axis")
    for index, when in enumerate(matrix.exclude):
        if not when:
            file.complain(["exclude", index], "an empty entry would exclude every cell", "Name an axis in it")


def _declared_axes(matrix: Matrix) -> dict[str, Keys]:
    """Return each axis that the matrix gives values to, and where it does so."""
    declared: dict[str, Keys] = {}
    for index, axes in enumerate(matrix.include):
        for axis in axes:
            declared[axis] = ["include", index, axis]
    for axis in matrix.axes:
        declared[axis] = ["axes", axis]
    return declared


def _uses_of_axes(matrix: Matrix, file: YamlFile) -> Iterator[tuple[Keys, str]]:
    """Yield each place where a condition or a placeholder names an axis, and that axis."""
    for keys, when in _conditions(matrix):
        for axis in when:
            yield [*keys, axis], axis
    for keys, text in file.texts():
        for axis in axes_in(text):
            yield keys, axis


def _conditions(matrix: Matrix) -> Iterator[tuple[Keys, dict[str, list[str]]]]:
    for index, when in enumerate(matrix.exclude):
        yield ["exclude", index], when
    for index, override in enumerate(matrix.overrides):
        yield ["overrides", index, "when"], override.when
    for index, rule in enumerate(matrix.rules):
        yield ["rules", index, "when"], rule.when
