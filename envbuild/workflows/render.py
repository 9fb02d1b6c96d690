"""render: updates the lock, writes the Dockerfiles, builds the images, checks them, and pushes them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from envbuild import files, locks
from envbuild.buildkit.build import BuildOptions as BuildOptions
from envbuild.errors import Refused, Unavailable
from envbuild.matrix.load import LoadedMatrix, load_matrix
from envbuild.places.blobs import Blob
from envbuild.places.repository import Repository
from envbuild.results import RenderResult
from envbuild.session import Session
from envbuild.workflows.proving.check_runs import TestOptions as TestOptions
from envbuild.workflows.releasing.pushing import open_repository, push_manifest
from envbuild.workflows.rendering import preflight
from envbuild.workflows.rendering.building import ImageBuilder, in_build_order
from envbuild.workflows.rendering.checking import check_cell
from envbuild.workflows.rendering.folder import RenderFolder
from envbuild.workflows.rendering.lock_update import update_lock
from envbuild.workflows.rendering.locker import Locker
from envbuild.workflows.rendering.options import RenderOptions as RenderOptions
from envbuild.workflows.rendering.outcome import CellOutcome, active, outcomes_for
from envbuild.workflows.rendering.result import render_result
from envbuild.workflows.signing.signer import Signer

# A build or a push mostly waits: for the engine, the registry, or a layer that another cell is writing.
_CELLS_AT_ONCE = 8


def render(session: Session, path: Path, options: RenderOptions) -> RenderResult:
    preflight.require_no_network_if_offline(options)
    repository = open_repository(session, options.push) if options.push is not None else None
    signer = Signer(session, options.keys) if options.keys.sign else None
    matrix = load_matrix(path, options.lock.sources)
    outcomes = outcomes_for(matrix, options.lock.only)
    if active(outcomes):
        _prepare(session, matrix, outcomes, options, repository)
        with Locker.open(session, matrix, options.lock) as locker:
            update_lock(locker, outcomes)
            _write_and_build(locker, outcomes, options, repository)
            if not options.no_build:
                _check_and_push(locker, active(outcomes), options, repository, signer)
    return render_result(matrix, outcomes, options.out, options.junit)


def _prepare(
    session: Session,
    matrix: LoadedMatrix,
    outcomes: Sequence[CellOutcome],
    options: RenderOptions,
    repository: Repository | None,
) -> None:
    session.build_where_checks_run(options.engine)
    preflight.require_engine_and_registry(session, repository)
    preflight.warn_of_unverified_cells(session, outcomes)
    if not options.no_build and not options.no_test:
        preflight.check_runner(session, matrix, options)
    files.mark_as_output(matrix.folder_in(options.out))


def _write_and_build(
    locker: Locker, outcomes: Sequence[CellOutcome], options: RenderOptions, repository: Repository | None
) -> None:
    session = locker.session
    folder = RenderFolder(locker, locker.matrix.folder_in(options.out), on_layer=partial(_upload_early, repository))
    with locks.hold(folder.path, f"another render into {folder.path}", session.progress):
        locker.for_each(outcomes, folder.write)
        folder.finish(outcomes)
        if options.no_build:
            return
        is_checked_on_engine = not options.no_test and not options.engine
        push_only_to = None if is_checked_on_engine else repository
        builder = ImageBuilder(session, folder, options.build, push_only_to)
        locker.for_each(in_build_order(outcomes), builder.build, _CELLS_AT_ONCE)


def _upload_early(repository: Repository | None, layer: Blob) -> None:
    """Uploads a layer while others are still being written. After an error, the push tries again and reports it."""
    if repository:
        with suppress(Refused, Unavailable):
            repository.upload(layer)


def _check_and_push(
    locker: Locker,
    built: Sequence[CellOutcome],
    options: RenderOptions,
    repository: Repository | None,
    signer: Signer | None,
) -> None:
    check = partial(check_cell, locker, options)
    if not repository:
        locker.for_each(built, check)
        return

    push = partial(_push, locker.session, repository, signer)
    if options.engine:
        # A cluster pulls the images that it checks, so they have to be pushed first.
        locker.for_each(built, push, _CELLS_AT_ONCE)
    locker.for_each(built, check)
    # A cell is pushed even after a failed check, because other machines must see that evidence too.
    locker.for_each_even_if_failed(built, push, _CELLS_AT_ONCE)


def _push(session: Session, repository: Repository, signer: Signer | None, outcome: CellOutcome) -> None:
    assert outcome.manifest
    pushed = push_manifest(session, outcome.manifest, repository, signer)
    outcome.ref = str(pushed.ref)
    outcome.pinned = str(pushed.pinned)
