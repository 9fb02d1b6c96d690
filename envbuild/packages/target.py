"""Describes the Python that wheels are chosen for, which is the one in a cell's foundation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags, parse_tag
from packaging.utils import parse_wheel_filename

from envbuild.foundation.descriptions import Python

# The old names of three manylinux tags, by the minor version of glibc.
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_OLDEST_GLIBC_MINOR = 5


@dataclass(frozen=True)
class Target:
    version: str
    abi: str
    machine: str
    # None on a base with musl.
    glibc: str | None
    # The foundation's installed packages by name, each with its `version` and `requires`.
    packages: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, python: Python) -> "Target":
        return cls(python.version, python.abi, python.machine, python.glibc, python.packages)

    def __str__(self) -> str:
        libc = f"glibc {self.glibc}" if self.glibc else "musl"
        return f"Python {self.version} on {self.machine} ({libc})"

    def installed_version(self, name: str) -> str | None:
        package = self.packages.get(name)
        return package["version"] if package else None

    def _platforms(self) -> Iterator[str]:
        """Yields the platform tags that fit, best first."""
        # Vendors' wheels carry the plain tag, and must win over a public build in the same folder.
        yield f"linux_{self.machine}"
        if not self.glibc:
            yield f"musllinux_1_2_{self.machine}"
            yield f"musllinux_1_1_{self.machine}"
            return
        glibc_minor = int(self.glibc.split(".")[1])
        for minor in reversed(range(_OLDEST_GLIBC_MINOR, glibc_minor + 1)):
            yield f"manylinux_2_{minor}_{self.machine}"
            if minor in _LEGACY_MANYLINUX:
                yield f"{_LEGACY_MANYLINUX[minor]}_{self.machine}"

    @cached_property
    def _ranks(self) -> dict[Tag, int]:
        major, minor = map(int, self.version.split(".")[:2])
        platforms = list(self._platforms())
        best_first = [
            *cpython_tags((major, minor), [self.abi], platforms),
            *compatible_tags((major, minor), f"cp{major}{minor}", platforms),
        ]
        return {tag: rank for rank, tag in enumerate(reversed(best_first), start=1)}

    def rank(self, tags: Iterable[Tag]) -> int:
        """Rates a wheel by its tags. Higher is better, and 0 means that the wheel does not fit."""
        return max((self._ranks.get(tag, 0) for tag in tags), default=0)

    def can_install(self, wheel_file: str) -> bool:
        """Raises InvalidWheelFilename if that is not the name of a wheel."""
        _name, _version, _build, tags = parse_wheel_filename(wheel_file)
        return self.rank(tags) > 0

    def may_use(self, file: str) -> bool:
        """A quick test for any file on an index page. It rules out only the wheels whose tags do not fit."""
        if not file.endswith(".whl"):
            return True
        tag_text = "-".join(file.removesuffix(".whl").split("-")[-3:])
        return self.rank(_parse_tags(tag_text)) > 0

    def satisfies(self, requires_python: str | None) -> bool:
        return _satisfies(self.version, requires_python or "")

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        """Tells whether the requirement's marker is true for this Python."""
        if not requirement.marker:
            return True
        environment = {
            "extra": extra,
            "implementation_name": "cpython",
            "implementation_version": self.version,
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            # An image has no kernel of its own, and a lock must not depend on this host's kernel.
            "platform_release": "0",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": self.version,
            "python_version": ".".join(self.version.split(".")[:2]),
            "sys_platform": "linux",
        }
        return requirement.marker.evaluate(environment)


@lru_cache(maxsize=4096)
def _parse_tags(text: str) -> frozenset[Tag]:
    try:
        return parse_tag(text)
    except ValueError:
        return frozenset()


@lru_cache(maxsize=4096)
def _satisfies(python: str, requires_python: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(python, prereleases=True)
    except InvalidSpecifier:
        # pip also ignores a Requires-Python that it cannot parse.
        return True
