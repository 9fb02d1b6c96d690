"""Gets the wheels of direct packages: the entries that have a path, a URL or a repository, and use no index."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename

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
from envbuild.packages.project_wheels import ProjectWheels
from envbuild.packages.target import Target
from envbuild.packages.wheelhouse import Wheelhouse

# Tells whether a wheel that was built for an entry earlier can be kept.
IsReusable = Callable[[LockedWheel, Package], bool]


@dataclass(frozen=True)
class DirectPackages:
    spec: Spec
    target: Target
    wheelhouse: Wheelhouse
    sources: ProjectSources
    projects: ProjectWheels

    @property
    def entries(self) -> list[Package]:
        return [entry for entry in self.spec.packages if not entry.require and self._marker_applies(entry)]

    def _marker_applies(self, entry: Package) -> bool:
        if not entry.marker:
            return True
        return self.target.applies(Requirement(f"any-name; {entry.marker}"))

    def wheel(self, entry: Package, pins: Sequence[LockedWheel], is_reusable: IsReusable) -> LockedWheel:
        """`pins` are the cell's own locked wheels, followed by those of other cells."""
        pin = self._find_pin(entry, pins)
        if entry.is_wheel:
            self._require_installable(entry)
            wheel = pin or self._store_prebuilt(entry)
        elif pin and is_reusable(pin, entry):
            wheel = pin
        else:
            wheel = self._build(entry, pin.built_from if pin else None)

        if entry.name and package_name(entry.name) != wheel.name:
            message = f"{_location(entry)} gives the package {wheel.name}, and its entry says {entry.name}."
            raise Refused("wrong-name", message, "Correct the name, or the `subdirectory`.")
        return wheel.model_copy(update={"source": _source_kind(entry), "given": _given_label(entry)})

    def _find_pin(self, entry: Package, pins: Sequence[LockedWheel]) -> LockedWheel | None:
        local_hash = self._local_hash(entry)
        if local_hash:
            self._require_hash(entry, local_hash)
        allowed_hashes = [local_hash] if local_hash else entry.hashes
        label = entry_label(entry)
        is_label_unique = label not in ambiguous_labels(self.entries)

        for pin in pins:
            if pin.source != _source_kind(entry) or pin.entry != label:
                continue
            if allowed_hashes and _input_hash(pin) not in allowed_hashes:
                continue
            # With no hash to compare, the label alone must identify the entry.
            if not allowed_hashes and not is_label_unique:
                continue
            # A new git tag may change the wheel's version, so the project must be built again.
            return None if new_tag(self.spec, pin) else pin

        # A path may be gone only if it has a pin, since the store then has a copy.
        if entry.path and not local_hash:
            message = f"{_location(entry)} does not exist."
            raise Refused("missing-file", message, "Give a path from the matrix's folder.")
        return None

    def _local_hash(self, entry: Package) -> str | None:
        if not entry.path:
            return None
        path = self.spec.path(entry.path)
        if not path.exists():
            return None
        return hash_local(path, self.spec, self.wheelhouse.store)

    def _build(self, entry: Package, previous_build: BuiltFrom | None) -> LockedWheel:
        # A new build keeps the locked commit or archive. But a folder is taken as it is now, with its history.
        is_folder = bool(entry.path and self.spec.path(entry.path).is_dir())
        source = self.sources.of(self.spec, entry, pinned=None if is_folder else previous_build)
        self._require_hash(entry, source.origin.sha256)
        return self.projects.build(source, entry, previous_build)

    def _store_prebuilt(self, entry: Package) -> LockedWheel:
        if entry.path:
            sha256 = self.wheelhouse.store.add_file(self.spec.path(entry.path))
        else:
            sha256 = self.sources.download(entry, sha256=None)
        self._require_hash(entry, sha256)
        return self.wheelhouse.locked_wheel(_file_name(entry), sha256)

    def _require_installable(self, entry: Package) -> None:
        try:
            can_install = self.target.can_install(_file_name(entry))
        except InvalidWheelFilename:
            can_install = False
        if not can_install:
            hint = "Use a wheel for that Python and platform, named NAME-VERSION-PYTHON-ABI-PLATFORM.whl."
            raise Refused("bad-wheel", f"{_location(entry)} is not a wheel for {self.target}.", hint)

    def _require_hash(self, entry: Package, sha256: str) -> None:
        if entry.hashes and sha256 not in entry.hashes:
            raise changed_file(_file_name(entry), _location(entry), entry.hashes[0], sha256, "its requirement")

    def entry_of(self, wheel: LockedWheel) -> Package:
        """Several paths may have the same label. Their content then decides, and the first is the default."""
        first, *others = [entry for entry in self.entries if entry_label(entry) == wheel.entry]
        for entry in others:
            if self._local_hash(entry) == _input_hash(wheel):
                return entry
        return first

    def fetch_prebuilt(self, wheel: LockedWheel) -> None:
        entry = self.entry_of(wheel)
        if entry.path:
            url = Url(self.spec.path(entry.path).resolve().as_uri())
            self.wheelhouse.downloader.fetch(url, wheel.sha256)
        else:
            self.sources.download(entry, wheel.sha256)


def _input_hash(wheel: LockedWheel) -> str:
    """The hash of what the entry pointed at: the wheel's source, or the wheel itself if it was prebuilt."""
    return wheel.built_from.sha256 if wheel.built_from else wheel.sha256


def _source_kind(entry: Package) -> str:
    if entry.path:
        return BY_PATH
    return BY_GIT if entry.git else BY_URL


def _given_label(entry: Package) -> str | None:
    """A plain path is locked without `given`, so that release 0.1 can still read the lock."""
    if entry.path and not entry.subdirectory:
        return None
    return entry_label(entry)


def _location(entry: Package) -> str:
    return without_secrets(entry.path or entry.url or entry.git or "")


def _file_name(entry: Package) -> str:
    if entry.url:
        return file_name(Url.parse(entry.url))
    return PurePath(entry.path or "").name
