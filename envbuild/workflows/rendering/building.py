"""Finds or builds each cell's image, records its manifest, and loads it into the engine if it is needed there."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    """Everything that can change a cell's image or its inventory. The Dockerfile names its own inputs by hash."""

    name: str
    cell: str
    dockerfile: str
    toolchain: Toolchain | None
    by_buildx: bool
    layout_version: int = LAYOUT_VERSION

    @property
    def key(self) -> str:
        toolchain = self.toolchain.compact() if self.toolchain else None
        return digest_of(vars(self) | {"toolchain": toolchain})


def in_build_order(outcomes: Sequence[CellOutcome]) -> list[CellOutcome]:
    """Puts the first cell of each foundation first, then the second cell of each, and so on.

    Cells on one foundation wait until the first of them is loaded. If they were next to each other, they would use up
    the threads while they wait, and the cells of other foundations could not start.
    """
    cells_seen: Counter[str | None] = Counter()
    position = {}
    for outcome in outcomes:
        foundation = outcome.locked.foundation.request if outcome.locked else None
        cells_seen[foundation] += 1
        position[outcome.cell.name] = cells_seen[foundation]
    return sorted(outcomes, key=lambda outcome: position[outcome.cell.name])


@dataclass(frozen=True)
class ImageBuilder:
    session: Session
    folder: RenderFolder
    options: BuildOptions
    # This is set if the images are only pushed to this repository, and need not be on the engine.
    push_only_to: Repository | None

    def build(self, outcome: CellOutcome) -> None:
        """Builds the cell's image unless an earlier render has built the same one, and records its manifest."""
        key = self._inputs(outcome).key
        manifest = self._reuse(outcome, key) or self._build_new(outcome)
        outcome.manifest = self.session.ledger.add_manifest(manifest, latest=True, build=key)
        text = json.dumps(outcome.manifest.stored(), indent=1, ensure_ascii=False) + "\n"
        files.write_text(self.folder.path / outcome.cell.name / "manifest.json", text)

    def _inputs(self, outcome: CellOutcome) -> ImageInputs:
        return ImageInputs(
            name=outcome.matrix.name,
            cell=outcome.cell.name,
            dockerfile=self.folder.recipes[outcome.cell.name].key,
            toolchain=outcome.spec.stack.toolchain,
            by_buildx=self.options.needs_buildx,
        )

    def _reuse(self, outcome: CellOutcome, key: str) -> Manifest | None:
        """Returns a manifest for the image that was built from the same inputs, if that image still exists."""
        ledger = self.session.ledger
        latest_ids = ledger.latest(outcome.matrix.name, outcome.cell.name)
        earlier = ledger.built_by(key)
        if not earlier:
            return None
        built = self._find_image(earlier)
        if not built:
            return None
        manifest = self._manifest(outcome, built)
        if manifest.id != earlier.id:
            # The image is the same, but its checks have changed. The new manifest has a tag of its own.
            manifest = self._load_into_engine(manifest)
        outcome.status = "unchanged" if latest_ids == [manifest.id] else "built"
        return manifest

    def _build_new(self, outcome: CellOutcome) -> Manifest:
        builder = self.folder.builder(outcome)
        with self.session.progress.task(f"{outcome.cell.name}: building"), builder.build(self.options) as built:
            manifest = self._load_into_engine(self._manifest(outcome, built))
        outcome.status = "built"
        outcome.log = builder.foundations.log(outcome.spec)
        files.append_text(outcome.log, f"Built {manifest.label}, of {len(manifest.layers)} layers.\n")
        return manifest

    def _find_image(self, manifest: Manifest) -> Built | None:
        """Looks for the manifest's image on the engine, and in the repository if that is enough."""
        engine = self.session.engine
        built = Built(manifest.content, manifest.inventory, manifest.annotations.size)
        on_engine = engine.inspect_matching(manifest.image, manifest.content.id)
        if on_engine:
            return replace(built, docker_id=on_engine.id)
        if self.push_only_to and _is_pushed(self.push_only_to, manifest):
            return built
        # The engine may have the image without its tag. This call puts the tag back.
        if not copies.is_on_engine(self.session, manifest):
            return None
        on_engine = engine.inspect(manifest.image)
        return replace(built, docker_id=on_engine.id) if on_engine else None

    def _manifest(self, outcome: CellOutcome, built: Built) -> Manifest:
        assert outcome.locked
        recipe = self.folder.recipes[outcome.cell.name]
        survey = self.folder.locker.foundations.survey(outcome.spec, outcome.locked.foundation)
        foundation = Inventory(packages=recipe.foundation_packages, system=survey.system)
        return manifest_for(outcome.matrix.name, outcome.spec, outcome.locked, built, recipe.wheels, foundation)

    def _load_into_engine(self, manifest: Manifest) -> Manifest:
        """Loads the image under its permanent tag, and returns the manifest with the engine's id for the image."""
        is_on_engine = bool(manifest.annotations.docker_id)
        if self.push_only_to and not is_on_engine:
            return manifest
        # The manifest is recorded before the image is tagged, because `gc` finds images through their manifests.
        self.session.ledger.add_manifest(manifest)
        copy(manifest.content, [self.session.images], self.session.runner.place(manifest.image))
        loaded = self.session.engine.inspect(manifest.image)
        annotations = manifest.annotations.model_copy(update={"docker_id": loaded.id if loaded else None})
        return manifest.model_copy(update={"annotations": annotations})


def _is_pushed(repository: Repository, manifest: Manifest) -> bool:
    try:
        return copies.check_published(repository, manifest).image is not None
    except Blocked:
        # The image is there, but the registry does not serve it until it is signed or scanned.
        return True
