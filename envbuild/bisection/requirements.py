"""Finds the ties that come from packages' metadata.

A trial that broke a requirement would fail for a reason that BAD does not have.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.tags import Tag, parse_tag
from packaging.version import InvalidVersion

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
        if not package:
            return False
        try:
            return requirement.specifier.contains(package.version, prereleases=True)
        except InvalidVersion:
            # Ubuntu has versions such as 1.1build1. Older releases of `packaging` raise for those.
            return not requirement.specifier

    def has_extra(self, name: str, extra: str) -> bool:
        """Says whether everything that the extra adds is installed."""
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
    # This gives the key of the change that moves a package, or None if the package is the same in both ends.
    change_of: Callable[[str], str | None]
    # The key of the change that moves the Python, if there is one.
    foundation: str | None

    def find(self) -> Iterator[Tie]:
        for own, other, is_new in ((self.old, self.new, False), (self.new, self.old, True)):
            for package in own.packages.values():
                dependent = self.change_of(package.name)
                if dependent and self.foundation and not _runs_on(package, own.target, other.target):
                    yield same_side(dependent, self.foundation, is_new=is_new)
                for requirement, extra in self._requirements(package, own, other):
                    yield from self._ties(dependent, requirement, extra, is_new)

    def _requirements(
        self, package: InstalledPackage, own: Installed, other: Installed
    ) -> Iterator[tuple[Requirement, str]]:
        """Yields the package's requirements, each with the extra to evaluate its marker with.

        If the package needs `lib[fast]`, the requirements of that extra count as its own.
        """
        # A manifest does not say which extras the matrix requested, so every extra that both ends have counts.
        extras = [one for one in package.extras if _both_have_extra(own, other, package.name, one)]
        unvisited = [(package.name, extra) for extra in ("", *extras)]
        seen = set(unvisited)
        while unvisited:
            name, extra = unvisited.pop()
            for requirement in own.packages[name].requires:
                # A requirement that applies with no extra is handled when its own package is visited.
                if extra and own.target.applies(requirement):
                    continue
                yield requirement, extra
                if own.target.applies(requirement, extra) and own.meets(requirement):
                    requested = {(package_name(requirement.name), one) for one in requirement.extras}
                    unvisited += requested - seen
                    seen |= requested

    def _ties(self, dependent: str | None, requirement: Requirement, extra: str, is_new: bool) -> Iterator[Tie]:
        own, other = (self.new, self.old) if is_new else (self.old, self.new)
        needed = self.change_of(package_name(requirement.name))
        applies_here = own.target.applies(requirement, extra)
        applies_there = other.target.applies(requirement, extra)
        is_met_here, is_met_there = own.meets(requirement), other.meets(requirement)
        if dependent and needed and applies_here and is_met_here and not is_met_there:
            yield same_side(dependent, needed, is_new=is_new)
        if applies_here == applies_there or not self.foundation:
            return
        # The requirement applies on only one of the two Pythons, as tomli does on 3.10.
        if needed and is_met_here != is_met_there:
            yield from both_ways(needed, self.foundation)
        if dependent and applies_there and not is_met_there:
            yield same_side(dependent, self.foundation, is_new=is_new)


def _both_have_extra(own: Installed, other: Installed, name: str, extra: str) -> bool:
    return own.has_extra(name, extra) and other.has_extra(name, extra)


def _runs_on(package: InstalledPackage, own: Target, other: Target) -> bool:
    """Says whether a package that is installed for the Python `own` would also run on `other`."""
    if own.satisfies(package.requires_python) and not other.satisfies(package.requires_python):
        return False
    if (own.abi, own.glibc) == (other.abi, other.glibc):
        return True
    tags: list[Tag] = []
    for text in package.tags:
        if text.count("-") == 2:
            tags += parse_tag(text)
    return other.rank(tags) > 0
