"""Brings a matrix's lock file up to date."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild import locks
from envbuild.errors import BadInput, Refused
from envbuild.home.ledger import LockNeeds
from envbuild.matrix import staleness
from envbuild.matrix.builds import warnings_about_old_builds
from envbuild.matrix.labels import ambiguous_labels
from envbuild.matrix.load import LoadedMatrix
from envbuild.matrix.lockfile import lock_changes, read_lock, write_lock
from envbuild.model.cell import Spec
from envbuild.model.lock import LockedCell, LockedWheel
from envbuild.model.names import package_name
from envbuild.workflows.rendering.locker import Locker
from envbuild.workflows.rendering.outcome import CellOutcome, active

# The entries of a lock file, by cell name.
_Entries = Mapping[str, LockedCell]


def update_lock(locker: Locker, outcomes: Sequence[CellOutcome]) -> None:
    """Resolves the cells that need it, and sets `locked` in the outcome of each cell that succeeds."""
    options = locker.options
    path = locker.matrix.lock_path
    entries = read_lock(path).cells
    stale = _stale_cells(locker, outcomes, entries)
    if stale and options.locked:
        raise _stale_lock_error(path, stale)
    _require_in_lock(options.upgrade_packages, entries)

    pins = [] if options.upgrade else _shared_pins(locker.matrix, entries)
    locker.for_each(outcomes, _CellUpdater(locker, entries, stale, pins).update)

    saved = _save(locker, outcomes, entries)
    if path.exists():
        # `gc` keeps the files of each lock that the home knows.
        locker.session.ledger.note_lock(path, LockNeeds.of(saved.values()))


def _stale_cells(locker: Locker, outcomes: Sequence[CellOutcome], entries: _Entries) -> dict[str, str]:
    """Maps the name of each stale cell to the reason why it is stale."""
    stale = {}
    for outcome in active(outcomes):
        name = outcome.cell.name
        if reason := staleness.why_stale(outcome.spec, entries.get(name), locker.session.store):
            stale[name] = reason
    return stale


def _stale_lock_error(path: Path, stale: Mapping[str, str]) -> Refused:
    reasons = "\n".join(f"  {name}: {reason}" for name, reason in stale.items())
    return Refused("stale-lock", f"{path} is stale:\n{reasons}", "Run `envbuild lock`, and review the change.")


def _all_wheels(entries: _Entries) -> list[LockedWheel]:
    return [wheel for entry in entries.values() for wheel in entry.wheels]


def _require_in_lock(names: Sequence[str], entries: _Entries) -> None:
    if not entries:
        return
    locked_names = {wheel.name for wheel in _all_wheels(entries)}
    for name in names:
        if package_name(name) not in locked_names:
            raise BadInput("unknown-package", f"The lock has no wheel of {name}.", "Check the name, or use --upgrade.")


def _shared_pins(matrix: LoadedMatrix, entries: _Entries) -> list[LockedWheel]:
    """The locked wheels that any cell may reuse.

    A lock leaves the host out of a URL. If two cells have the same path on different hosts, the lock cannot tell their
    wheels apart, so those wheels are not shared.
    """
    packages = [package for spec in matrix.specs.values() for package in spec.packages]
    ambiguous = ambiguous_labels(packages)
    return [wheel for wheel in _all_wheels(entries) if wheel.given not in ambiguous]


@dataclass(frozen=True)
class _CellUpdater:
    locker: Locker
    entries: _Entries
    stale: Mapping[str, str]
    shared_pins: list[LockedWheel]

    def update(self, outcome: CellOutcome) -> None:
        previous = self.entries.get(outcome.cell.name)
        if previous and not self._needs_resolving(outcome.cell.name):
            outcome.locked = previous
        else:
            outcome.locked = self._resolve(outcome.spec, previous)
        for warning in warnings_about_old_builds(outcome.spec, outcome.locked):
            self.locker.session.progress.warn(warning)

        if outcome.locked == previous:
            outcome.status = "unchanged"
            return
        outcome.status = "locked"
        if previous:
            outcome.changes = lock_changes(previous, outcome.locked)

    def _needs_resolving(self, cell_name: str) -> bool:
        options = self.locker.options
        return cell_name in self.stale or options.upgrade or bool(options.upgrade_packages)

    def _resolve(self, spec: Spec, previous: LockedCell | None) -> LockedCell:
        if self.locker.options.upgrade:
            previous = None
        locked = self.locker.cells.lock(spec, previous, self.shared_pins)
        # Planning fails if the wheels cannot be installed together. Such a cell must not be written to the lock.
        self.locker.plan_environment(spec, locked)
        return locked


def _save(locker: Locker, outcomes: Sequence[CellOutcome], entries: _Entries) -> _Entries:
    """Writes the lock file if anything has changed, and returns the entries that it then has."""
    changed = {}
    for outcome in outcomes:
        if outcome.locked and outcome.status == "locked":
            changed[outcome.cell.name] = outcome.locked
    removed = _removed_cells(locker, entries)
    if not changed and not removed:
        return entries

    path = locker.matrix.lock_path
    with locks.hold(path.absolute().parent, f"another change to {path}", locker.session.progress):
        # The file is read again, because a command with another --only may have written to it in the meantime.
        current = read_lock(path).cells
        merged = {name: entry for name, entry in current.items() if name not in removed} | changed
        write_lock(path, merged)
    return merged


def _removed_cells(locker: Locker, entries: _Entries) -> set[str]:
    """The cells to drop from the lock, because the matrix does not have them."""
    if locker.options.only or locker.options.locked:
        return set()
    return entries.keys() - locker.matrix.specs.keys()
