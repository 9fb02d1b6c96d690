"""Finds versions in a cell that rule each other out, without looking at any index."""

from collections.abc import Iterable, Iterator

from envbuild.errors import Refused
from envbuild.model.cell import Spec
from envbuild.packages.needs import (
    CONSTRAINT,
    MATRIX,
    Need,
    axis_needs,
    describe_needs,
    group_by_package,
    parse_requirement,
)


def contradictions(spec: Spec) -> Iterator[Refused]:
    """Yields an error for each package that the cell pins to a version which the cell also excludes."""
    requires = [package.require for package in spec.packages if package.require]
    by_package = group_by_package([*axis_needs(spec.axis_pins), *_unconditional_needs(requires, MATRIX)])
    for constraint in _unconditional_needs(spec.constraints, CONSTRAINT):
        if constraint.name in by_package:
            by_package[constraint.name].append(constraint)

    for needs in by_package.values():
        if len(needs) > 1 and not _may_agree(needs):
            details = "".join(f"\n  {line}" for line in describe_needs(needs))
            yield Refused("conflict", f"These requirements conflict:{details}", "Change one of them.")


def _unconditional_needs(texts: Iterable[str], required_by: str) -> list[Need]:
    """Leaves out requirements with a marker. Whether a marker is true is known only inside the base."""
    requirements = map(parse_requirement, texts)
    return [Need.of(requirement, required_by) for requirement in requirements if not requirement.marker]


def _may_agree(needs: list[Need]) -> bool:
    pins = [version for need in needs for version in need.pinned_versions]
    if not pins:
        return not _excludes_an_axis_value(needs)
    # An axis may add a local label that a pin leaves open: 2.7.1+cpu meets ==2.7.1.
    pins += [need.full_axis_version for need in needs if need.full_axis_version]
    return any(_all_allow(needs, version) for version in pins)


def _excludes_an_axis_value(needs: list[Need]) -> bool:
    axis_values = [need.axis_value for need in needs if need.axis_value]
    return any(need.excludes_series(value) for need in needs for value in axis_values)


def _all_allow(needs: list[Need], version: str) -> bool:
    return all(need.allows(version) for need in needs)
