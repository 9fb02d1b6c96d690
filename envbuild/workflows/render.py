"""render: from the lock to Dockerfiles, images, checks and manifests."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild import files
from envbuild.buildkit.build import BuildOptions
from envbuild.buildkit.context import prune
from envbuild.checks.manifests import manifest_for
from envbuild.checks.pins import judge_pins
from envbuild.errors import Refused, Unavailable
from envbuild.images.bake import bake_file
from envbuild.images.built import Built
from envbuild.images.recipe import LAYOUT_VERSION, Recipe, RecipeInputs
from envbuild.matrix.load import LoadedMatrix, load_matrix
from envbuild.model.document import digest_of, now
from envbuild.model.evidence import Evidence, Host
from envbuild.model.manifest import Inventory, Manifest
from envbuild.model.proving import Toolchain
from envbuild.places.blobs import Blob
from envbuild.places.place import copy
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.runners.runner import DeviceRequest
from envbuild.session import Session
from envbuild.workflows import testing
from envbuild.workflows.locking import Locker, LockOptions
from envbuild.workflows.outcome import CellOutcome, checks_error, outcomes_for
from envbuild.workflows.push import open_repository, push_manifest

if TYPE_CHECKING:
    from envbuild.images.builder import CellBuilder


@dataclass(frozen=True)
class RenderOptions:
    lock: LockOptions = field(default_factory=LockOptions)
    out: Path = Path("build")
    build: BuildOptions | None = field(default_factory=BuildOptions)
    test: testing.TestOptions | None = field(default_factory=testing.TestOptions)
    push: str | None = None


def render(session: Session, path: Path, options: RenderOptions) -> tuple[LoadedMatrix, list[CellOutcome]]:
    repository = open_repository(session, options.push) if options.push is not None else None
    matrix = load_matrix(path, options.lock.sources)
    outcomes = outcomes_for(matrix, options.lock.only)
    going = [outcome for outcome in outcomes if outcome.is_going]
    if not going:
        return matrix, outcomes
    session.engine.info  # noqa: B018 - a missing engine is one error, not one per cell.
    if repository:
        # A registry that is out of reach, or wants a login, says so before the work and not after it.
        repository.get("envbuild-ping")
    for outcome in going:
        if outcome.cell.verdict == "unverified":
            session.progress.warn(f"{outcome.cell.name} is unverified. {outcome.cell.reasons[0].text}")
    if options.build and options.test:
        _warn_of_missing_device(session, matrix, options.test.wish)
    folder = matrix.folder_in(options.out)
    files.mark_as_output(folder)
    waiting = f"another render into {folder}"
    with Locker.open(session, matrix, options.lock) as locker:
        locker.update(outcomes)
        with files.locked(folder, on_wait=lambda: session.progress.say(f"waiting for {waiting}")):
            renderer = Renderer(session, locker, options, folder, repository)
            locker.for_each(outcomes, renderer.write)
            renderer.finish_folder(outcomes)
            if options.build:
                locker.for_each(_one_of_each_foundation_first(outcomes), renderer.build)
        if options.build and options.test:
            locker.for_each(outcomes, renderer.prove)
    return matrix, outcomes


def _warn_of_missing_device(session: Session, matrix: LoadedMatrix, wish: DeviceRequest) -> None:
    run = matrix.stack.run
    if session.engine.is_local or not run.card_node:
        reach = session.runner.device_access("", run, wish)
        if reach.obstacle:
            session.progress.warn(
                f"No device: {reach.obstacle}. Images are built and recorded; their checks cannot run."
            )


def _one_of_each_foundation_first(outcomes: Sequence[CellOutcome]) -> list[CellOutcome]:
    """Cells on one foundation wait for the first of them to be loaded, and would keep the others from starting."""
    seen: Counter[str | None] = Counter()

    def turn(outcome: CellOutcome) -> int:
        foundation = outcome.locked.foundation.request if outcome.locked else None
        seen[foundation] += 1
        return seen[foundation]

    return sorted(outcomes, key=turn)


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


@dataclass
class Renderer:
    session: Session
    locker: Locker
    options: RenderOptions
    folder: Path
    repository: Repository | None
    _recipes: dict[str, Recipe] = field(default_factory=dict)

    def write(self, outcome: CellOutcome) -> None:
        spec, locked = outcome.spec, outcome.locked
        assert locked
        self.locker.fetch(outcome)
        outcome.context, outcome.dockerfile = self.folder / "context", self.folder / outcome.cell.name / "Dockerfile"
        inputs = RecipeInputs.of(spec, locked, self.session.store)
        recipe = Recipe.recall(inputs, self.session.store)
        if not (recipe and recipe.is_written(outcome.dockerfile, outcome.context)):
            recipe = self._builder(outcome).write()
            recipe.remember(inputs, self.session.store)
        for warning in recipe.warnings:
            self.session.progress.warn(warning)
        self._recipes[outcome.cell.name] = recipe
        outcome.status = "rendered"

    def _builder(self, outcome: CellOutcome) -> "CellBuilder":
        # Imported here, because a render with nothing to do builds nothing.
        from envbuild.images.builder import CellBuilder

        def make() -> CellBuilder:
            assert outcome.locked and outcome.dockerfile and outcome.context
            environment = self.locker.environment(outcome.spec, outcome.locked)
            cell = (outcome.spec, outcome.locked, environment, outcome.dockerfile, outcome.context)
            return CellBuilder(self.session, self.locker.foundations, *cell, self._send_ahead)

        return self.session.once.do(("builder", outcome.cell.name), make)

    def finish_folder(self, outcomes: Sequence[CellOutcome]) -> None:
        written = {
            one.cell.name: (one.dockerfile, one.locked.foundation.base.platform)
            for one in outcomes
            if one.dockerfile and one.locked
        }
        text = bake_file(self.locker.matrix.name, self.folder / "context", written)
        files.write_text(self.folder.parent / files.BAKE_FILE, text)
        if not self.options.lock.only and all(outcome.status != "failed" for outcome in outcomes):
            prune(self.folder / "context", (path for one in self._recipes.values() for path in one.context_paths))

    def build(self, outcome: CellOutcome) -> None:
        session, options = self.session, self.options.build
        assert options
        name, cell, toolchain = self.locker.matrix.name, outcome.cell.name, outcome.spec.stack.toolchain
        key = ImageInputs(name, cell, self._recipes[cell].key, toolchain, options.needs_buildx).key
        was_latest = session.ledger.latest(name, cell)

        known = session.ledger.built_by(key)
        if known and (built := self._still_there(known)):
            manifest = self._record(outcome, built, key, known)
            outcome.status = "unchanged" if was_latest == [manifest.id] else "built"
        else:
            with session.progress.task(f"{cell}: building"), self._builder(outcome).build(options) as built:
                manifest = self._record(outcome, built, key)
            outcome.status, outcome.log = "built", self.locker.foundations.log(outcome.spec)
            files.append_text(outcome.log, f"Built {manifest.label}, of {len(manifest.layers)} layers.\n")
        if not self.options.test:
            self._compare_with_lock(outcome, manifest)
            self._push(outcome)

    @property
    def _needs_engine(self) -> bool:
        return bool(self.options.test) or not self.repository

    def _still_there(self, manifest: Manifest) -> Built | None:
        image, engine = manifest.content, self.session.engine
        found = engine.holding(manifest.image, image.id)
        if not found and copies.is_on_engine(self.session, manifest):
            found = engine.inspect(manifest.image)
        is_pushed = self.repository and not found and copies.published(self.repository, manifest)[0]
        if found or (is_pushed and not self._needs_engine):
            return Built(image, manifest.inventory, manifest.annotations.size, found.id if found else None)
        return None

    def _record(self, outcome: CellOutcome, built: Built, key: str, delivered: Manifest | None = None) -> Manifest:
        """`delivered` is a manifest of this image that needs no loading."""
        ledger, spec, locked, recipe = (
            self.session.ledger,
            outcome.spec,
            outcome.locked,
            self._recipes[outcome.cell.name],
        )
        assert locked and outcome.dockerfile
        system = self.locker.foundations.survey(spec, locked.foundation).system
        foundation = Inventory(packages=recipe.foundation_packages, system=system)
        manifest = manifest_for(self.locker.matrix.name, spec, locked, built, recipe.wheels, foundation)

        is_new = not delivered or delivered.id != manifest.id
        if is_new and (self._needs_engine or built.docker_id):
            # Recorded before it is tagged: `gc` can find a record's image, and not an image's record.
            ledger.add_manifest(manifest)
            manifest = self._loaded(manifest)
        outcome.manifest = manifest = ledger.add_manifest(manifest, latest=True, build=key)
        text = json.dumps(manifest.stored(), indent=1, ensure_ascii=False) + "\n"
        files.write_text(outcome.dockerfile.with_name("manifest.json"), text)
        return manifest

    def _loaded(self, manifest: Manifest) -> Manifest:
        """Puts the image on the engine under its permanent tag, and notes the engine's id for it."""
        copy(manifest.content, [self.session.images], self.session.runner.place(manifest.image))
        found = self.session.engine.inspect(manifest.image)
        annotations = manifest.annotations.model_copy(update={"docker_id": found and found.id})
        return manifest.model_copy(update={"annotations": annotations})

    def _send_ahead(self, layer: Blob) -> None:
        """While other layers are still being written. If it fails, the push tries again and says why."""
        if self.repository:
            with suppress(Refused, Unavailable):
                self.repository.upload(layer)

    def _push(self, outcome: CellOutcome) -> None:
        """Also after a failed check: other machines must see that evidence too."""
        if self.repository and outcome.manifest:
            pushed = push_manifest(self.session, outcome.manifest, self.repository)
            outcome.ref, outcome.pinned = str(pushed.ref), str(pushed.pinned)

    def _compare_with_lock(self, outcome: CellOutcome, manifest: Manifest) -> None:
        """For --no-test. The `pins` check would say the same."""
        pins = manifest.checks[0].pins
        if pins:
            result = judge_pins(pins, manifest.inventory, manifest.inventory)
            if error := checks_error([result]):
                host = Host(name=self.session.engine.name)
                self.session.ledger.add_evidence(
                    [Evidence(manifest=manifest.id, time=now(), host=host, checks=[result])]
                )
                outcome.checks = [result]
                outcome.fail(error, self.locker.foundations.log(outcome.spec))

    def prove(self, outcome: CellOutcome) -> None:
        assert outcome.manifest and self.options.test
        earlier = testing.passed_here(self.session, outcome.manifest, self.options.test)
        outcome.checks = earlier or testing.run_checks(self.session, outcome.manifest, self.options.test).checks
        outcome.error = checks_error(outcome.checks)
        if any(result.status == "failed" for result in outcome.checks):
            outcome.status = "failed"
        self._push(outcome)
