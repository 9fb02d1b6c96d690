"""render: from the lock to Dockerfiles, images, checks and manifests."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from envbuild import files, locks
from envbuild.buildkit.build import BuildOptions as BuildOptions
from envbuild.checks.pins import judge_pins
from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.matrix.load import LoadedMatrix, load_matrix
from envbuild.model.document import now
from envbuild.model.evidence import Evidence, Host
from envbuild.model.manifest import Manifest
from envbuild.model.trust import Keys
from envbuild.places.blobs import Blob
from envbuild.places.repository import Repository
from envbuild.results import RenderResult
from envbuild.runners.kinds import kind_of
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Runner
from envbuild.session import Session
from envbuild.workflows.proving import hosts as testing
from envbuild.workflows.proving.check_errors import checks_error
from envbuild.workflows.proving.check_runs import TestOptions as TestOptions
from envbuild.workflows.releasing.pushing import open_repository, push_manifest
from envbuild.workflows.rendering.building import RenderImages
from envbuild.workflows.rendering.folder import RenderFolder
from envbuild.workflows.rendering.locker import Locker, LockOptions
from envbuild.workflows.rendering.outcome import CellOutcome, outcomes_for
from envbuild.workflows.rendering.result import render_result
from envbuild.workflows.signing.signer import Signer

# A cell's build spends most of its time waiting: for the engine, or for a layer that another cell is writing.
_BUILDS_AT_ONCE = 8


@dataclass(frozen=True)
class RenderOptions:
    lock: LockOptions
    build: BuildOptions
    test: TestOptions
    out: Path
    no_build: bool
    no_test: bool
    push: str | None
    # Where the checks run. None: on the engine that builds.
    engine: str | None
    keys: Keys
    junit: Path | None


def render(session: Session, path: Path, options: RenderOptions) -> RenderResult:
    _require_no_network_if_offline(options)
    repository = open_repository(session, options.push) if options.push is not None else None
    signer = Signer(session, options.keys) if options.keys.sign else None
    matrix = load_matrix(path, options.lock.sources)
    outcomes = outcomes_for(matrix, options.lock.only)
    if any(outcome.is_going for outcome in outcomes):
        _look_ahead(session, matrix, outcomes, options, repository)
        with Locker.open(session, matrix, options.lock) as locker:
            locker.update(outcomes)
            _write_and_build(locker, outcomes, options, repository)
            if not options.no_build:
                _prove_and_push(locker, outcomes, options, repository, signer)
    return render_result(matrix, outcomes, options.out, options.junit)


def _write_and_build(
    locker: Locker, outcomes: Sequence[CellOutcome], options: RenderOptions, repository: Repository | None
) -> None:
    session = locker.session
    folder = RenderFolder(locker, locker.matrix.folder_in(options.out), partial(_send_ahead, repository))
    with locks.held(folder.path, f"another render into {folder.path}", session.progress):
        locker.for_each(outcomes, folder.write)
        folder.finish(outcomes)
        if options.no_build:
            return
        is_checked_here = not options.no_test and not options.engine
        images = RenderImages(session, folder, options.build, only_to=None if is_checked_here else repository)
        locker.for_each(_one_of_each_foundation_first(outcomes), images.build, _BUILDS_AT_ONCE)


def _prove_and_push(
    locker: Locker,
    outcomes: Sequence[CellOutcome],
    options: RenderOptions,
    repository: Repository | None,
    signer: Signer | None,
) -> None:
    built = [outcome for outcome in outcomes if outcome.is_going]
    if repository and options.engine:
        # A cluster pulls the images that it checks.
        locker.for_each(built, partial(_push, locker.session, repository, signer), _BUILDS_AT_ONCE)
    locker.for_each(built, partial(_prove, locker, options))
    if repository:
        # Also after a failed check: other machines must see that evidence too.
        locker.for_all(built, partial(_push, locker.session, repository, signer), _BUILDS_AT_ONCE)


def _require_no_network_if_offline(options: RenderOptions) -> None:
    flags = list(options.build.needing_network)
    if options.push is not None:
        flags.append("--push")
    if options.lock.offline and flags:
        hint = "Leave one out. Offline, a cache can be a folder (type=local), and `envbuild push` can follow later."
        raise BadInput("usage", f"{flags[0]} needs the network, which --offline forbids.", hint)


def _look_ahead(
    session: Session,
    matrix: LoadedMatrix,
    outcomes: Sequence[CellOutcome],
    options: RenderOptions,
    repository: Repository | None,
) -> None:
    """What would stop every cell is one error, and comes before the work."""
    session.build_where_checks_run(options.engine)
    session.engine.platform  # noqa: B018
    if repository:
        repository.has_tag("envbuild-ping")
    for outcome in outcomes:
        if outcome.is_going and outcome.cell.verdict == "unverified":
            session.progress.warn(f"{outcome.cell.name} is unverified. {outcome.cell.reasons[0].text}")
    if not (options.no_build or options.no_test):
        runner = session.runner_named(options.engine, options.test.site)
        if kind_of(options.engine).pulls_images and not repository:
            message = f"{runner.name} pulls its images from a registry, so the checks need --push."
            raise BadInput("usage", message, "Add --push REPOSITORY.")
        _warn_of_missing_device(session, runner, matrix, options.test.device_request)
    files.mark_as_output(matrix.folder_in(options.out))


def _warn_of_missing_device(
    session: Session, runner: Runner, matrix: LoadedMatrix, device_request: DeviceRequest
) -> None:
    run = matrix.stack.run
    if runner.is_local or not run.card_node:
        device_access = runner.device_access("", run, device_request)
        if device_access.obstacle:
            session.progress.warn(
                f"No device: {device_access.obstacle}. Images are built and recorded; their checks cannot run."
            )


def _one_of_each_foundation_first(outcomes: Sequence[CellOutcome]) -> list[CellOutcome]:
    """Cells on one foundation wait for the first of them to be loaded, and would keep the others from starting."""
    seen: Counter[str | None] = Counter()

    def turn(outcome: CellOutcome) -> int:
        foundation = outcome.locked.foundation.request if outcome.locked else None
        seen[foundation] += 1
        return seen[foundation]

    return sorted(outcomes, key=turn)


def _prove(locker: Locker, options: RenderOptions, outcome: CellOutcome) -> None:
    session, manifest = locker.session, outcome.manifest
    assert manifest
    if options.no_test:
        _compare_with_lock(locker, outcome, manifest)
        return
    runner = session.runner_named(options.engine, options.test.site)
    earlier = testing.passed_here(session, manifest, options.test, runner)
    outcome.checks = earlier or testing.run_checks(session, manifest, options.test, runner).checks
    outcome.error = checks_error(outcome.checks)
    if any(result.status == "failed" for result in outcome.checks):
        outcome.status = "failed"


def _compare_with_lock(locker: Locker, outcome: CellOutcome, manifest: Manifest) -> None:
    """For --no-test. The `pins` check would say the same."""
    pins = manifest.checks[0].pins
    assert pins
    result = judge_pins(pins, manifest.inventory, manifest.inventory)
    if error := checks_error([result]):
        evidence = Evidence(
            manifest=manifest.id, time=now(), host=Host(name=locker.session.engine.name), checks=[result]
        )
        locker.session.ledger.add_evidence([evidence])
        outcome.checks = [result]
        outcome.fail(error, locker.foundations.log(outcome.spec))


def _send_ahead(repository: Repository | None, layer: Blob) -> None:
    """While other layers are still being written. If it fails, the push tries again and says why."""
    if repository:
        with suppress(Refused, Unavailable):
            repository.upload(layer)


def _push(session: Session, repository: Repository, signer: Signer | None, outcome: CellOutcome) -> None:
    assert outcome.manifest
    pushed = push_manifest(session, outcome.manifest, repository, signer)
    outcome.ref, outcome.pinned = str(pushed.ref), str(pushed.pinned)
