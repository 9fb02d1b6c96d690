"""Puts a cell's image together in the store: its foundation, its wheels, the top layer, its sources and its files."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from envbuild.engine.client import EngineImage
from envbuild.foundation.file_tree import FOLDER, FileTree
from envbuild.images.bytecode import Compiled, Compiler
from envbuild.images.environment import Environment
from envbuild.images.files_layer import FilesLayer, files_layer
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.layer_plan import plan_layers
from envbuild.images.plain_layer import PlainLayer
from envbuild.images.recipe import LAYOUT_VERSION
from envbuild.images.run_config import run_config
from envbuild.images.top_layer import top_layer
from envbuild.images.wheel_layer import WheelLayerWriter
from envbuild.images.wheel_layout import Destination
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.image import Image
from envbuild.model.lock import LockedCell
from envbuild.places.blobs import Blob
from envbuild.session import Session
from envbuild.tasks import beside, in_parallel

# There are two writers for each core, because half of them may be waiting for bytecode.
_WRITER_THREADS = min(16, 2 * (os.cpu_count() or 1))
_MAX_HISTORY_CHARACTERS = 1000

# These texts go into an image's history. `bisect` reads them in stored images, so they must never change.
STEP_PREFIX = "envbuild: "
FOUNDATION_STEP = "foundation on "
FILES_STEP = "files"


@dataclass(frozen=True)
class WheelLayerInputs:
    """Everything that decides the bytes of one layer of wheels."""

    # The name and the SHA-256 of each wheel.
    wheels: list[tuple[str, str]]
    destination: Destination
    moved: dict[str, str]
    layout_version: int = LAYOUT_VERSION

    @property
    def key(self) -> str:
        return digest_of(asdict(self))


@dataclass(frozen=True)
class Assembled:
    # If the cell has `post_install`, this is the image that those steps start from.
    image: Image
    size: int
    # Each path that `files` has written, with its source on this machine.
    copied: dict[str, Path]


class _Layer(NamedTuple):
    digest: str
    # What the image's history says about the layer.
    step: str


@dataclass(frozen=True)
class Assembler:
    session: Session
    spec: Spec
    locked: LockedCell
    environment: Environment
    foundation: EngineImage
    # This is called with each new layer of wheels as soon as the layer is written.
    on_layer: Callable[[Blob], None] | None = None

    def assemble(self, copies: Sequence[tuple[Path, str]]) -> Assembled:
        """`copies` holds the source and the target of each entry of `files`."""
        layers = self._wheel_layers()

        top = top_layer(self.environment, self._compile_and_read_bytecode)
        layers.append(_Layer(self._store_plain_layer(top), "removals, and /envbuild"))

        for source in self.environment.editables:
            layers.append(_Layer(self._store_plain_layer(source.layer(top.tree)), f"source of {source.name}"))

        files = self._files_layer(top.tree, copies)
        if files.layer:
            layers.append(_Layer(self._store_plain_layer(files.layer), FILES_STEP))

        image = self._store_image(layers)
        size = self.foundation.size + sum(self.session.images.unpacked_size(layer.digest) for layer in layers)
        return Assembled(image, size, files.sources)

    def _store_image(self, new_layers: Sequence[_Layer]) -> Image:
        foundation = self.foundation.content
        base = self.locked.foundation.base
        layers = [_Layer(digest, FOUNDATION_STEP + base.image) for digest in foundation.layers]
        layers += new_layers
        image = Image(
            platform=foundation.platform,
            layers=[layer.digest for layer in layers],
            config=run_config(foundation.config, self.spec, base, self.environment.variables),
        )
        if not self.session.images.has(image.id):
            history = [STEP_PREFIX + layer.step for layer in layers]
            self.session.images.add_config(image, image.oci_config(history))
        return image

    def _files_layer(self, tree: FileTree, copies: Sequence[tuple[Path, str]]) -> FilesLayer:
        settings = self.spec.settings
        if copies or settings.workdir:
            # A target may be a folder that only a wheel has, and the tree does not list those yet.
            for folder in sorted(self.environment.placement.folders):
                tree.put(folder, tree.get(folder) or FOLDER)
        # With `post_install`, the Dockerfile's WORKDIR makes the working folder.
        workdir = None if settings.post_install else settings.workdir
        return files_layer(tree, copies, workdir)

    @property
    def _compiler(self) -> Compiler:
        session = self.session
        return session.once.do("compiler", lambda: Compiler(session.runner, session.store))

    def _compile_and_read_bytecode(self, wheel: InstalledWheel) -> Iterable[Compiled]:
        self._compiler.compile(self._compiler.claim([wheel]), self.foundation.id)
        return self._compiler.bytecode(wheel)

    def _plan_wheel_layers(self) -> list[list[InstalledWheel]]:
        layers_below = len(self.foundation.content.layers)
        layers_above = _max_layers_above_wheels(self.spec) + len(self.environment.editables)
        plan = plan_layers(self.locked.wheels, layers_below + layers_above)
        return [self.environment.installed(group) for group in plan]

    def _wheel_layers(self) -> list[_Layer]:
        """Write the layers of wheels that the store lacks, while a container compiles their bytecode."""
        groups = self._plan_wheel_layers()
        inputs = [self._inputs(group) for group in groups]
        digests = [self._stored_layer(layer_inputs.key) for layer_inputs in inputs]
        missing = [index for index, digest in enumerate(digests) if not digest]

        def write(index: int) -> None:
            key = ("layer", inputs[index].key)
            digests[index] = self.session.once.do(key, lambda: self._write_wheel_layer(groups[index], inputs[index]))

        claimed = self._compiler.claim(wheel for index in missing for wheel in groups[index])
        beside(
            lambda: self._compiler.compile(claimed, self.foundation.id),
            lambda: in_parallel(write, missing, _WRITER_THREADS),
        )
        return [_Layer(digest, _wheels_step(group)) for digest, group in zip(digests, groups, strict=True)]

    def _inputs(self, wheels: Sequence[InstalledWheel]) -> WheelLayerInputs:
        moved: dict[str, str] = {}
        for wheel in wheels:
            moved |= self.environment.placement.moved[wheel.name]
        return WheelLayerInputs(
            wheels=[(wheel.name, wheel.locked.sha256) for wheel in wheels],
            destination=wheels[0].destination,
            moved=moved,
        )

    def _stored_layer(self, key: str) -> str:
        """Return the digest of the layer with this key, or an empty string if the store does not have the layer."""
        digest = self.session.store.recall(["layer", key])
        if digest and self.session.images.has(digest):
            return str(digest)
        return ""

    def _write_wheel_layer(self, wheels: Sequence[InstalledWheel], inputs: WheelLayerInputs) -> str:
        writer = WheelLayerWriter(inputs.moved, self._compiler.bytecode)
        compressed_digest = self.session.store.add(writer.gzip(wheels))
        digest = writer.tar.sha256
        self.session.images.note(digest, compressed_digest, "gzip", writer.tar.size)
        self.session.store.remember(["layer", inputs.key], digest)
        if self.on_layer:
            blob = self.session.images.blob(digest)
            if blob:
                self.on_layer(blob)
        return digest

    def _store_plain_layer(self, layer: PlainLayer) -> str:
        """Write the layer unless the store has it. Many cells and renders have the same `files`, which may be large."""
        key = layer.key
        with self.session.locks.of(key):
            digest = self._stored_layer(key)
            if not digest:
                digest = self.session.images.add_layer(layer.tar(), "none")
                self.session.store.remember(["layer", key], digest)
        return digest


def _wheels_step(wheels: Sequence[InstalledWheel]) -> str:
    names = " ".join(wheel.name for wheel in wheels)
    return f"wheels: {names}"[:_MAX_HISTORY_CHARACTERS]


def _max_layers_above_wheels(spec: Spec) -> int:
    """Count the layers that may follow the wheels, apart from those of editable installs."""
    settings = spec.settings
    # Every image has the top layer.
    count = 1 + len(settings.post_install)
    if settings.files or settings.workdir:
        count += 1
    # After `post_install`, the working folder cannot share the layer of `files`.
    if settings.post_install and settings.files and settings.workdir:
        count += 1
    return count
