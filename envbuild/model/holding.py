"""Finds the Python and OS packages in an environment that match a `--holding` query, such as `numpy<2`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import InvalidVersion, Version

from envbuild.errors import BadInput
from envbuild.model import system_versions
from envbuild.model.manifest import Inventory
from envbuild.model.names import package_name

_QUERY = re.compile(r"\s*(?P<name>[\w*][\w.+*-]*)\s*(?P<clauses>.*)", re.ASCII | re.DOTALL)
_CLAUSE = re.compile(r"\s*(?P<operator>[<>=!~]=|[<>])\s*(?P<version>\d[\w.+~^:!-]{0,200}?)(?P<star>\.\*)?\s*", re.ASCII)
# The outcomes of a comparison that each operator accepts.
_ACCEPTED = {"<": {-1}, "<=": {-1, 0}, "==": {0}, "!=": {-1, 1}, ">=": {0, 1}, ">": {1}}


class InventoryEntry(NamedTuple):
    """One package that is installed in an environment."""

    # The kinds are those of `diff`: `package` is a Python package, and `system` is an OS package.
    kind: Literal["package", "system"]
    name: str
    version: str


def everything_in(inventory: Inventory) -> Iterator[InventoryEntry]:
    for name, version in inventory.packages.items():
        yield InventoryEntry("package", name, version)
    for name, version in inventory.system.items():
        yield InventoryEntry("system", name, version)


@dataclass(frozen=True)
class Clause:
    """One comparison in a query, such as `>=2.5`."""

    operator: str
    version: str
    # True if the version was written with `.*` at its end.
    is_series: bool = False

    @classmethod
    def parse(cls, text: str) -> "Clause | None":
        found = _CLAUSE.fullmatch(text)
        if not found:
            return None
        if found["star"] and found["operator"] not in ("==", "!="):
            return None
        if found["operator"] == "~=" and "." not in found["version"]:
            return None
        return cls(found["operator"], found["version"], is_series=bool(found["star"]))

    def holds_for_python(self, installed: str) -> bool:
        with suppress(InvalidSpecifier, InvalidVersion):
            if self.operator == "<":
                # pip leaves 2.6.0a0 out of <2.6, but it lacks the fixes of 2.6 all the same.
                return Version(installed) < Version(self.version)
            star = ".*" if self.is_series else ""
            specifier = Specifier(f"{self.operator}{self.version}{star}")
            return specifier.contains(Version(installed), prereleases=True)
        # A version here does not follow PEP 440. The package is old, or the query is about an OS package of its name.
        return self.holds_for_dpkg(installed)

    def holds_for_dpkg(self, installed: str) -> bool:
        return self._holds(installed, self.version, system_versions.dpkg_order)

    def holds_for_rpm(self, installed: str) -> bool:
        # Security advisories give an epoch, but the inventory of an rpm system records none.
        _, _, without_epoch = self.version.rpartition(":")
        return self._holds(installed, without_epoch, system_versions.rpm_order)

    def _holds(self, installed: str, requested: str, order: system_versions.Order) -> bool:
        if self.is_series:
            is_in_series = _is_in_series(installed, requested)
            return is_in_series if self.operator == "==" else not is_in_series
        outcome = system_versions.compare(installed, requested, order)
        if self.operator == "~=":
            # `~=3.0.2` means `>=3.0.2` and `==3.0.*`.
            series, _, _ = system_versions.split(requested).upstream.rpartition(".")
            return outcome >= 0 and _is_in_series(installed, series)
        return outcome in _ACCEPTED[self.operator]


def _is_in_series(installed: str, series: str) -> bool:
    """1.1.1n is in 1.1 and in 1.1.1, and 1.10 is in neither."""
    return bool(re.match(rf"(\d+:)?{re.escape(series)}(?![\d:])", installed))


@dataclass(frozen=True)
class PackageQuery:
    """A query: a package name, which may contain `*`, and the clauses that the version must meet."""

    name: str
    clauses: tuple[Clause, ...]

    @classmethod
    def parse(cls, text: str) -> "PackageQuery":
        query = _QUERY.fullmatch(text)
        if not query:
            raise _bad_query(text)
        if not query["clauses"]:
            return cls(query["name"], ())
        clauses = []
        for part in query["clauses"].split(","):
            clause = Clause.parse(part)
            if not clause:
                raise _bad_query(text)
            clauses.append(clause)
        return cls(query["name"], tuple(clauses))

    def names(self, name: str) -> bool:
        """Tell whether the query's name matches this package name."""
        return _name_matches(name, self.name)

    def found_in(self, inventory: Inventory) -> list[InventoryEntry]:
        found = []
        for package in everything_in(inventory):
            if self.names(package.name) and all(_meets(package, clause, inventory) for clause in self.clauses):
                found.append(package)
        return sorted(found)


# This is cached because a query may go through hundreds of environments that have nearly the same packages.
@lru_cache(maxsize=65536)
def _name_matches(name: str, pattern: str) -> bool:
    # An OS package for another architecture is recorded as `libc6:i386`.
    without_architecture, _, _ = name.partition(":")
    return fnmatchcase(package_name(without_architecture), package_name(pattern))


def _meets(package: InventoryEntry, clause: Clause, inventory: Inventory) -> bool:
    if package.kind == "package":
        return clause.holds_for_python(package.version)
    if "dpkg" in inventory.system:
        return clause.holds_for_dpkg(package.version)
    return clause.holds_for_rpm(package.version)


def _bad_query(text: str) -> BadInput:
    hint = "Write it in quotes, like numpy, 'numpy<2', 'torch>=2.5,<2.8', 'libssl*' or 'openssl==3.0.*'."
    return BadInput("usage", f"--holding '{text}' is not a package's name with a range of versions.", hint)
