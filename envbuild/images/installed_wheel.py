"""A wheel's installed files in brief, remembered so that planning an image opens no wheel."""

import posixpath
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
    # As its metadata says. The lock has that of the file's name, which may add a local label.
    version: str
    site: str
    # Folder to name to hash, without the bytecode.
    files: dict[str, dict[str, str]]
    files_digest: str
    # Each top-level module's file; for a namespace package, its folder.
    modules: dict[str, str]
    namespaces: dict[str, str]
    _layouts: Once = field(default_factory=Once, repr=False)

    @classmethod
    def of(cls, locked: LockedWheel, destination: Destination, store: Store) -> "InstalledWheel":
        key = ["installed wheel", LAYOUT_VERSION, locked.name, locked.version, locked.sha256, asdict(destination)]
        if summary := store.recall(key):
            return cls(locked, destination, store, **summary)
        layout = WheelLayout(store.path(locked.sha256), locked, destination)
        summary = _summary(layout, destination)
        store.remember(key, summary)
        wheel = cls(locked, destination, store, **summary)
        wheel._layouts.do(None, lambda: layout)
        return wheel

    @property
    def name(self) -> str:
        return self.locked.name

    def __str__(self) -> str:
        return self.locked.file

    @property
    def layout(self) -> WheelLayout:
        path = self.store.path(self.locked.sha256)
        return self._layouts.do(None, lambda: WheelLayout(path, self.locked, self.destination))

    def has_namespace_stub(self, path: str) -> bool:
        if not path.endswith("/__init__.py"):
            return False
        layout = self.layout
        return is_namespace_stub(b"".join(layout.read(layout.members[path])))


def _summary(layout: WheelLayout, destination: Destination) -> dict[str, Any]:
    hashes = layout.hashes()
    files: dict[str, dict[str, str]] = {}
    for path, value in (hashes | {layout.record_path: ""}).items():
        folder, _, name = path.rpartition("/")
        files.setdefault(folder, {})[name] = value

    modules: dict[str, str] = {}
    namespaces: dict[str, str] = {}
    for site in {destination.scheme["purelib"], destination.scheme["platlib"]}:
        paths = [path.removeprefix(f"{site}/") for path in hashes if path.startswith(f"{site}/")]
        modules |= {module: f"{site}/{path}" for module, path in modules_in(paths).items()}
        tops = {path.partition("/")[0] for path in paths if "/" in path and path.endswith((".py", ".so"))}
        namespaces |= {top: posixpath.join(site, top) for top in tops - modules.keys() if top.isidentifier()}
    return {
        "version": _version(layout),
        "site": layout.site,
        "files": files,
        "files_digest": layout.files_digest(hashes),
        "modules": modules,
        "namespaces": namespaces,
    }


def _version(layout: WheelLayout) -> str:
    inside, locked = layout.metadata.get("Version", "").strip(), layout.wheel.version
    try:
        is_same_release = Version(Version(inside).public) == Version(Version(locked).public)
    except InvalidVersion:
        is_same_release = False
    if not is_same_release:
        raise layout.refusal(f"its name says version {locked}, and its metadata says {inside or 'none'}")
    return inside
