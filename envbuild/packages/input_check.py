"""Finds the mistakes in a cell's input that `lock` would refuse, as far as possible with no engine and no network."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from envbuild import files
from envbuild.errors import Refused
from envbuild.git.clone import is_local
from envbuild.matrix.labels import entry_label, label
from envbuild.matrix.load import LoadedMatrix
from envbuild.matrix.lockfile import read_lock
from envbuild.matrix.projects import is_project
from envbuild.matrix.staleness import archive_location, cell_request, foundation_request, local_matches
from envbuild.model.cell import Reason, Spec
from envbuild.model.fields import is_package_file, is_url
from envbuild.model.lock import LockedCell
from envbuild.model.packages import Package
from envbuild.model.settings import Archive
from envbuild.model.urls import without_secrets
from envbuild.packages.contradictions import contradictions
from envbuild.packages.source_archive import read_build_system, read_layout
from envbuild.packages.wheel_metadata import read_wheel

_MACHINES = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
_PATH_HINT = "Give a path from the matrix's folder."


@dataclass(frozen=True)
class Findings:
    refusal: Refused | None
    notes: list[Reason]


def check_inputs(matrix: LoadedMatrix, specs: Sequence[Spec]) -> dict[str, Findings]:
    """Returns the findings by cell name."""
    lock = read_lock(matrix.lock_path)
    by_cell: dict[str, Findings] = {}
    by_inputs: dict[object, Findings] = {}
    for spec in specs:
        locked = lock.cells.get(spec.cell.name)
        # A matrix may have thousands of cells, and many of them share one settings object.
        key = (id(spec.settings), *spec.axis_pins.items(), id(locked))
        if key not in by_inputs:
            check = _InputCheck(spec, locked)
            by_inputs[key] = Findings(check.refusal(), [Reason(note, matrix.path.name) for note in check.notes()])
        by_cell[spec.cell.name] = by_inputs[key]
    return by_cell


@dataclass(frozen=True)
class _InputCheck:
    spec: Spec
    # A local file that is in the lock may be missing, because the store keeps a copy.
    locked: LockedCell | None

    def refusal(self) -> Refused | None:
        """Joins all errors into one, which has the code and the hint of the first."""
        errors = [
            *self._foundation_errors(),
            *self._direct_package_errors(),
            *self._editable_errors(),
            *contradictions(self.spec),
        ]
        if not errors:
            return None
        return Refused(errors[0].code, "\n".join(error.message for error in errors), errors[0].hint)

    def notes(self) -> Iterator[str]:
        """Files that a named source lacks are not an error yet, because `lock --source` can name another location."""
        spec = self.spec
        if self.locked and self.locked.request == cell_request(spec):
            return
        for name in sorted(self._incomplete_sources()):
            folder = spec.settings.sources.get(name, spec.folder)
            yield f"Files that `lock` needs are not in {folder}. Put them there, or give it --source {name}=LOCATION."

    def _incomplete_sources(self) -> set[str]:
        settings = self.spec.settings
        names = {archive.source for archive in settings.archives if archive.source and self._lacks_archive(archive)}
        for name in self._python_sources():
            location = settings.sources.get(name)
            if location and self._is_missing(location):
                names.add(name)
        return names

    def _python_sources(self) -> set[str]:
        for_axes = {self.spec.source_of(name) for name in self.spec.axis_pins}
        for_packages = {package.source or "default" for package in self.spec.packages if package.require}
        return for_axes | for_packages

    def _is_missing(self, location: str) -> bool:
        if is_url(location) and not location.startswith("file:"):
            return False
        return not local_matches(self.spec, location)

    def _is_locked(self, location: str) -> bool:
        return self.locked is not None and label(location) in self.locked.local

    def _lacks_archive(self, archive: Archive) -> bool:
        return self._is_missing(archive_location(self.spec, archive)) and not self._is_locked(archive.file)

    def _foundation_errors(self) -> Iterator[Refused]:
        spec = self.spec
        if self.locked and self.locked.foundation.request == foundation_request(spec):
            return
        try:
            spec.require_base()
        except Refused as error:
            yield error
        for entry in filter(is_package_file, spec.settings.system):
            if self._is_missing(entry) and not self._is_locked(entry):
                yield _missing_file(entry)
        yield from self._archive_errors()
        # Repositories are used only to install `system`.
        if spec.settings.system:
            yield from self._repository_key_errors()

    def _archive_errors(self) -> Iterator[Refused]:
        for archive in self.spec.settings.archives:
            location = archive_location(self.spec, archive)
            if not archive.source and self._lacks_archive(archive):
                yield Refused("missing-archive", f"{location} does not exist.", _PATH_HINT)
            elif len(local_matches(self.spec, location)) > 1:
                yield Refused("ambiguous-archive", f"{location} matches several files.", "Keep one in that folder.")

    def _repository_key_errors(self) -> Iterator[Refused]:
        settings = self.spec.settings
        keys = [repository.key for repository in settings.apt.repos if not repository.trusted]
        keys += [repository.key for repository in settings.dnf.repos if not repository.trusted]
        for key in keys:
            # A key that begins with pool/ is a file in its repository.
            if key and not key.startswith("pool/") and self._is_missing(key):
                yield _missing_file(key)

    def _direct_package_errors(self) -> Iterator[Refused]:
        locked_labels = {wheel.entry for wheel in self.locked.wheels} if self.locked else set()
        for entry in self.spec.packages:
            # Whether a marker is true is known only inside the base.
            if entry.require or entry.marker:
                continue
            try:
                if entry.is_wheel:
                    self._require_fitting_wheel(entry)
                if entry_label(entry) not in locked_labels:
                    self._require_local_source(entry)
            except Refused as error:
                yield error

    def _require_fitting_wheel(self, entry: Package) -> None:
        location = without_secrets(entry.path or entry.url or "")
        hint = "Use a wheel for the image, named NAME-VERSION-PYTHON-ABI-PLATFORM.whl."
        try:
            _name, _version, _build, tags = parse_wheel_filename(unquote(location.rpartition("/")[2]))
        except InvalidWheelFilename:
            raise Refused("bad-wheel", f"{location} does not have the name of a wheel.", hint) from None
        if not any(self._may_fit_platform(tag) and self._may_fit_python(tag) for tag in tags):
            raise Refused("bad-wheel", f"{location} is a wheel for another Python or platform.", hint)

    def _may_fit_platform(self, tag: Tag) -> bool:
        if tag.platform == "any":
            return True
        # If the matrix sets no platform, the engine decides, and any machine may fit.
        machine = _MACHINES.get(self.spec.settings.platform or "", "")
        return "linux" in tag.platform and tag.platform.endswith(machine)

    def _may_fit_python(self, tag: Tag) -> bool:
        cell_minor = re.match(r"3\.(\d+)", self.spec.settings.python or "")
        wheel_minor = re.match(r"cp3(\d+)", tag.abi)
        if cell_minor and wheel_minor:
            return cell_minor[1] == wheel_minor[1]
        # Either the base decides the version, or the wheel is for more than one version.
        return tag.interpreter.startswith(("py3", "cp3"))

    def _require_local_source(self, entry: Package) -> None:
        if entry.git and is_local(entry.git):
            self._require_repository(entry.git)
        if not entry.path:
            return
        path = self.spec.path(entry.path)
        if not os.path.exists(path):
            raise _missing_file(entry.path)
        if path.is_dir():
            _require_project(path, entry)
        else:
            _require_readable(path, entry)

    def _require_repository(self, location: str) -> None:
        paths = [*local_matches(self.spec, location), *local_matches(self.spec, f"{location}.git")]
        if not paths:
            raise _missing_file(location)
        if not any(map(_may_be_repository, paths)):
            hint = "Give the repository's top folder, and `subdirectory`. For a plain folder, use `path`."
            raise Refused("no-repository", f"{location} is not a git repository.", hint)

    def _editable_errors(self) -> Iterator[Refused]:
        folders = [PurePosixPath(entry.editable) for entry in self.spec.packages if entry.editable and not entry.marker]
        for first, second in combinations(folders, 2):
            if first.is_relative_to(second) or second.is_relative_to(first):
                message = f"The editable folders {first} and {second} overlap."
                yield Refused("bad-editable", message, "Give each project a folder of its own in `editable`.")


def _missing_file(location: str) -> Refused:
    return Refused("missing-file", f"{location} does not exist.", _PATH_HINT)


def _may_be_repository(path: Path) -> bool:
    """A file may be a git bundle, and a bare repository has its HEAD at the top."""
    return path.is_file() or (path / ".git").exists() or (path / "HEAD").exists()


def _require_project(path: Path, entry: Package) -> None:
    subdirectory = entry.subdirectory or ""
    if not is_project(path / subdirectory):
        message = f"{Path(entry.path or '', subdirectory)} has no pyproject.toml or setup.py."
        raise Refused("bad-source", message, "Give a Python project, or set `subdirectory`.")
    pyproject = path / subdirectory / "pyproject.toml"
    if pyproject.is_file():
        read_build_system(pyproject.read_bytes(), entry.path or "")


def _require_readable(path: Path, entry: Package) -> None:
    if entry.is_wheel:
        read_wheel(path, path.name)
    else:
        read_layout(path, path.name, entry.subdirectory)
    if not entry.hashes:
        return
    sha256 = files.sha256_of(path)
    if sha256 not in entry.hashes:
        message = f"{entry.path} has sha256:{sha256}, and its entry says sha256:{entry.hashes[0]}."
        raise Refused("hash-mismatch", message, "Restore the file, or correct the hash.")
