"""lock: brings a matrix's lock up to date, and its files into the store."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild import files
from envbuild.buildkit.context import SCRIPTS
from envbuild.downloads.downloader import PARALLEL
from envbuild.errors import BadInput, EnvbuildError, Interrupted, Refused, explain
from envbuild.foundation.foundations import Foundations
from envbuild.matrix import staleness
from envbuild.matrix.load import LoadedMatrix, load_matrix
from envbuild.matrix.lockfile import lock_changes, read_lock, write_lock
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.lock import Foundation, LockedCell, LockedPython
from envbuild.model.names import package_name
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.outcome import CellOutcome, outcomes_for

if TYPE_CHECKING:
    from envbuild.packages.wheels import WheelLocker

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


def lock(session: Session, path: Path, options: LockOptions) -> tuple[LoadedMatrix, list[CellOutcome]]:
    matrix = load_matrix(path, options.sources)
    outcomes = outcomes_for(matrix, options.only)
    with Locker.open(session, matrix, options) as locker:
        locker.update(outcomes)
        locker.for_each(outcomes, locker.fetch)
    return matrix, outcomes


@dataclass
class Locker:
    session: Session
    matrix: LoadedMatrix
    options: LockOptions
    foundations: Foundations

    @classmethod
    @contextmanager
    def open(cls, session: Session, matrix: LoadedMatrix, options: LockOptions) -> Iterator["Locker"]:
        foundations = Foundations(session, options.mirrors, options.offline)
        with session.using_store(), foundations.cleanup:
            yield cls(session, matrix, options, foundations)

    def for_each(self, outcomes: Sequence[CellOutcome], work: Callable[[CellOutcome], None]) -> None:
        """In parallel, on the cells that are still going. One's failure never stops the others."""

        def attempt(outcome: CellOutcome) -> None:
            try:
                work(outcome)
            except Interrupted:
                raise
            except Exception as error:
                if os.environ.get("ENVBUILD_TRACEBACK") and not isinstance(error, EnvbuildError):
                    raise
                outcome.fail(explain(error), self.foundations.log(outcome.spec))

        in_parallel(attempt, [outcome for outcome in outcomes if outcome.is_going], self.options.jobs or _JOBS)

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

        def update(outcome: CellOutcome) -> None:
            previous = entries.get(outcome.cell.name)
            if previous and not (stale[outcome.cell.name] or options.upgrade or options.upgrade_packages):
                outcome.locked = previous
            else:
                outcome.locked = self._shared_lock(outcome.spec, None if options.upgrade else previous)
            outcome.status = "unchanged" if outcome.locked == previous else "locked"
            outcome.changes = lock_changes(previous, outcome.locked) if previous and outcome.status == "locked" else []

        self.for_each(outcomes, update)
        fresh = {one.cell.name: one.locked for one in outcomes if one.locked and one.status == "locked"}
        dropped = set() if options.only or options.locked else entries.keys() - self.matrix.specs.keys()
        if fresh or dropped:
            # Another `--only` run may have written since we read.
            with files.locked(path.absolute().parent):
                write_lock(
                    path, {name: cell for name, cell in read_lock(path).cells.items() if name not in dropped} | fresh
                )
        if path.exists():
            self.session.ledger.note_lock(path)

    def _require_known(self, names: Sequence[str], entries: Mapping[str, LockedCell]) -> None:
        known = {wheel.name for entry in entries.values() for wheel in entry.wheels}
        for name in names:
            if entries and package_name(name) not in known:
                raise BadInput(
                    "unknown-package", f"The lock has no wheel of {name}.", "Check the name, or use --upgrade."
                )

    def _shared_lock(self, spec: Spec, previous: LockedCell | None) -> LockedCell:
        local = staleness.local_hashes(spec, self.session.store)
        # An input that is gone keeps its hash, so that a changed one is noticed when it comes back.
        local = {
            name: sha256 for name, sha256 in (previous.local if previous else {}).items() if name not in local
        } | local
        local = {name: local[name] for name in sorted(staleness.local_inputs(spec)) if name in local}
        key = digest_of([staleness.cell_request(spec), spec.settings.sources, local, previous and previous.compact()])
        return self.session.once.do(("lock", key), lambda: self._lock(spec, previous, local))

    def _lock(self, spec: Spec, previous: LockedCell | None, local: dict[str, str]) -> LockedCell:
        with self.session.progress.task(f"{spec.cell.name}: locking"):
            foundation = self._foundation(spec, previous, local)
            seen = self.foundations.survey(spec, foundation)
            python = seen.python(spec.settings.python, spec.stack.packages)
            if not python:
                found = ", ".join(dict.fromkeys(version for _, version, _ in seen.pythons)) or "none from 3.8 on"
                message = f"The foundation has no Python {spec.settings.python or ''}; it has {found}."
                raise Refused("no-python", message, "Set `python` to one that it has, or add one to `system`.")
            locker = self._wheel_locker(spec, foundation, python)
            resolution = locker.lock(
                previous.wheels if previous else [],
                set(map(package_name, self.options.upgrade_packages)),
                same_foundation=previous is not None and previous.foundation == foundation,
            )
        return LockedCell(
            request=staleness.cell_request(spec),
            foundation=foundation,
            python=LockedPython(path=python, version=locker.target.version),
            wheels=resolution.wheels,
            from_base=resolution.from_base,
            local=local,
        )

    def _foundation(self, spec: Spec, previous: LockedCell | None, local: dict[str, str]) -> Foundation:
        projects = {staleness.label(package.path) for package in spec.packages if package.path}
        inputs = {name: sha256 for name, sha256 in local.items() if name not in projects}
        request, old = staleness.foundation_request(spec), previous.foundation if previous else None
        if previous and old and old.request == request and inputs.items() <= previous.local.items():
            return old
        places = [
            spec.settings.apt.compact(),
            [spec.settings.sources.get(one.name or "") for one in spec.settings.apt.repos],
        ]
        key = ("pin", digest_of([request, inputs, places, old and old.compact()]))
        return self.session.once.do(key, lambda: self.foundations.pin(spec, old, refresh=self.options.upgrade))

    def _wheel_locker(self, spec: Spec, foundation: Foundation, python: str) -> "WheelLocker":
        # Imported here, because a render with a fresh lock needs no resolver.
        from envbuild.packages.source_build import SourceBuilder
        from envbuild.packages.target import Target
        from envbuild.packages.wheelhouse import Wheelhouse
        from envbuild.packages.wheels import WheelLocker

        session, foundations = self.session, self.foundations
        builder = SourceBuilder(
            lambda: session.runner,
            lambda: foundations.image(spec, foundation),
            python,
            SCRIPTS,
            spec.stack_env | spec.settings.build_env,
            session.store,
            foundations.log(spec),
        )
        wheelhouse = session.once.do("wheelhouse", lambda: Wheelhouse(foundations.downloader))
        target = Target(**foundations.describe_python(spec, foundation, python))
        return WheelLocker(
            spec, target, wheelhouse, builder, foundations.key(spec, foundation) + python, session.progress
        )

    def fetch(self, outcome: CellOutcome) -> None:
        """Bring into the store whatever of the cell's files it lacks."""
        spec, locked = outcome.spec, outcome.locked
        assert locked
        self.foundations.ensure_base(locked.foundation.base)
        self.foundations.fetch(spec, locked.foundation)
        if missing := self.foundations.missing(locked.wheels):
            locker = self._wheel_locker(spec, locked.foundation, locked.python.path)
            in_parallel(locker.fetch, [wheel for wheel in locked.wheels if wheel.sha256 in missing], PARALLEL)
