"""lock: resolves each cell, downloads its files, and writes the lock."""

from pathlib import Path

from envbuild.matrix.load import LoadedMatrix, load_matrix
from envbuild.results import LockResult
from envbuild.session import Session
from envbuild.workflows.rendering.lock_update import update_lock
from envbuild.workflows.rendering.locker import Locker
from envbuild.workflows.rendering.locker import LockOptions as LockOptions
from envbuild.workflows.rendering.outcome import CellOutcome, outcomes_for
from envbuild.workflows.rendering.result import lock_result


def lock(session: Session, path: Path, options: LockOptions) -> LockResult:
    matrix = load_matrix(path, options.sources)
    outcomes = outcomes_for(matrix, options.only)
    lock_cells(session, matrix, outcomes, options)
    return lock_result(matrix, outcomes)


def lock_cells(session: Session, matrix: LoadedMatrix, outcomes: list[CellOutcome], options: LockOptions) -> None:
    with Locker.open(session, matrix, options) as locker:
        update_lock(locker, outcomes)
        locker.for_each(outcomes, locker.fetch)
