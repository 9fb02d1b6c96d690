"""Collects what one cell asks for by name: its axes, its `require` entries and its constraints."""

from packaging.requirements import Requirement

from envbuild.matrix.builds import settings_request
from envbuild.model.cell import Spec
from envbuild.model.names import package_name
from envbuild.model.packages import Package
from envbuild.packages.needs import CONSTRAINT, MATRIX, Need, axis_needs
from envbuild.packages.target import Target


class CellRequirements:
    """Requirements and constraints whose marker is false for the target are left out."""

    def __init__(self, spec: Spec, target: Target) -> None:
        self.stack_packages = set(map(package_name, spec.stack.packages))
        self.axes = axis_needs(spec.axis_pins)
        constraints = filter(target.applies, map(Requirement, spec.constraints))
        self.constraints = [Need.of(constraint, CONSTRAINT) for constraint in constraints]

        self.requested: list[Need] = []
        self._named_entries: dict[str, list[Package]] = {}
        for entry in spec.packages:
            if not entry.require:
                continue
            requirement = Requirement(entry.require)
            if target.applies(requirement):
                need = Need.of(requirement, MATRIX)
                self.requested.append(need)
                self._named_entries.setdefault(need.name, []).append(entry)

        # For each package, the entry whose settings count. Direct packages are added once their names are known.
        self.entries = {name: _most_detailed(entries) for name, entries in self._named_entries.items()}

    def entry(self, name: str) -> Package:
        """A package that is only a dependency gets an entry with the default settings."""
        return self.entries.get(name) or Package(require=name)

    def require_entries(self, name: str) -> list[Package]:
        return self._named_entries.get(name, [])

    def build_constraints(self, entry: Package) -> list[Need]:
        """The cell's versions limit a build's tools only for some packages.

        These are the stack's own packages, and the names that `build_requires` lists without a version.
        """
        limited = set(self.stack_packages)
        for requirement in map(Requirement, entry.build_requires):
            if not requirement.specifier:
                limited.add(package_name(requirement.name))
        return self.axes + [need for need in (*self.constraints, *self.requested) if need.name in limited]


def _most_detailed(entries: list[Package]) -> Package:
    """Of equally detailed entries, the last one wins."""

    def detail(entry: Package) -> tuple[bool, ...]:
        return bool(settings_request(entry)), bool(entry.source), not entry.deps, bool(entry.hashes)

    return max(reversed(entries), key=detail)
