"""What the probes say of a foundation, as typed values."""

import posixpath
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Python:
    version: str
    # The whole of sys.version: one build gives one bytecode.
    build: str
    abi: str
    machine: str
    glibc: str | None
    executable: str
    # The virtual environment's folder, if it is one.
    venv: str | None
    # The distribution tells pip to keep out (PEP 668).
    is_externally_managed: bool
    bytecode_suffix: str
    bytecode_magic: str
    optimize: int
    # Where pip puts each kind of file: purelib, platlib, scripts, data and headers.
    scheme: dict[str, str]
    stdlib: str
    search_path: list[str]
    # The scripts that start this Python, by name.
    commands: dict[str, str]
    # Name to `version` and `requires`, of what an import would find.
    packages: dict[str, dict[str, Any]]
    package_files: dict[str, str]
    # The SDK's version, as seen with the same variables.
    sdk: str | None

    @property
    def minor_version(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def versions(self) -> dict[str, str]:
        return {name: package["version"] for name, package in self.packages.items()}


@dataclass(frozen=True)
class Distribution:
    """A Python package in the foundation, which another of its name may hide."""

    name: str
    version: str
    # Its .dist-info or .egg-info.
    info: str
    installer: str
    has_record: bool
    # Path to the hash in its RECORD.
    files: dict[str, str]
    top_level: list[str]

    @property
    def site(self) -> str:
        return posixpath.dirname(self.info)

    @property
    def is_egg(self) -> bool:
        """`setup.py install` gives a package a folder of its own on the search path."""
        return self.site.endswith(".egg")

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class Contents:
    # For FileTree.
    folders: dict[str, list[Any]]
    # In the order of the search path.
    distributions: list[Distribution]
    # The top-level __init__.py files that leave their package open to other folders.
    namespace_stubs: list[str]
    # By a user's name and by number.
    homes: dict[str, str]
    # Path to the packages that list it.
    owners: dict[str, list[Distribution]]

    @classmethod
    def parse(cls, answer: dict[str, Any]) -> "Contents":
        distributions = [Distribution(**fields) for fields in answer["distributions"]]
        owners: dict[str, list[Distribution]] = {}
        for distribution in distributions:
            for path in distribution.files:
                owners.setdefault(path, []).append(distribution)
        return cls(answer["folders"], distributions, answer["namespace_stubs"], answer["homes"], owners)


def bytecode_of(source: str, suffix: str) -> str:
    folder, name = posixpath.split(source)
    return f"{folder}/__pycache__/{name.removesuffix('.py')}{suffix}"
