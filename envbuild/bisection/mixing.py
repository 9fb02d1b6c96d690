"""Makes an environment between GOOD and BAD: one of the two images, whole, with one more layer.

That layer takes out the packages that are to differ, and holds the other image's files for them. So a trial needs no
wheel, no index and no engine, and whatever runs it has all its other layers already.
"""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from envbuild.bisection.changes import FILES, FOUNDATION, Changes
from envbuild.bisection.end import End
from envbuild.bisection.ties import Selection
from envbuild.foundation.file_tree import FileTree, is_inside, link_to, parents
from envbuild.images.assembly import STEP_PREFIX
from envbuild.images.plain_layer import PlainLayer
from envbuild.model.difference import Change
from envbuild.model.image import Image
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.model.names import ENVIRONMENT
from envbuild.places.store import StorePlace

# Its value names the search, so that no two searches make the same image.
TRIAL_LABEL = "envbuild/trial"

Value = TypeVar("Value")


@dataclass(frozen=True)
class Mixer:
    changes: Changes
    images: StorePlace
    search: str

    def expect_files(self) -> None:
        for key in self.changes.by_key:
            for end in (self.changes.good, self.changes.bad):
                end.reader.expect(map(end.files.content, self.changes.paths(key, end)))

    def mix(self, selection: Selection) -> Manifest:
        """Puts the image into the store. Its manifest is only a description, and must never be put on record."""
        start, donor, moved = self._sides(selection)
        listed = self.changes.listed(moved)
        layers, history = list(start.manifest.layers), list(start.history)
        if layer := _Transplant(self.changes, start, donor, moved).layer():
            layers.append(self.images.add_layer(layer.tar(), "none"))
            history.append(f"{STEP_PREFIX}a trial of bisect")
        config = self._config(start.manifest, donor.manifest, listed)
        image = Image(platform=start.manifest.platform, layers=layers, config=config)
        self.images.add_config(image, image.oci_config(history))
        return _described(image, start.manifest, donor.manifest, _names(listed, "package"))

    def _sides(self, selection: Selection) -> tuple[End, End, Selection]:
        """The image to start from, the other one, and the changes to take from that."""
        changes = self.changes
        good, bad, others = changes.good, changes.bad, changes.ties.everything - selection
        if FOUNDATION in changes.by_key:
            starts_from_bad = FOUNDATION in selection
        else:
            # Either would do, so torch need never be copied.
            starts_from_bad = self._size(others, good) < self._size(selection, bad)
        return (bad, good, others) if starts_from_bad else (good, bad, selection)

    def _size(self, selection: Selection, end: End) -> int:
        return sum(self.changes.size(key, end) for key in selection)

    def _config(self, start: Manifest, donor: Manifest, moved: list[Change]) -> dict[str, Any]:
        config = _mixed(start.config, donor.config, _names(moved, "config"))
        variables = _mixed(start.content.env, donor.content.env, _names(moved, "env"))
        config["Env"] = [f"{name}={value}" for name, value in variables.items()]
        # The image's own labels would give a trial out as a cell.
        config["Labels"] = {TRIAL_LABEL: self.search}
        return {key: value for key, value in config.items() if value}


def _names(changes: Iterable[Change], kind: str) -> list[str]:
    return [change.name for change in changes if change.kind == kind]


def _mixed(start: Mapping[str, Value], donor: Mapping[str, Value], names: list[str]) -> dict[str, Value]:
    kept = {name: value for name, value in start.items() if name not in names}
    return kept | {name: donor[name] for name in names if name in donor}


def _described(image: Image, start: Manifest, donor: Manifest, packages: list[str]) -> Manifest:
    """With the inventory and the pins that the image should have, so that `pins` can check it."""

    def mixed(one: Any, other: Any, *fields: str) -> Any:
        update = {field: _mixed(getattr(one, field), getattr(other, field), packages) for field in fields}
        return one.model_copy(update=update)

    removed = _mixed(dict.fromkeys(start.pins.removed), dict.fromkeys(donor.pins.removed), packages)
    pins = mixed(start.pins, donor.pins, "packages", "editable").model_copy(update={"removed": sorted(removed)})
    checks: list[CheckDefinition] = [one.model_copy(update={"pins": pins}) if one.pins else one for one in start.checks]
    inventory = mixed(start.inventory, donor.inventory, "packages", "package_files")
    fields = {name: getattr(start, name) for name in Manifest.model_fields}
    return Manifest(**fields | image.as_json() | {"inventory": inventory, "checks": checks})


@dataclass(frozen=True)
class _Transplant:
    changes: Changes
    start: End
    donor: End
    moved: Selection

    def layer(self) -> PlainLayer:
        tree, removed = self.start.tree.copy(), self._removed()
        for path in removed:
            tree.remove(path)
        layer = PlainLayer(tree)
        uncovered = self._uncovered(removed)
        self.donor.reader.expect(map(self.donor.files.content, uncovered))
        for path in uncovered:
            self._copy(layer, path, path)
        for key in sorted(self.moved):
            self._put_in(layer, key)

        removed |= self._remove_empty_folders(tree, removed)
        for path in sorted(removed):
            # Deleting a folder deletes what is in it, and what is written again needs no deleting.
            if not tree.get(path) and tree.is_folder(posixpath.dirname(path)):
                layer.delete(path)
        return layer

    def _paths(self, keys: Iterable[str], end: End) -> set[str]:
        return {path for key in keys for path in self.changes.paths(key, end)}

    def _removed(self) -> set[str]:
        staying = self.changes.ties.everything - self.moved
        return self._paths(self.moved, self.start) - self._paths(staying, self.start)

    def _uncovered(self, removed: set[str]) -> list[str]:
        """The other image has these from no change: a base's file that was overwritten, or one that packages share."""
        others = removed - self._paths(self.changes.by_key, self.donor)
        return [path for path in sorted(others) if self.donor.tree.get(path) and not self.donor.tree.is_folder(path)]

    def _put_in(self, layer: PlainLayer, key: str) -> None:
        paths, package = sorted(self.changes.paths(key, self.donor)), None
        if key == FILES:
            self._make_folders(layer)
        elif paths and not self.start.is_laid_out_like(self.donor):
            package = self.donor.packages[self.changes.by_key[key].name]
        for path in paths:
            if package:
                self._relocate(layer, path, package.name, package.site)
            else:
                self._copy(layer, path, path)

    def _make_folders(self, layer: PlainLayer) -> None:
        """Those of `files`, and the working folder, may be empty."""
        for path in self.donor.files_layer.rows if self.donor.files_layer else ():
            node = self.donor.tree.get(path)
            if node and node.kind == "folder" and not layer.tree.get(layer.tree.real(path)):
                layer.add(layer.tree.real(path), node)

    def _copy(self, layer: PlainLayer, source: str, target: str) -> None:
        node, content = self.donor.tree.get(source), self.donor.files.content(source)
        assert node
        read = partial(self.donor.reader.read, content) if content.size else tuple
        layer.add(_behind_links(layer.tree, target), node, content.size, read)

    def _relocate(self, layer: PlainLayer, path: str, name: str, site: str) -> None:
        """Puts a file where pip would have for the other Python, which then compiles bytecode of its own."""
        node, editable = self.donor.tree.get(path), self.donor.manifest.pins.editable.get(name)
        assert node
        if "/__pycache__/" in path:
            return
        if editable and is_inside(path, self.donor.tree.real(editable)):
            self._copy(layer, path, path)
        elif node.target and is_inside(path, ENVIRONMENT) and not is_inside(site, ENVIRONMENT):
            layer.add(path, link_to(self._relocated(self.donor.tree.real(path), site)))
        elif posixpath.basename(posixpath.dirname(path)) == "bin" and not is_inside(path, site) and not node.target:
            script = b"".join(self.donor.reader.read(self.donor.files.content(path)))
            target = _behind_links(layer.tree, self._relocated(path, site))
            layer.add_bytes(target, _started_by(script, self.start.manifest.inventory.interpreter), node.mode)
        else:
            self._copy(layer, path, self._relocated(path, site))

    def _relocated(self, path: str, site: str) -> str:
        """A RECORD names each file from the site folder, so it stays true."""
        return posixpath.normpath(posixpath.join(self.start.site, posixpath.relpath(path, site)))

    def _remove_empty_folders(self, tree: FileTree, removed: set[str]) -> set[str]:
        """Python would import one as a namespace package. Those that both images have outside the packages stay."""
        emptied = set()
        for folder in sorted({folder for path in removed for folder in parents(path)}, reverse=True):
            is_common = self.donor.tree.get(folder) and not folder.startswith(f"{self.start.site}/")
            if tree.is_folder(folder) and not (tree.entries(folder) or is_common or folder == self.start.site):
                tree.remove(folder)
                emptied.add(folder)
        return emptied


def _behind_links(tree: FileTree, path: str) -> str:
    """A layer's folder would replace a link of this foundation."""
    folder, name = posixpath.split(path)
    return posixpath.join(tree.real(folder), name)


def _started_by(script: bytes, python: str | None) -> bytes:
    first, newline, rest = script.partition(b"\n")
    if python and first.startswith(b"#!/") and b"/python" in first:
        return b"#!" + python.encode() + newline + rest
    return script
