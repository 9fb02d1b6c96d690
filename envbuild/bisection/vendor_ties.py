"""Finds the ties that come from the stack, and that the vendor's wheels do not declare."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from envbuild.bisection.ties import Tie, both_ways, same_side
from envbuild.matrix.verdicts import judge
from envbuild.model.cell import Cell
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.model.names import package_name
from envbuild.model.stack import Stack
from envbuild.stacks import load_stack, shipped_names


def shipped_stack(manifest: Manifest) -> Stack | None:
    name = manifest.annotations.stack
    return load_stack(name) if name and name in shipped_names() else None


def package_axes(stack: Stack | None) -> dict[str, str]:
    """Returns, by package name, the axis that pins each package."""
    axes = stack.axes if stack else {}
    return {package_name(axis.package): name for name, axis in axes.items() if axis.package}


def vendor_ties(
    good: Manifest, bad: Manifest, change_of: Callable[[str], str | None], foundation: str | None
) -> Iterator[Tie]:
    """`change_of` gives the key of the change that moves a package. `foundation` is the key of the SDK's change."""
    yield from _plugin_ties([*good.checks, *bad.checks], change_of)
    if foundation:
        yield from _sdk_ties(good, bad, change_of, foundation)


def _plugin_ties(checks: list[CheckDefinition], change_of: Callable[[str], str | None]) -> Iterator[Tie]:
    """A vendor's plugin is compiled against one version of torch, so the two move together."""
    for check in checks:
        if not check.framework:
            continue
        packages = map(package_name, (check.framework.probe, *check.framework.imports))
        changes = filter(None, map(change_of, packages))
        for one, other in pairwise(changes):
            yield from both_ways(one, other)


def _sdk_ties(good: Manifest, bad: Manifest, change_of: Callable[[str], str | None], foundation: str) -> Iterator[Tie]:
    """If the stack rejects the framework of one end on the SDK of the other, that framework stays with its SDK."""
    stack = shipped_stack(bad)
    if not stack or good.annotations.stack != stack.name:
        return
    axes = package_axes(stack)
    for own, other, is_new in ((good, bad, False), (bad, good, True)):
        sdk = {axis: value for axis, value in other.annotations.axes.items() if axis not in axes.values()}
        framework = {axis: value for axis, value in own.annotations.axes.items() if axis in axes.values()}
        if _is_rejected(stack, sdk | framework):
            for change in filter(None, map(change_of, axes)):
                yield same_side(change, foundation, is_new=is_new)


def _is_rejected(stack: Stack, axes: dict[str, str]) -> bool:
    cell = Cell("mix", axes)
    judge([cell], stack, [])
    return cell.verdict == "rejected"
