"""A summary of the files that a wheel installs. The store keeps it, so that planning an image opens no wheel."""

import posixpath
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from packaging.version import InvalidVersion, Version

from envbuild.foundation.probes.inventory import is_namespace_stub, modules_in
from envbuild.home.store import Store
from envbuild.images.recipe import LAYOUT_VERSION
from envbuild.images.wheel_layout import Destination, WheelLayout
from envbuild.model.lock import LockedWheel
from envbuild.tasks import Once


@dataclass(frozen=True, eq=False)
class InstalledWheel:
    locked: LockedWheel
    destination: Destination
    store: Store = field(repr=False)
    # The version in the wheel's metadata. The lock has the version in the file's name, which may add a local label.
    version: str
    site: str
    # The hash of each file except the bytecode, as `files[folder][name]`.
    files: dict[str, dict[str, str]]
    files_digest: str
    # The file of each top-level module.
    modules: dict[str, str]
    # The folder of each top-level namespace package.
    namespaces: dict[str, str]
    _layout_once: Once = field(default_factory=Once, repr=False)

    @classmethod
    def of(cls, locked: LockedWheel, destination: Destination, store: Store) -> "InstalledWheel":
        key = ["installed wheel", LAYOUT_VERSION, locked.name, locked.version, locked.sha256, asdict(destination)]
        if summary := store.recall(key):
            return cls(locked, destination, store, **summary)
        layout = WheelLayout(store.path(locked.sha256), locked, destination)
        summary = _summarize(layout, destination)
        store.remember(key, summary)
        wheel = cls(locked, destination, store, **summary)
        # The layout is kept, so that writing the layer does not read the zip's directory again.
        wheel._layout_once.do("layout", lambda: layout)
        return wheel

    @property
    def name(self) -> str:
        return self.locked.name

    def __str__(self) -> str:
        return self.locked.file

    @property
    def layout(self) -> WheelLayout:
        """The full layout, which is read from the wheel on first use."""
        path = self.store.path(self.locked.sha256)
        return self._layout_once.do("layout", lambda: WheelLayout(path, self.locked, self.destination))

    def has_namespace_stub(self, path: str) -> bool:
        """Tell whether the file at this path is an __init__.py that only declares a namespace package."""
        if not path.endswith("/__init__.py"):
            return False
        layout = self.layout
        return is_namespace_stub(b"".join(layout.read(layout.members[path])))


def _summarize(layout: WheelLayout, destination: Destination) -> dict[str, Any]:
    """Return the fields of InstalledWheel that the store keeps."""
    hashes = layout.hashes()
    files: dict[str, dict[str, str]] = {}
    for path, file_hash in (hashes | {layout.record_path: ""}).items():
        folder, _, name = path.rpartition("/")
        files.setdefault(folder, {})[name] = file_hash

    modules: dict[str, str] = {}
    namespaces: dict[str, str] = {}
    for site in {destination.scheme["purelib"], destination.scheme["platlib"]}:
        paths = [path.removeprefix(f"{site}/") for path in hashes if path.startswith(f"{site}/")]
        for module, path in modules_in(paths).items():
            modules[module] = f"{site}/{path}"
        for name in _folders_with_code(paths):
            if name not in modules and name.isidentifier():
                namespaces[name] = posixpath.join(site, name)
    return {
        "version": _checked_version(layout),
        "site": layout.site,
        "files": files,
        "files_digest": layout.files_digest(hashes),
        "modules": modules,
        "namespaces": namespaces,
    }


def _folders_with_code(paths: Iterable[str]) -> set[str]:
    """Return the top-level folders that hold a Python module at any depth."""
    return {path.partition("/")[0] for path in paths if "/" in path and path.endswith((".py", ".so"))}


def _checked_version(layout: WheelLayout) -> str:
    in_metadata = layout.metadata.get("Version", "").strip()
    in_name = layout.wheel.version
    if not _is_same_release(in_metadata, in_name):
        raise layout.refusal(f"its name says version {in_name}, and its metadata says {in_metadata or 'none'}")
    return in_metadata


def _is_same_release(first: str, second: str) -> bool:
    """Compare two versions without their local labels, so that 2.5+musa equals 2.5.0."""
    try:
        return Version(Version(first).public) == Version(Version(second).public)
    except InvalidVersion:
        return False
