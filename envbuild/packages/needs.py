"""A need is one requirement on one package, together with who requires it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache, cached_property, lru_cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from envbuild.model import versions
from envbuild.model.names import package_name

# A release that needs another Python, or that has invalid metadata, gets a need with one of these names. Nothing can
# meet that need, so the search rejects the release. No real package has such a name, since names are in lower case.
PYTHON = "Python"
VALID_METADATA = "Metadata"

# Values of `Need.required_by`.
MATRIX = "the matrix"
CONSTRAINT = "a constraint"

# The releases of a package, and the cells of a matrix, repeat the same few hundred requirements.
parse_requirement = lru_cache(maxsize=8192)(Requirement)


class Tightness(IntEnum):
    PINNED = 0
    HAS_UPPER_BOUND = 1
    OPEN = 2


@dataclass(frozen=True)
class Need:
    name: str
    # In the words of a message: "the matrix", "torch 2.7.1".
    required_by: str
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    # An axis's value, such as `2.11` or `==2.11.0`. An axis sets this in place of `specifier`.
    axis_selector: str | None = None
    # A version that is compared as text. It ties `name[extra]` to the same release of plain `name`.
    exact_version: str | None = None
    url: str | None = field(default=None, repr=False)
    # For VALID_METADATA: the text that cannot be parsed.
    invalid_requirement: str | None = None

    @classmethod
    def of(cls, requirement: Requirement, required_by: str) -> "Need":
        return cls(
            name=package_name(requirement.name),
            required_by=required_by,
            specifier=requirement.specifier,
            extras=frozenset(map(package_name, requirement.extras)),
            url=requirement.url,
        )

    @cached_property
    def allows(self) -> Callable[[str], bool]:
        """Tests a version. The answers are cached, because the search asks every need again in every round."""
        return cache(self._allows)

    def _allows(self, version: str) -> bool:
        if self.exact_version:
            return version == self.exact_version
        if self.axis_selector:
            return versions.matches(version, self.axis_selector)
        if not self.specifier:
            return True
        try:
            return self.specifier.contains(version, prereleases=True)
        except InvalidVersion:
            return False

    @property
    def axis_value(self) -> str | None:
        return self.axis_selector.lstrip("=") if self.axis_selector else None

    @property
    def full_axis_version(self) -> str | None:
        """The axis's value, if that is one version such as 2.11.0, and not a series such as 2.11."""
        if self.axis_value and self.axis_value.count(".") >= 2:
            return self.axis_value
        return None

    @property
    def pinned_versions(self) -> list[str]:
        equal_to = [clause.version for clause in self.specifier if clause.operator in ("==", "===")]
        return [version for version in equal_to if not version.endswith("*")]

    def excludes_series(self, series: str) -> bool:
        """Tells whether no version of a series such as 2.11 can meet this need."""
        for clause in self.specifier:
            # A bound inside the series, such as >=2.11.1, still allows a part of it.
            if versions.is_within(clause.version.removesuffix(".*"), series):
                continue
            if not replace(self, specifier=SpecifierSet(str(clause))).allows(series):
                return True
        return False

    @property
    def names_one_version(self) -> bool:
        return bool(self.exact_version or self.full_axis_version or self.pinned_versions)

    @cached_property
    def tightness(self) -> Tightness:
        if self.axis_selector or self.names_one_version:
            return Tightness.PINNED
        if any(clause.operator in ("<", "<=", "~=", "==") for clause in self.specifier):
            return Tightness.HAS_UPPER_BOUND
        return Tightness.OPEN

    def __str__(self) -> str:
        if self.invalid_requirement is not None:
            return f"{self.required_by} declares the invalid requirement {self.invalid_requirement!r}"
        if version := self.exact_version or self.axis_value:
            return f"{self.required_by} needs {self.name} {version}"
        return f"{self.required_by} needs {self.name}{self.specifier}"


def axis_needs(axis_pins: dict[str, tuple[str, bool]]) -> list[Need]:
    needs = []
    for name, (value, is_exact) in axis_pins.items():
        selector = f"=={value}" if is_exact else value
        needs.append(Need(name, required_by=f"the {name.replace('-', '_')} axis", axis_selector=selector))
    return needs


def group_by_package(needs: Iterable[Need]) -> dict[str, list[Need]]:
    groups: dict[str, list[Need]] = {}
    for need in needs:
        groups.setdefault(need.name, []).append(need)
    return groups


def describe_needs(needs: Iterable[Need]) -> list[str]:
    """One phrase for each need, without repeats."""
    return list(dict.fromkeys(map(str, needs)))


def name_with_extras(name: str, extras: frozenset[str]) -> str:
    if not extras:
        return name
    return f"{name}[{','.join(sorted(extras))}]"
