"""What the steps of `lock` and `render` share, and how a step is run on many cells."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from envbuild import images
from envbuild.errors import Interrupted, explain, wants_traceback
from envbuild.foundation.foundations import Foundations
from envbuild.matrix.load import LoadedMatrix
from envbuild.model.cell import Spec
from envbuild.model.lock import LockedCell
from envbuild.packages.cell_locker import CellLocker
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.rendering.outcome import CellOutcome, active

CellStep = Callable[[CellOutcome], None]

_DEFAULT_JOBS = min(8, (os.cpu_count() or 1) + 2)


@dataclass(frozen=True)
class LockOptions:
    only: Sequence[str] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    mirrors: Mapping[str, str] = field(default_factory=dict)
    upgrade: bool = False
    upgrade_packages: Sequence[str] = ()
    locked: bool = False
    offline: bool = False
    jobs: int | None = None


@dataclass
class Locker:
    """Locks and fetches the cells of one matrix. While it is open, `gc` cannot remove files from the store."""

    session: Session
    matrix: LoadedMatrix
    options: LockOptions
    foundations: Foundations
    cells: CellLocker

    @classmethod
    @contextmanager
    def open(cls, session: Session, matrix: LoadedMatrix, options: LockOptions) -> Iterator["Locker"]:
        foundations = Foundations(session, options.mirrors, options.offline)
        with session.using_store():
            cells = CellLocker(session, foundations, options.upgrade, options.upgrade_packages)
            yield cls(session, matrix, options, foundations, cells)

    def for_each(self, outcomes: Sequence[CellOutcome], step: CellStep, jobs: int = _DEFAULT_JOBS) -> None:
        """Runs `step` on each cell that has not failed or been rejected."""
        self.for_each_even_if_failed(active(outcomes), step, jobs)

    def for_each_even_if_failed(self, outcomes: Sequence[CellOutcome], step: CellStep, jobs: int) -> None:
        """Runs `step` on `jobs` cells at a time, unless --jobs gives another number.

        An error is recorded in its cell's outcome, and does not stop the other cells.
        """

        def attempt(outcome: CellOutcome) -> None:
            try:
                step(outcome)
            except Interrupted:
                raise
            except Exception as error:
                if wants_traceback(error):
                    raise
                outcome.fail(explain(error), self.foundations.log(outcome.spec))

        in_parallel(attempt, outcomes, self.options.jobs or jobs)

    def fetch(self, outcome: CellOutcome) -> None:
        """Downloads the cell's locked files into the store."""
        assert outcome.locked
        self.cells.fetch(outcome.spec, outcome.locked)

    def plan_environment(self, spec: Spec, locked: LockedCell) -> "images.environment.Environment":
        """Plans the cell's installation, once for each cell, and warns of what pip would break silently."""

        def plan() -> "images.environment.Environment":
            environment = images.environment.plan_environment(self.session, self.foundations, spec, locked)
            for warning in environment.warnings:
                self.session.progress.warn(warning)
            return environment

        return self.session.once.do(("environment", spec.cell.name), plan)
