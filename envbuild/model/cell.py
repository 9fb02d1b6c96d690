"""A cell is one combination of a matrix's axes. Its spec is everything that goes into its image."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild.errors import Refused
from envbuild.model.file_options import FileOptions
from envbuild.model.labels import standard_labels
from envbuild.model.lock import LockedBase
from envbuild.model.matrix import Verdict
from envbuild.model.names import package_name
from envbuild.model.packages import Package
from envbuild.model.settings import StackSettings
from envbuild.model.stack import Stack
from envbuild.model.urls import Url


@dataclass(frozen=True)
class Reason:
    """Why a cell has its verdict, and where that is written."""

    text: str
    source: str

    def as_json(self) -> dict[str, str]:
        return {"text": self.text, "source": self.source}


@dataclass
class Cell:
    name: str
    axes: dict[str, str]
    # True if the matrix names the cell in `include`.
    included: bool = False
    verdict: Verdict = "unverified"
    reasons: list[Reason] = field(default_factory=list)
    notes: list[Reason] = field(default_factory=list)
    # For a rejected cell, the name of the most similar cell that is not rejected.
    nearest: str | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "axes": self.axes,
            "verdict": self.verdict,
            "reasons": [reason.as_json() for reason in self.reasons],
            "notes": [note.as_json() for note in self.notes],
            "nearest": self.nearest,
        }


@dataclass(frozen=True)
class Spec:
    """A cell's complete settings: the stack's defaults, the matrix, the overrides and the requirements files."""

    # The matrix's name, which is the repository of its images.
    name: str
    cell: Cell
    stack: Stack
    matrix: Path
    settings: StackSettings
    # The stack's variables. They are set first, so that the matrix's `env` can extend them.
    stack_env: dict[str, str]
    packages: list[Package]
    constraints: list[str]
    # The sources that are URLs, with their secrets. `settings.sources` has only their addresses.
    source_urls: dict[str, Url]
    # True if the matrix itself sets `build_env`, and not only the stack.
    has_own_build_env: bool = False
    # The options of each requirements file that has any. The key is the file's source name in the lock.
    file_options: dict[str, FileOptions] = field(default_factory=dict)

    @property
    def is_sdk_only(self) -> bool:
        return self.settings.framework == "none"

    @property
    def axis_pins(self) -> dict[str, tuple[str, bool]]:
        """For each package that an axis pins: the version, and whether the axis is `exact`."""
        if self.is_sdk_only:
            return {}
        pins = {}
        for name, axis in self.stack.axes.items():
            if axis.package and name in self.cell.axes:
                pins[package_name(axis.package)] = (self.cell.axes[name], axis.exact)
        return pins

    @property
    def removed(self) -> set[str]:
        return set(map(package_name, self.settings.remove))

    def require_base(self) -> str:
        """Return the name of the cell's base image, or refuse a cell that has none."""
        if not self.settings.base:
            raise Refused("no-base", f"The {self.stack.name} stack knows no base image for this cell.", "Set `base`.")
        return self.settings.base

    def labels(self, base: LockedBase | None) -> dict[str, str]:
        return standard_labels(self.name, self.cell.name, base) | self.settings.labels

    def source_of(self, name: str) -> str:
        """Return the source that a package comes from, if its entry has no `from`."""
        stack_sources = {package_name(package): source for package, source in self.stack.packages.items()}
        if stack_sources.get(name) in self.settings.sources:
            return stack_sources[name]
        return "default"

    @property
    def folder(self) -> Path:
        return self.matrix.parent

    def path(self, location: str) -> Path:
        """Resolve a path from the matrix, which is relative to the matrix's folder."""
        return self.folder / Path(location).expanduser()
