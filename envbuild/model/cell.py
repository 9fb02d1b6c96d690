"""One combination of a matrix's axes, and all that it asks for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
    text: str
    source: str

    def as_json(self) -> dict[str, str]:
        return {"text": self.text, "source": self.source}


@dataclass
class Cell:
    name: str
    axes: dict[str, str]
    included: bool = False
    verdict: Verdict = "unverified"
    reasons: list[Reason] = field(default_factory=list)
    notes: list[Reason] = field(default_factory=list)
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
    """A cell with the stack's defaults, the overrides and the requirements files folded in."""

    # The matrix's, which its images take.
    name: str
    cell: Cell
    stack: Stack
    matrix: Path
    settings: StackSettings
    # Set before the matrix's own, which can then extend these.
    stack_env: dict[str, str]
    packages: list[Package]
    constraints: list[str]
    # The sources that are URLs, with their secrets. `settings.sources` has only their addresses.
    source_urls: dict[str, Url]
    # Some of `build_env` is the matrix's own, and not the stack's.
    has_own_build_env: bool = False
    # Of the requirements files that have options, by the name that a lock gives the file as a source.
    file_options: dict[str, FileOptions] = field(default_factory=dict)

    @property
    def is_sdk_only(self) -> bool:
        return self.settings.framework == "none"

    @property
    def axis_pins(self) -> dict[str, tuple[str, bool]]:
        """Package name to the axis's value, and whether that is exact."""
        return {
            package_name(axis.package): (self.cell.axes[name], axis.exact)
            for name, axis in self.stack.axes.items()
            if axis.package and name in self.cell.axes and not self.is_sdk_only
        }

    @property
    def removed(self) -> set[str]:
        return set(map(package_name, self.settings.remove))

    def labels(self, base: LockedBase | None) -> dict[str, str]:
        return standard_labels(self.name, self.cell.name, base) | self.settings.labels

    def source_of(self, name: str) -> str:
        """Where a package comes from, unless the matrix binds it."""
        own = {package_name(package): source for package, source in self.stack.packages.items()}
        return own[name] if own.get(name) in self.settings.sources else "default"

    @property
    def folder(self) -> Path:
        return self.matrix.parent

    def path(self, location: str) -> Path:
        return self.folder / Path(location).expanduser()
