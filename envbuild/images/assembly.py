"""Puts a cell's image together in the store: its foundation, its wheels, the top layer, its sources and its files."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from envbuild.engine.client import EngineImage
from envbuild.foundation.file_tree import FOLDER
from envbuild.images.bytecode import Compiled, Compiler
from envbuild.images.environment import Environment
from envbuild.images.files_layer import files_layer
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.layer_plan import plan_layers
from envbuild.images.plain_layer import PlainLayer
from envbuild.images.recipe import LAYOUT_VERSION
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

# Half of them may be waiting for bytecode.
_WRITERS = min(16, 2 * (os.cpu_count() or 1))
# In an image's history. `bisect` reads these in stored images, so they never change.
STEP_PREFIX, FOUNDATION_STEP, FILES_STEP = "envbuild: ", "foundation on ", "files"


@dataclass(frozen=True)
class WheelLayerInputs:
    wheels: list[tuple[str, str]]
    destination: Destination
    moved: dict[str, str]
    layout_version: int = LAYOUT_VERSION

    @property
    def key(self) -> str:
        return digest_of(asdict(self))


@dataclass(frozen=True)
class Assembled:
    """With `post_install`, this is the image that those steps start from."""

    image: Image
    size: int
    # The paths that `files` has written, and their sources.
    copied: dict[str, Path]


@dataclass(frozen=True)
class Assembler:
    session: Session
    spec: Spec
    locked: LockedCell
    environment: Environment
    foundation: EngineImage
    # Called with each new layer of wheels as soon as it is whole.
    on_layer: Callable[[Blob], None] | None = None

    def assemble(self, copies: Sequence[tuple[Path, str]]) -> Assembled:
        """`copies` are the sources and targets of `files`."""
        settings, images = self.spec.settings, self.session.images
        above = layers_above_wheels(self.spec) + len(self.environment.editables)
        plan = plan_layers(self.locked.wheels, len(self.foundation.content.layers) + above)
        groups = [[self.environment.wheels[wheel.name] for wheel in group] for group in plan]
        layers = self._wheel_layers(groups)
        history = [f"wheels: {' '.join(wheel.name for wheel in group)}"[:1000] for group in groups]

        top = top_layer(self.environment, self._bytecode_now)
        layers.append(self._keep(top))
        history.append("removals, and /envbuild")

        for source in self.environment.editables:
            layers.append(self._keep(source.layer(top.tree)))
            history.append(f"source of {source.name}")

        for folder in sorted(self.environment.placement.folders) if copies or settings.workdir else ():
            top.tree.put(folder, top.tree.get(folder) or FOLDER)
        written = files_layer(top.tree, copies, None if settings.post_install else settings.workdir)
        if written.layer:
            layers.append(self._keep(written.layer))
            history.append(FILES_STEP)

        below = self.foundation.content
        image = Image(platform=below.platform, layers=[*below.layers, *layers], config=self._config())
        inherited = [FOUNDATION_STEP + self.locked.foundation.base.image] * len(below.layers)
        if not images.has(image.id):
            images.add_config(image, image.oci_config([STEP_PREFIX + step for step in (*inherited, *history)]))
        return Assembled(image, self.foundation.size + sum(map(images.unpacked_size, layers)), written.sources)

    def _config(self) -> dict[str, Any]:
        settings, base_user = self.spec.settings, self.locked.foundation.base.user
        config = dict(self.foundation.content.config)
        config["Env"] = [f"{name}={value}" for name, value in self.environment.variables.items()]
        if settings.post_install:
            # The Dockerfile's last steps set the rest.
            return config | ({"User": "root"} if base_user else {})

        config["Labels"] = config.get("Labels", {}) | self.spec.labels(self.locked.foundation.base)
        ports = [port if "/" in port else f"{port}/tcp" for port in settings.expose]
        config["ExposedPorts"] = config.get("ExposedPorts", {}) | {port: {} for port in ports}
        config["Volumes"] = config.get("Volumes", {}) | {path: {} for path in settings.volumes}
        config["User"] = settings.user or base_user
        config["WorkingDir"] = settings.workdir or config.get("WorkingDir")
        if settings.entrypoint is not None:
            # As in a Dockerfile, the base's command was for the base's entrypoint.
            config |= {"Entrypoint": settings.entrypoint, "Cmd": None}
        if settings.cmd is not None:
            config["Cmd"] = settings.cmd
        return {key: value for key, value in config.items() if value}

    @property
    def _compiler(self) -> Compiler:
        session = self.session
        return session.once.do("compiler", lambda: Compiler(session.runner, session.store))

    def _wheel_layers(self, groups: Sequence[list[InstalledWheel]]) -> list[str]:
        inputs = list(map(self._inputs, groups))
        layers = [self._written(one) for one in inputs]
        unwritten = [index for index, layer in enumerate(layers) if not layer]

        def write(index: int) -> None:
            key = inputs[index].key
            layers[index] = self.session.once.do(("layer", key), lambda: self._write(groups[index], inputs[index]))

        claimed = self._compiler.claim(wheel for index in unwritten for wheel in groups[index])
        beside(
            lambda: self._compiler.compile(claimed, self.foundation.id), lambda: in_parallel(write, unwritten, _WRITERS)
        )
        return layers

    def _inputs(self, wheels: Sequence[InstalledWheel]) -> WheelLayerInputs:
        moved = self.environment.placement.moved
        return WheelLayerInputs(
            wheels=[(wheel.name, wheel.locked.sha256) for wheel in wheels],
            destination=wheels[0].destination,
            moved={folder: real for wheel in wheels for folder, real in moved[wheel.name].items()},
        )

    def _written(self, inputs: WheelLayerInputs) -> str:
        """The layer's digest if the store has it; else empty."""
        layer = self.session.store.recall(["layer", inputs.key])
        return layer if layer and self.session.images.has(layer) else ""

    def _write(self, wheels: Sequence[InstalledWheel], inputs: WheelLayerInputs) -> str:
        writer = WheelLayerWriter(inputs.moved, self._compiler.bytecode)
        sha256 = self.session.store.add(writer.gzip(wheels))
        self.session.images.note(writer.tar.sha256, sha256, "gzip", writer.tar.size)
        self.session.store.remember(["layer", inputs.key], writer.tar.sha256)
        if self.on_layer and (blob := self.session.images.blob(writer.tar.sha256)):
            self.on_layer(blob)
        return writer.tar.sha256

    def _bytecode_now(self, wheel: InstalledWheel) -> Iterable[Compiled]:
        self._compiler.compile(self._compiler.claim([wheel]), self.foundation.id)
        return self._compiler.bytecode(wheel)

    def _keep(self, layer: PlainLayer) -> str:
        """Many cells and renders have the same `files`, which may be large."""
        images, key = self.session.images, ["layer", layer.key]
        with self.session.locks.of(layer.key):
            known = self.session.store.recall(key)
            if not (known and images.has(known)):
                known = images.add_layer(layer.tar(), "none")
                self.session.store.remember(key, known)
        return str(known)


def layers_above_wheels(spec: Spec) -> int:
    """At most: the top layer, one for `files`, one for each step of `post_install`, and one for the working folder."""
    settings = spec.settings
    if settings.post_install:
        return 1 + bool(settings.files) + len(settings.post_install) + bool(settings.workdir)
    return 1 + bool(settings.files or settings.workdir)
