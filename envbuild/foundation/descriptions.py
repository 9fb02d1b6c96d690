"""The probes' answers about a foundation, as typed values."""

import posixpath
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Python:
    """One interpreter, as probes/interpreter.py describes it."""

    version: str
    # This is the whole of `sys.version`. Two builds of one version may compile different bytecode.
    build: str
    abi: str
    machine: str
    glibc: str | None
    executable: str
    # The folder of the virtual environment, if this Python is in one.
    venv: str | None
    # This is true if the OS forbids pip to install into this Python (PEP 668).
    is_externally_managed: bool
    bytecode_suffix: str
    bytecode_magic: str
    optimize: int
    # Where pip puts each kind of file: purelib, platlib, scripts, data and headers.
    scheme: dict[str, str]
    stdlib: str
    # This is `sys.path`.
    search_path: list[str]
    # The path of each script that starts this Python, by the command's name.
    commands: dict[str, str]
    # The `version` and `requires` of each package that `import` would find.
    packages: dict[str, dict[str, Any]]
    # The digest of each package's files.
    package_files: dict[str, str]
    # The SDK's version, read with the same environment variables as the rest.
    sdk: str | None

    @property
    def minor_version(self) -> str:
        return minor_version_of(self.version)

    @property
    def versions(self) -> dict[str, str]:
        return {name: package["version"] for name, package in self.packages.items()}


@dataclass(frozen=True)
class Distribution:
    """One installed copy of a Python package. A copy that comes earlier on `sys.path` hides it."""

    name: str
    version: str
    # The path of its .dist-info or .egg-info.
    info: str
    installer: str
    has_record: bool
    # The hash that its RECORD gives each file, by path.
    files: dict[str, str]
    # The modules that its top_level.txt names.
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
    """The paths and the Python packages of a foundation, as probes/contents.py lists them."""

    # The listing of every folder. Read it through a FileTree.
    folders: dict[str, list[Any]]
    # The packages, in the order of `sys.path`.
    distributions: list[Distribution]
    # The top-level __init__.py files that leave their package open to other folders.
    namespace_stubs: list[str]
    # The home folder of each user, both by name and by uid.
    homes: dict[str, str]
    # For each path, the packages that list it.
    owners: dict[str, list[Distribution]]

    @classmethod
    def parse(cls, answer: dict[str, Any]) -> "Contents":
        distributions = [Distribution(**fields) for fields in answer["distributions"]]
        owners: dict[str, list[Distribution]] = {}
        for distribution in distributions:
            for path in distribution.files:
                owners.setdefault(path, []).append(distribution)
        return cls(answer["folders"], distributions, answer["namespace_stubs"], answer["homes"], owners)


def minor_version_of(version: str) -> str:
    """Shorten a version of Python: 3.11.4 becomes 3.11, and 3 stays 3."""
    return ".".join(version.split(".")[:2])


def bytecode_of(source: str, suffix: str) -> str:
    """Return the path of the .pyc file for a .py file."""
    folder, name = posixpath.split(source)
    return f"{folder}/__pycache__/{name.removesuffix('.py')}{suffix}"
