"""Brings a matrix's lock up to date, and its files into the store."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from envbuild import locks
from envbuild.errors import BadInput, Interrupted, Refused, explain, wants_traceback
from envbuild.foundation.foundations import Foundations
from envbuild.home.ledger import LockNeeds
from envbuild.matrix import staleness
from envbuild.matrix.builds import unseen_env
from envbuild.matrix.labels import ambiguous_labels
from envbuild.matrix.load import LoadedMatrix
from envbuild.matrix.lockfile import lock_changes, read_lock, write_lock
from envbuild.model.cell import Spec
from envbuild.model.lock import LockedCell, LockedWheel
from envbuild.model.names import package_name
from envbuild.packages.cell_locker import CellLocker
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.rendering.outcome import CellOutcome

if TYPE_CHECKING:
    from envbuild.images.environment import Environment

_JOBS = min(8, (os.cpu_count() or 1) + 2)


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

    def for_each(self, outcomes: Sequence[CellOutcome], work: Callable[[CellOutcome], None], jobs: int = _JOBS) -> None:
        """On the cells that are still going."""
        self.for_all([outcome for outcome in outcomes if outcome.is_going], work, jobs)

    def for_all(self, outcomes: Sequence[CellOutcome], work: Callable[[CellOutcome], None], jobs: int) -> None:
        """In parallel, with `jobs` unless --jobs says otherwise. One's failure never stops the others."""

        def attempt(outcome: CellOutcome) -> None:
            try:
                work(outcome)
            except Interrupted:
                raise
            except Exception as error:
                if wants_traceback(error):
                    raise
                outcome.fail(explain(error), self.foundations.log(outcome.spec))

        in_parallel(attempt, outcomes, self.options.jobs or jobs)

    def update(self, outcomes: Sequence[CellOutcome]) -> None:
        path, options = self.matrix.lock_path, self.options
        entries = read_lock(path).cells
        going = [outcome for outcome in outcomes if outcome.is_going]
        stale = {
            one.cell.name: staleness.why_stale(one.spec, entries.get(one.cell.name), self.session.store)
            for one in going
        }
        if options.locked and any(stale.values()):
            listed = "\n".join(f"  {name}: {why}" for name, why in stale.items() if why)
            raise Refused("stale-lock", f"{path} is stale:\n{listed}", "Run `envbuild lock`, and review the change.")
        self._require_known(options.upgrade_packages, entries)
        pinned = [] if options.upgrade else self._shared_pins(entries)

        def update(outcome: CellOutcome) -> None:
            previous = entries.get(outcome.cell.name)
            if previous and not (stale[outcome.cell.name] or options.upgrade or options.upgrade_packages):
                outcome.locked = previous
            else:
                locked = self.cells.lock(outcome.spec, None if options.upgrade else previous, pinned)
                # Wheels that cannot be installed together are not written to the lock.
                self.environment(outcome.spec, locked)
                outcome.locked = locked
            for warning in unseen_env(outcome.spec, outcome.locked):
                self.session.progress.warn(warning)
            outcome.status = "unchanged" if outcome.locked == previous else "locked"
            outcome.changes = lock_changes(previous, outcome.locked) if previous and outcome.status == "locked" else []

        self.for_each(outcomes, update)
        fresh = {one.cell.name: one.locked for one in outcomes if one.locked and one.status == "locked"}
        dropped = set() if options.only or options.locked else entries.keys() - self.matrix.specs.keys()
        if fresh or dropped:
            # Another `--only` run may have written since we read.
            with locks.held(path.absolute().parent, f"another change to {path}", self.session.progress):
                entries = {name: cell for name, cell in read_lock(path).cells.items() if name not in dropped} | fresh
                write_lock(path, entries)
        if path.exists():
            self.session.ledger.note_lock(path, LockNeeds.of(entries.values()))

    def _shared_pins(self, entries: Mapping[str, LockedCell]) -> list[LockedWheel]:
        """The lock names no host, so where cells ask different hosts, one's pin says nothing of another's."""
        packages = (package for spec in self.matrix.specs.values() for package in spec.packages)
        ambiguous = ambiguous_labels(packages)
        return [wheel for cell in entries.values() for wheel in cell.wheels if wheel.given not in ambiguous]

    def _require_known(self, names: Sequence[str], entries: Mapping[str, LockedCell]) -> None:
        known = {wheel.name for entry in entries.values() for wheel in entry.wheels}
        for name in names:
            if entries and package_name(name) not in known:
                raise BadInput(
                    "unknown-package", f"The lock has no wheel of {name}.", "Check the name, or use --upgrade."
                )

    def environment(self, spec: Spec, locked: LockedCell) -> "Environment":
        """Also warns of what pip would break in silence."""
        # Imported here, because a render with nothing to do plans nothing.
        from envbuild.images.environment import plan_environment

        def plan() -> "Environment":
            environment = plan_environment(self.session, self.foundations, spec, locked)
            for warning in environment.warnings:
                self.session.progress.warn(warning)
            return environment

        return self.session.once.do(("environment", spec.cell.name), plan)

    def fetch(self, outcome: CellOutcome) -> None:
        assert outcome.locked
        self.cells.fetch(outcome.spec, outcome.locked)
