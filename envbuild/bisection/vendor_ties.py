"""The ties that a stack knows of, and that the vendor's wheels do not declare."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from envbuild.bisection.ties import Tie, both_ways, same_side
from envbuild.matrix.verdicts import judge
from envbuild.model.cell import Cell
from envbuild.model.manifest import Manifest
from envbuild.model.names import package_name
from envbuild.model.stack import Stack
from envbuild.stacks import load_stack, shipped_names


def shipped_stack(manifest: Manifest) -> Stack | None:
    name = manifest.annotations.stack
    return load_stack(name) if name and name in shipped_names() else None


def package_axes(stack: Stack | None) -> dict[str, str]:
    """Package to the axis that pins it."""
    axes = stack.axes if stack else {}
    return {package_name(axis.package): name for name, axis in axes.items() if axis.package}


def vendor_ties(
    good: Manifest, bad: Manifest, change_of: Callable[[str], str | None], foundation: str | None
) -> Iterator[Tie]:
    # A vendor's plugin is compiled against one torch.
    for framework in (check.framework for check in (*good.checks, *bad.checks) if check.framework):
        changes = filter(None, (change_of(package_name(name)) for name in (framework.probe, *framework.imports)))
        for pair in pairwise(changes):
            yield from both_ways(*pair)

    stack = shipped_stack(bad)
    if not (stack and foundation and good.annotations.stack == stack.name):
        return
    axes = package_axes(stack)
    for own, other, is_new in ((good, bad, False), (bad, good, True)):
        # The framework of one end on the SDK of the other.
        mixed = {axis: value for axis, value in other.annotations.axes.items() if axis not in axes.values()}
        mixed |= {axis: value for axis, value in own.annotations.axes.items() if axis in axes.values()}
        if _is_rejected(stack, mixed):
            for change in filter(None, map(change_of, axes)):
                yield same_side(change, foundation, is_new=is_new)


def _is_rejected(stack: Stack, axes: dict[str, str]) -> bool:
    cell = Cell("mix", axes)
    judge([cell], stack, [])
    return cell.verdict == "rejected"
