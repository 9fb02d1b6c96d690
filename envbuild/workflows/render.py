"""render: from the lock to Dockerfiles, images, checks and manifests."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envbuild import __version__, files
from envbuild.buildkit.build import BuildOptions
from envbuild.buildkit.context import prune
from envbuild.checks import definitions
from envbuild.checks.pins import judge_pins, pins_of
from envbuild.engine.client import EngineImage
from envbuild.foundation.survey import take_inventory
from envbuild.images.bake import bake_file
from envbuild.images.dockerfile import Rendered, render_cell, write_dockerfile
from envbuild.images.layers import plan_layers
from envbuild.matrix.load import LoadedMatrix, load_matrix
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of, now
from envbuild.model.evidence import Evidence, Host
from envbuild.model.lock import LockedBase
from envbuild.model.manifest import Annotations, Inventory, Manifest
from envbuild.model.names import ENVIRONMENT_PYTHON
from envbuild.releases.copies import is_on_engine
from envbuild.runners.runner import DeviceRequest
from envbuild.session import Session
from envbuild.workflows import testing
from envbuild.workflows.build_queue import BuildQueue
from envbuild.workflows.locking import Locker, LockOptions
from envbuild.workflows.outcome import CellOutcome, checks_error, outcomes_for


@dataclass(frozen=True)
class RenderOptions:
    lock: LockOptions = field(default_factory=LockOptions)
    out: Path = Path("build")
    build: BuildOptions | None = field(default_factory=BuildOptions)
    test: testing.TestOptions | None = field(default_factory=testing.TestOptions)


def render(session: Session, path: Path, options: RenderOptions) -> tuple[LoadedMatrix, list[CellOutcome]]:
    matrix = load_matrix(path, options.lock.sources)
    outcomes = outcomes_for(matrix, options.lock.only)
    going = [outcome for outcome in outcomes if outcome.is_going]
    if not going:
        return matrix, outcomes
    session.engine.info  # noqa: B018 - a missing engine is one error, not one per cell.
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
            renderer = Renderer(session, locker, options, folder)
            locker.for_each(outcomes, renderer.write)
            renderer.finish_folder(outcomes)
            if options.build:
                renderer.build_all([outcome for outcome in outcomes if outcome.is_going], options.build)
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


@dataclass
class Renderer:
    session: Session
    locker: Locker
    options: RenderOptions
    folder: Path
    _rendered: dict[str, Rendered] = field(default_factory=dict)

    def write(self, outcome: CellOutcome) -> None:
        assert outcome.locked
        self.locker.fetch(outcome)
        rendered = self._rendered[outcome.cell.name] = render_cell(outcome.spec, outcome.locked, self.session.store)
        outcome.context, outcome.dockerfile = self.folder / "context", self.folder / outcome.cell.name / "Dockerfile"
        rendered.context.lay_out(outcome.context)
        write_dockerfile(outcome.dockerfile, rendered.text)
        outcome.status = "rendered"

    def finish_folder(self, outcomes: Sequence[CellOutcome]) -> None:
        written = {
            one.cell.name: (one.dockerfile, one.locked.foundation.base.platform)
            for one in outcomes
            if one.dockerfile and one.locked
        }
        text = bake_file(self.locker.matrix.name, self.folder / "context", written)
        files.write_text(self.folder.parent / files.BAKE_FILE, text)
        if not self.options.lock.only and all(outcome.status != "failed" for outcome in outcomes):
            prune(self.folder / "context", {path for one in self._rendered.values() for path in one.context.folders})

    def build_all(self, outcomes: Sequence[CellOutcome], options: BuildOptions) -> None:
        # Each build under way holds a copy of the context, so more of them than the engine has cores only cost.
        at_once = len(outcomes) if options.builder else self.session.engine.info["NCPU"]
        queue = BuildQueue({one.cell.name: self._costly_layers(one) for one in outcomes}, at_once)
        # A builder outside the engine may not be able to reach another cell's base.
        bases = [] if options.builder else [(one.spec, one.locked.foundation.base) for one in outcomes if one.locked]

        def build(outcome: CellOutcome) -> None:
            try:
                self._build(outcome, queue, bases)
            finally:
                queue.done(outcome.cell.name)

        self.locker.for_each(sorted(outcomes, key=lambda one: queue.waits(one.cell.name)), build)

    def _costly_layers(self, outcome: CellOutcome) -> set[Hashable]:
        assert outcome.locked
        foundation = self.locker.foundations.key(outcome.spec, outcome.locked.foundation)
        heavy = [layer.wheels[0].sha256 for layer in plan_layers(outcome.locked.wheels) if layer.heavy]
        return {foundation, (foundation, *heavy[:1])}

    def _build(self, outcome: CellOutcome, queue: BuildQueue, bases: Sequence[tuple[Spec, LockedBase]]) -> None:
        session, engine, spec = self.session, self.session.engine, outcome.spec
        rendered, toolchain = self._rendered[outcome.cell.name], spec.stack.toolchain
        key = digest_of([rendered.key, toolchain and toolchain.compact(), self.locker.matrix.name, outcome.cell.name])
        known = session.ledger.built_by(key)
        if known and is_on_engine(session, known) and (image := engine.inspect(known.image)):
            was_latest = session.ledger.latest(known.name, known.cell) == [known.id]
            manifest = self._record(outcome, image, known.inventory, key, tagged=known.id)
            outcome.status = "unchanged" if was_latest and manifest.id == known.id else "built"
        else:
            assert outcome.locked and outcome.dockerfile and outcome.context and self.options.build
            foundations, place = self.locker.foundations, (outcome.dockerfile, outcome.context)
            unpacker = foundations.unpacker(spec, outcome.locked, bases)
            with engine.temporary_tag(session.temporary_tag()) as tag:
                with queue.turn(spec.cell.name), session.progress.task(f"{spec.cell.name}: building"):
                    foundations.build(spec, rendered, *place, tag, self.options.build, unpacker)
                image = engine.inspect(tag)
                assert image
                inventory = session.once.do(("inventory", image.content.id), lambda: self._inventory(outcome, tag))
                manifest = self._record(outcome, image, inventory, key)
            outcome.status, outcome.log = "built", self.locker.foundations.log(spec)
        self._compare_with_lock(outcome, manifest)

    def _inventory(self, outcome: CellOutcome, image: str) -> Inventory:
        assert outcome.locked
        spec, wheels = outcome.spec, outcome.locked.wheels
        unpacked = [] if spec.settings.files or spec.settings.post_install else [wheel.name for wheel in wheels]
        return take_inventory(self.session.runner, image, ENVIRONMENT_PYTHON, spec.stack.toolchain, unpacked=unpacked)

    def _record(
        self, outcome: CellOutcome, image: EngineImage, inventory: Inventory, key: str, tagged: str = ""
    ) -> Manifest:
        spec, locked, foundations = outcome.spec, outcome.locked, self.locker.foundations
        assert locked and outcome.dockerfile
        packages = foundations.describe_python(spec, locked.foundation, locked.python.path)["packages"]
        system = foundations.survey(spec, locked.foundation).system
        before = Inventory(packages={name: one["version"] for name, one in packages.items()}, system=system)
        pins = pins_of(locked, inventory, before)
        manifest = Manifest(
            name=self.locker.matrix.name,
            cell=outcome.cell.name,
            **image.content.as_json(),
            inventory=inventory,
            run=spec.stack.run,
            checks=definitions.for_cell(spec, pins, inventory),
            annotations=Annotations(
                created=now(),
                envbuild=__version__,
                stack=spec.stack.name,
                axes=outcome.cell.axes,
                verdict=outcome.cell.verdict,
                base=locked.foundation.base,
                docker_id=image.id,
                size=image.size,
                inputs={file.file: file.sha256 for file in locked.files},
                paired_driver=spec.settings.paired_driver,
                minimum_driver=spec.settings.minimum_driver,
                errors=spec.stack.errors,
            ),
        )
        # Recorded before it is tagged: `gc` can find a record's image, and not an image's record.
        outcome.manifest = manifest = self.session.ledger.add_manifest(manifest, latest=True, build=key)
        if manifest.id != tagged:
            self.session.engine.tag(image.id, manifest.image)
        text = json.dumps(manifest.stored(), indent=1, ensure_ascii=False) + "\n"
        files.write_text(outcome.dockerfile.with_name("manifest.json"), text)
        return manifest

    def _compare_with_lock(self, outcome: CellOutcome, manifest: Manifest) -> None:
        """Even with --no-test. With tests, the `pins` check says the same."""
        pins = manifest.checks[0].pins
        if pins and not self.options.test:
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
