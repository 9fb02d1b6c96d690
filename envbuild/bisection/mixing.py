"""Makes a trial image between GOOD and BAD: one of the two images, whole, with one more layer.

The image that a trial starts from is `start`, and the other is the `donor`. The new layer deletes the packages that are
to differ, and holds the donor's files for them. So a trial needs no wheel, no index and no engine, and the runner
already has all its other layers.
"""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from envbuild.bisection.changes import FILES, FOUNDATION, Changes
from envbuild.bisection.end import End
from envbuild.bisection.packages import InstalledPackage
from envbuild.bisection.ties import Selection
from envbuild.foundation.file_tree import FileTree, is_inside, link_to, parents
from envbuild.images.assembly import STEP_PREFIX
from envbuild.images.plain_layer import PlainLayer, no_content
from envbuild.model.difference import Change
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.model.names import ENVIRONMENT
from envbuild.places.store import StorePlace

# The label's value is the id of the search, so that no two searches make the same image.
TRIAL_LABEL = "envbuild/trial"

Value = TypeVar("Value")


@dataclass(frozen=True)
class Mixer:
    changes: Changes
    images: StorePlace
    search: str

    def expect_files(self) -> None:
        """Names every file that a trial may need, so that the reader gets them in one pass over each layer."""
        for key in self.changes.by_key:
            for end in (self.changes.good, self.changes.bad):
                end.reader.expect(map(end.files.content, self.changes.paths(key, end)))

    def mix(self, selection: Selection) -> Manifest:
        """Puts the image into the store. The manifest only describes the trial, and must never be recorded."""
        start, donor, moved = self._sides(selection)
        listed = self.changes.listed(moved)
        layers, history = list(start.manifest.layers), list(start.history)
        if layer := _Transplant(self.changes, start, donor, moved).layer():
            layers.append(self.images.add_layer(layer.tar(), "none"))
            history.append(f"{STEP_PREFIX}a trial of bisect")
        config = self._config(start.manifest, donor.manifest, listed)
        image = Image(platform=start.manifest.platform, layers=layers, config=config)
        self.images.add_config(image, image.oci_config(history))
        return _trial_manifest(image, start.manifest, donor.manifest, _names(listed, "package"))

    def _sides(self, selection: Selection) -> tuple[End, End, Selection]:
        """Returns the image to start from, the donor, and the changes to take from the donor."""
        good, bad = self.changes.good, self.changes.bad
        others = self.changes.ties.everything - selection
        if FOUNDATION in self.changes.by_key:
            starts_from_bad = FOUNDATION in selection
        else:
            # Either end would do. The one that needs less copying is taken, so torch is never copied.
            starts_from_bad = self._size(others, good) < self._size(selection, bad)
        return (bad, good, others) if starts_from_bad else (good, bad, selection)

    def _size(self, selection: Selection, end: End) -> int:
        return sum(self.changes.size(key, end) for key in selection)

    def _config(self, start: Manifest, donor: Manifest, moved: list[Change]) -> dict[str, Any]:
        config = _mixed(start.config, donor.config, _names(moved, "config"))
        variables = _mixed(start.content.env, donor.content.env, _names(moved, "env"))
        config["Env"] = [f"{name}={value}" for name, value in variables.items()]
        # With the labels of the image that it starts from, a trial would look like a cell.
        config["Labels"] = {TRIAL_LABEL: self.search}
        return {key: value for key, value in config.items() if value}


def _names(changes: Iterable[Change], kind: str) -> list[str]:
    return [change.name for change in changes if change.kind == kind]


def _mixed(start: Mapping[str, Value], donor: Mapping[str, Value], names: list[str]) -> dict[str, Value]:
    """Returns `start`, with the entries for `names` as they are in `donor`."""
    kept = {name: value for name, value in start.items() if name not in names}
    return kept | {name: donor[name] for name in names if name in donor}


def _trial_manifest(image: Image, start: Manifest, donor: Manifest, packages: list[str]) -> Manifest:
    """Returns a manifest with the inventory and the pins that the trial should have, for the `pins` check."""
    removed = _mixed(dict.fromkeys(start.pins.removed), dict.fromkeys(donor.pins.removed), packages)
    pins = start.pins.model_copy(
        update={
            "packages": _mixed(start.pins.packages, donor.pins.packages, packages),
            "editable": _mixed(start.pins.editable, donor.pins.editable, packages),
            "removed": sorted(removed),
        }
    )
    inventory = start.inventory.model_copy(
        update={
            "packages": _mixed(start.inventory.packages, donor.inventory.packages, packages),
            "package_files": _mixed(start.inventory.package_files, donor.inventory.package_files, packages),
        }
    )
    checks = [check.model_copy(update={"pins": pins}) if check.pins else check for check in start.checks]
    fields = {name: getattr(start, name) for name in Manifest.model_fields}
    fields.update(image.as_json(), inventory=inventory, checks=checks)
    return Manifest(**fields)


@dataclass(frozen=True)
class _Transplant:
    """Makes the layer that replaces the files of the `moved` changes in `start` with those of `donor`."""

    changes: Changes
    start: End
    donor: End
    moved: Selection

    def layer(self) -> PlainLayer:
        removed = self._paths_to_remove()
        tree = self.start.tree.copy()
        for path in removed:
            tree.remove(path)
        layer = PlainLayer(tree)
        restored = self._paths_to_restore(removed)
        self.donor.reader.expect(map(self.donor.files.content, restored))
        for path in restored:
            self._copy(layer, path, path)
        for key in sorted(self.moved):
            self._add_change(layer, key)

        removed |= self._remove_empty_folders(tree, removed)
        for path in sorted(removed):
            # A path needs no whiteout if it was written again, or if its whole folder is deleted.
            if not tree.get(path) and tree.is_folder(posixpath.dirname(path)):
                layer.delete(path)
        return layer

    def _paths(self, keys: Iterable[str], end: End) -> set[str]:
        paths = set()
        for key in keys:
            paths |= self.changes.paths(key, end)
        return paths

    def _paths_to_remove(self) -> set[str]:
        staying = self.changes.ties.everything - self.moved
        return self._paths(self.moved, self.start) - self._paths(staying, self.start)

    def _paths_to_restore(self, removed: set[str]) -> list[str]:
        """Returns the removed files that the donor has although they belong to none of its changes.

        Such a file comes from the base and was overwritten, or several packages share it.
        """
        unowned = removed - self._paths(self.changes.by_key, self.donor)
        return sorted(filter(self.donor.tree.is_file_or_link, unowned))

    def _add_change(self, layer: PlainLayer, key: str) -> None:
        if key == FILES:
            self._add_folders_of_files(layer)
        keeps_its_paths = key == FILES or self.start.is_laid_out_like(self.donor)
        for path in sorted(self.changes.paths(key, self.donor)):
            if keeps_its_paths:
                self._copy(layer, path, path)
            else:
                self._relocate(layer, path, self.donor.packages[self.changes.by_key[key].name])

    def _add_folders_of_files(self, layer: PlainLayer) -> None:
        """A folder from `files`, or the working folder, may be empty. Copying the files would not create it."""
        if not self.donor.files_layer:
            return
        for path in self.donor.files_layer.rows:
            node = self.donor.tree.get(path)
            if node and node.kind == "folder" and not layer.tree.get(layer.tree.real(path)):
                layer.add(layer.tree.real(path), node)

    def _copy(self, layer: PlainLayer, source: str, target: str) -> None:
        node = self.donor.tree.get(source)
        assert node
        content = self.donor.files.content(source)
        read = partial(self.donor.reader.read, content) if content.size else no_content
        layer.add(_resolve_folder(layer.tree, target), node, content.size, read)

    def _relocate(self, layer: PlainLayer, path: str, package: InstalledPackage) -> None:
        """Puts a file where pip would have put it for the Python of `start`, which compiles its own bytecode."""
        if "/__pycache__/" in path:
            return
        node = self.donor.tree.get(path)
        assert node
        site = package.site
        editable = self.donor.manifest.pins.editable.get(package.name)
        is_editable_source = editable and is_inside(path, self.donor.tree.real(editable))
        is_environment_link = node.target and is_inside(path, ENVIRONMENT) and not is_inside(site, ENVIRONMENT)
        is_in_bin = posixpath.basename(posixpath.dirname(path)) == "bin" and not is_inside(path, site)
        if is_editable_source:
            self._copy(layer, path, path)
        elif is_environment_link:
            layer.add(path, link_to(self._relocated(self.donor.tree.real(path), site)))
        elif is_in_bin and not node.target:
            script = b"".join(self.donor.reader.read(self.donor.files.content(path)))
            target = _resolve_folder(layer.tree, self._relocated(path, site))
            layer.add_bytes(target, _with_shebang(script, self.start.manifest.inventory.interpreter), node.mode)
        else:
            self._copy(layer, path, self._relocated(path, site))

    def _relocated(self, path: str, site: str) -> str:
        """The path keeps its place relative to site-packages, so the package's RECORD stays true."""
        return posixpath.normpath(posixpath.join(self.start.site, posixpath.relpath(path, site)))

    def _remove_empty_folders(self, tree: FileTree, removed: set[str]) -> set[str]:
        """Python would import an empty folder as a namespace package. Returns the folders that were removed."""
        folders: set[str] = set()
        for path in removed:
            folders.update(parents(path))
        emptied = set()
        # In reverse order, a folder comes before its parent.
        for folder in sorted(folders, reverse=True):
            if tree.is_folder(folder) and not tree.entries(folder) and not self._must_stay(folder):
                tree.remove(folder)
                emptied.add(folder)
        return emptied

    def _must_stay(self, folder: str) -> bool:
        """site-packages itself stays, and so does a folder outside it that both images have."""
        if folder == self.start.site:
            return True
        return bool(self.donor.tree.get(folder)) and not folder.startswith(f"{self.start.site}/")


def _resolve_folder(tree: FileTree, path: str) -> str:
    """Follows the links in the path's folder. Otherwise the layer would replace such a link with a real folder."""
    folder, name = posixpath.split(path)
    return posixpath.join(tree.real(folder), name)


def _with_shebang(script: bytes, python: str | None) -> bytes:
    first, newline, rest = script.partition(b"\n")
    if python and first.startswith(b"#!/") and b"/python" in first:
        return b"#!" + python.encode() + newline + rest
    return script
