"""Which of an environment's Python and OS packages meet a question such as `numpy<2`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal, NamedTuple

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import InvalidVersion, Version

from envbuild.errors import BadInput
from envbuild.model import system_versions
from envbuild.model.manifest import Inventory
from envbuild.model.names import package_name

_QUESTION = re.compile(r"\s*(?P<name>[\w*][\w.+*-]*)\s*(?P<clauses>.*)", re.ASCII | re.DOTALL)
_CLAUSE = re.compile(r"\s*(?P<operator>[<>=!~]=|[<>])\s*(?P<version>\d[\w.+~^:!-]{0,200}?)(?P<star>\.\*)?\s*", re.ASCII)
# The outcomes of a comparison that each operator accepts.
_ACCEPTED = {"<": {-1}, "<=": {-1, 0}, "==": {0}, "!=": {-1, 1}, ">=": {0, 1}, ">": {1}}


class Held(NamedTuple):
    # As in `diff`: a Python package is a `package`.
    kind: Literal["package", "system"]
    name: str
    version: str


def everything_in(inventory: Inventory) -> Iterator[Held]:
    for name, version in inventory.packages.items():
        yield Held("package", name, version)
    for name, version in inventory.system.items():
        yield Held("system", name, version)


@dataclass(frozen=True)
class Clause:
    operator: str
    version: str
    # It ends in `.*`.
    is_series: bool = False

    def holds_for_python(self, installed: str) -> bool:
        with suppress(InvalidSpecifier, InvalidVersion):
            if self.operator == "<":
                # pip leaves 2.6.0a0 out of <2.6, but it lacks the fixes of 2.6 all the same.
                return Version(installed) < Version(self.version)
            specifier = Specifier(f"{self.operator}{self.version}{'.*' if self.is_series else ''}")
            return specifier.contains(Version(installed), prereleases=True)
        # Old packages have versions that PEP 440 does not know, and one name may be both kinds of package.
        return self.holds_for_dpkg(installed)

    def holds_for_dpkg(self, installed: str) -> bool:
        return self._holds(installed, self.version, system_versions.dpkg_order)

    def holds_for_rpm(self, installed: str) -> bool:
        """Advisories give an epoch, and an inventory of rpms has none."""
        return self._holds(installed, self.version.rpartition(":")[2], system_versions.rpm_order)

    def _holds(self, installed: str, asked: str, order: system_versions.Order) -> bool:
        if self.is_series:
            return _is_in_series(installed, asked) == (self.operator == "==")
        outcome = system_versions.compare(installed, asked, order)
        if self.operator == "~=":
            series = system_versions.split(asked)[1].rpartition(".")[0]
            return outcome >= 0 and _is_in_series(installed, series)
        return outcome in _ACCEPTED[self.operator]


def _is_in_series(installed: str, series: str) -> bool:
    """1.1.1n is in 1.1 and in 1.1.1, and 1.10 is in neither."""
    return bool(re.match(rf"(\d+:)?{re.escape(series)}(?![\d:])", installed))


@dataclass(frozen=True)
class Holding:
    # It may have a `*` in it.
    name: str
    clauses: tuple[Clause, ...]

    @classmethod
    def parse(cls, text: str) -> "Holding":
        question = _QUESTION.fullmatch(text)
        if not question:
            raise _not_a_question(text)
        clauses = []
        for part in question["clauses"].split(",") if question["clauses"] else ():
            found = _CLAUSE.fullmatch(part)
            if not found or (found["star"] and found["operator"] not in ("==", "!=")):
                raise _not_a_question(text)
            if found["operator"] == "~=" and "." not in found["version"]:
                raise _not_a_question(text)
            clauses.append(Clause(found["operator"], found["version"], is_series=bool(found["star"])))
        return cls(question["name"], tuple(clauses))

    def names(self, name: str) -> bool:
        return _is_match(name, self.name)

    def found_in(self, inventory: Inventory) -> list[Held]:
        named = (held for held in everything_in(inventory) if self.names(held.name))
        return sorted(held for held in named if all(_meets(held, clause, inventory) for clause in self.clauses))


# Hundreds of environments have much the same hundreds of names.
@cache
def _is_match(name: str, pattern: str) -> bool:
    """An OS package for another architecture is on record as `libc6:i386`."""
    return fnmatchcase(package_name(name.partition(":")[0]), package_name(pattern))


def _meets(held: Held, clause: Clause, inventory: Inventory) -> bool:
    if held.kind == "package":
        return clause.holds_for_python(held.version)
    if "dpkg" in inventory.system:
        return clause.holds_for_dpkg(held.version)
    return clause.holds_for_rpm(held.version)


def _not_a_question(text: str) -> BadInput:
    hint = "Write it in quotes, like numpy, 'numpy<2', 'torch>=2.5,<2.8', 'libssl*' or 'openssl==3.0.*'."
    return BadInput("usage", f"--holding '{text}' is not a package's name with a range of versions.", hint)
