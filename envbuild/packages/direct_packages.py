"""The packages that a matrix gives by their place: a path, a URL or a repository."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from envbuild.downloads.downloader import changed_file, file_name
from envbuild.errors import Refused
from envbuild.matrix.builds import new_tag
from envbuild.matrix.labels import ambiguous_labels, entry_label
from envbuild.matrix.projects import hash_local
from envbuild.model.cell import Spec
from envbuild.model.lock import BY_GIT, BY_PATH, BY_URL, BuiltFrom, LockedWheel
from envbuild.model.names import package_name
from envbuild.model.packages import Package
from envbuild.model.urls import Url, without_secrets
from envbuild.packages.project_sources import ProjectSources
from envbuild.packages.project_wheels import ProjectWheels, stored_wheel
from envbuild.packages.target import Target
from envbuild.packages.wheelhouse import Wheelhouse


@dataclass(frozen=True)
class GivenPackages:
    spec: Spec
    target: Target
    wheelhouse: Wheelhouse
    sources: ProjectSources
    projects: ProjectWheels

    @property
    def entries(self) -> list[Package]:
        return [entry for entry in self.spec.packages if not entry.require and _applies(entry, self.target)]

    def wheel(
        self, entry: Package, pins: Sequence[LockedWheel], is_built_alike: Callable[[LockedWheel, Package], bool]
    ) -> LockedWheel:
        """`pins` are the cell's own, and then other cells'. One that must be built again keeps its source."""
        pin = self._pin(entry, pins)
        if entry.is_wheel:
            self._require_fit(entry)
            wheel = pin or self._ready_made(entry)
        elif pin and is_built_alike(pin, entry):
            wheel = pin
        else:
            source = self.sources.of(self.spec, entry, self._source_to_keep(entry, pin))
            self._require_hash(entry, source.origin.sha256)
            wheel = self.projects.build(source, entry, pin.built_from if pin else None)

        if entry.name and package_name(entry.name) != wheel.name:
            message = f"{_place(entry)} gives the package {wheel.name}, and its entry says {entry.name}."
            raise Refused("wrong-name", message, "Correct the name, or the `subdirectory`.")
        return wheel.model_copy(update=_provenance(entry))

    def _pin(self, entry: Package, pins: Sequence[LockedWheel]) -> LockedWheel | None:
        sha256 = self._local_hash(entry)
        allowed = [sha256] if sha256 else entry.hashes
        if sha256:
            self._require_hash(entry, sha256)
        label_is_enough = entry_label(entry) not in ambiguous_labels(self.entries)
        for pin in pins:
            is_same = (pin.built_from or pin).sha256 in allowed if allowed else label_is_enough
            if is_same and (pin.source, pin.entry) == (_provenance(entry)["source"], entry_label(entry)):
                return None if new_tag(self.spec, pin) else pin
        if entry.path and not sha256:
            raise Refused("missing-file", f"{_place(entry)} does not exist.", "Give a path from the matrix's folder.")
        return None

    def _local_hash(self, entry: Package) -> str | None:
        path = self.spec.path(entry.path) if entry.path else None
        return hash_local(path, self.spec, self.wheelhouse.store) if path and path.exists() else None

    def _source_to_keep(self, entry: Package, pin: LockedWheel | None) -> BuiltFrom | None:
        """A folder is taken as it is now, history and all."""
        is_folder = entry.path and self.spec.path(entry.path).is_dir()
        return pin.built_from if pin and not is_folder else None

    def _ready_made(self, entry: Package) -> LockedWheel:
        if entry.path:
            sha256 = self.wheelhouse.store.add_file(self.spec.path(entry.path))
        else:
            sha256 = self.sources.download(entry, None)
        self._require_hash(entry, sha256)
        return stored_wheel(self.wheelhouse, _file(entry), sha256, source="")

    def _require_fit(self, entry: Package) -> None:
        try:
            fits = self.target.rank(parse_wheel_filename(_file(entry))[3])
        except InvalidWheelFilename:
            fits = 0
        if not fits:
            hint = "Use a wheel for it, named NAME-VERSION-PYTHON-ABI-PLATFORM.whl."
            raise Refused("bad-wheel", f"{_place(entry)} is not a wheel for {self.target}.", hint)

    def _require_hash(self, entry: Package, sha256: str) -> None:
        if entry.hashes and sha256 not in entry.hashes:
            raise changed_file(_file(entry), _place(entry), entry.hashes[0], sha256, "its requirement")

    def entry_of(self, wheel: LockedWheel) -> Package:
        labelled = [entry for entry in self.entries if entry_label(entry) == wheel.entry]
        sha256 = (wheel.built_from or wheel).sha256
        return next((entry for entry in labelled[1:] if self._local_hash(entry) == sha256), labelled[0])

    def fetch_ready_made(self, wheel: LockedWheel) -> None:
        entry = self.entry_of(wheel)
        if entry.path:
            self.wheelhouse.downloader.fetch(Url(self.spec.path(entry.path).resolve().as_uri()), wheel.sha256)
        else:
            self.sources.download(entry, wheel.sha256)


def _applies(entry: Package, target: Target) -> bool:
    return not entry.marker or target.applies(Requirement(f"given; {entry.marker}"))


def _provenance(entry: Package) -> dict[str, str | None]:
    """A plain path needs no `given`, which release 0.1 could not read."""
    if entry.path:
        return {"source": BY_PATH, "given": entry_label(entry) if entry.subdirectory else None}
    return {"source": BY_GIT if entry.git else BY_URL, "given": entry_label(entry)}


def _place(entry: Package) -> str:
    return without_secrets(entry.path or entry.url or entry.git or "")


def _file(entry: Package) -> str:
    return file_name(Url.parse(entry.url)) if entry.url else PurePath(entry.path or "").name
