"""The ties that packages' own metadata give. A mix that broke one would fail for a reason that BAD does not have."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.tags import parse_tag

from envbuild.bisection.packages import InstalledPackage
from envbuild.bisection.ties import Tie, both_ways, same_side
from envbuild.model.names import package_name
from envbuild.packages.target import Target


@dataclass(frozen=True)
class Installed:
    """One end's Python and its packages."""

    target: Target
    packages: Mapping[str, InstalledPackage]

    def meets(self, requirement: Requirement) -> bool:
        package = self.packages.get(package_name(requirement.name))
        return bool(package and requirement.specifier.contains(package.version, prereleases=True))

    def has_extra(self, name: str, extra: str) -> bool:
        """Whether all that the extra adds is installed."""
        package = self.packages.get(name)
        if not package:
            return False
        applies = self.target.applies
        added = [one for one in package.requires if applies(one, extra) and not applies(one)]
        return bool(added) and all(map(self.meets, added))


@dataclass(frozen=True)
class RequirementTies:
    old: Installed
    new: Installed
    # The change that moves a package. None if both ends have the same.
    change_of: Callable[[str], str | None]
    # The change that moves the Python, if there is one.
    foundation: str | None

    def find(self) -> Iterator[Tie]:
        for own, other, is_new in ((self.old, self.new, False), (self.new, self.old, True)):
            for package in own.packages.values():
                holder = self.change_of(package.name)
                if holder and self.foundation and not _runs_on(package, own.target, other.target):
                    yield same_side(holder, self.foundation, is_new=is_new)
                for requirement, extra in self._requirements(package, own, other):
                    yield from self._ties(holder, requirement, extra, is_new)

    def _requirements(
        self, package: InstalledPackage, own: Installed, other: Installed
    ) -> Iterator[tuple[Requirement, str]]:
        """Each with the extra that it may be for. What it asks of another package's extra counts as its own."""
        # A manifest does not tell which extras the matrix asked for. One that both ends have whole may well be.
        extras = [one for one in package.extras if all(end.has_extra(package.name, one) for end in (own, other))]
        unvisited = [(package.name, extra) for extra in ("", *extras)]
        seen = set(unvisited)
        while unvisited:
            name, extra = unvisited.pop()
            for requirement in own.packages[name].requires:
                # What the package needs with no extra is its own affair.
                if extra and own.target.applies(requirement):
                    continue
                yield requirement, extra
                if own.target.applies(requirement, extra) and own.meets(requirement):
                    asked = {(package_name(requirement.name), one) for one in requirement.extras}
                    unvisited += asked - seen
                    seen |= asked

    def _ties(self, holder: str | None, requirement: Requirement, extra: str, is_new: bool) -> Iterator[Tie]:
        own, other = (self.new, self.old) if is_new else (self.old, self.new)
        needed = self.change_of(package_name(requirement.name))
        applies_here, applies_there = own.target.applies(requirement, extra), other.target.applies(requirement, extra)
        if holder and needed and applies_here and own.meets(requirement) and not other.meets(requirement):
            yield same_side(holder, needed, is_new=is_new)
        if applies_here == applies_there or not self.foundation:
            return
        # Only one of the two Pythons needs it, as 3.10 needs tomli.
        if needed and own.meets(requirement) != other.meets(requirement):
            yield from both_ways(needed, self.foundation)
        if holder and applies_there and not other.meets(requirement):
            yield same_side(holder, self.foundation, is_new=is_new)


def _runs_on(package: InstalledPackage, own: Target, other: Target) -> bool:
    if own.satisfies(package.requires_python) and not other.satisfies(package.requires_python):
        return False
    if (own.abi, own.glibc) == (other.abi, other.glibc):
        return True
    tags = [tag for text in package.tags if text.count("-") == 2 for tag in parse_tag(text)]
    return other.rank(tags) > 0
