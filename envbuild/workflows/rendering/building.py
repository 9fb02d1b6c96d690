"""A render's images: each is found or built, recorded, and put on the engine if it is needed there."""

import json
from dataclasses import dataclass

from envbuild import files
from envbuild.buildkit.build import BuildOptions
from envbuild.checks.manifests import manifest_for
from envbuild.images.built import Built
from envbuild.images.recipe import LAYOUT_VERSION
from envbuild.model.document import digest_of
from envbuild.model.manifest import Inventory, Manifest
from envbuild.model.proving import Toolchain
from envbuild.places.place import copy
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.session import Session
from envbuild.workflows.rendering.folder import RenderFolder
from envbuild.workflows.rendering.outcome import CellOutcome


@dataclass(frozen=True)
class ImageInputs:
    """All that can change a cell's image or its inventory. The Dockerfile names each of its own inputs by hash."""

    name: str
    cell: str
    dockerfile: str
    toolchain: Toolchain | None
    by_buildx: bool
    layout_version: int = LAYOUT_VERSION

    @property
    def key(self) -> str:
        return digest_of(vars(self) | {"toolchain": self.toolchain and self.toolchain.compact()})


@dataclass(frozen=True)
class RenderImages:
    session: Session
    folder: RenderFolder
    options: BuildOptions
    # Set when the images go to this repository alone, and need not be on the engine.
    only_to: Repository | None

    def build(self, outcome: CellOutcome) -> None:
        ledger, name, cell = self.session.ledger, outcome.matrix.name, outcome.cell.name
        dockerfile = self.folder.recipes[cell].key
        key = ImageInputs(name, cell, dockerfile, outcome.spec.stack.toolchain, self.options.needs_buildx).key
        was_latest = ledger.latest(name, cell)

        known = ledger.built_by(key)
        if known and (built := self._still_there(known)):
            manifest = self._manifest(outcome, built)
            if manifest.id != known.id:
                # The same image with other checks.
                manifest = self._delivered(manifest)
            outcome.status = "unchanged" if was_latest == [manifest.id] else "built"
        else:
            builder = self.folder.builder(outcome)
            with self.session.progress.task(f"{cell}: building"), builder.build(self.options) as built:
                manifest = self._delivered(self._manifest(outcome, built))
            outcome.status, outcome.log = "built", builder.foundations.log(outcome.spec)
            files.append_text(outcome.log, f"Built {manifest.label}, of {len(manifest.layers)} layers.\n")

        outcome.manifest = ledger.add_manifest(manifest, latest=True, build=key)
        text = json.dumps(outcome.manifest.stored(), indent=1, ensure_ascii=False) + "\n"
        files.write_text(self.folder.path / cell / "manifest.json", text)

    def _still_there(self, manifest: Manifest) -> Built | None:
        engine = self.session.engine
        found = engine.holding(manifest.image, manifest.content.id)
        if not found and self.only_to and _is_in(self.only_to, manifest):
            return Built(manifest.content, manifest.inventory, manifest.annotations.size)
        if not found and copies.is_on_engine(self.session, manifest):
            found = engine.inspect(manifest.image)
        return Built(manifest.content, manifest.inventory, manifest.annotations.size, found.id) if found else None

    def _manifest(self, outcome: CellOutcome, built: Built) -> Manifest:
        spec, locked, recipe = outcome.spec, outcome.locked, self.folder.recipes[outcome.cell.name]
        assert locked
        system = self.folder.locker.foundations.survey(spec, locked.foundation).system
        foundation = Inventory(packages=recipe.foundation_packages, system=system)
        return manifest_for(outcome.matrix.name, spec, locked, built, recipe.wheels, foundation)

    def _delivered(self, manifest: Manifest) -> Manifest:
        """Puts the image on the engine under its permanent tag, and notes the engine's id for it."""
        if self.only_to and not manifest.annotations.docker_id:
            return manifest
        # Recorded before it is tagged: `gc` can find a record's image, and not an image's record.
        self.session.ledger.add_manifest(manifest)
        copy(manifest.content, [self.session.images], self.session.runner.place(manifest.image))
        found = self.session.engine.inspect(manifest.image)
        annotations = manifest.annotations.model_copy(update={"docker_id": found.id if found else None})
        return manifest.model_copy(update={"annotations": annotations})


def _is_in(repository: Repository, manifest: Manifest) -> bool:
    try:
        return copies.published(repository, manifest)[0] is not None
    except Blocked:
        # It is there, and waits to be signed or scanned.
        return True
