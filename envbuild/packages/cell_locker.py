"""Locks one cell: its foundation, its Python and its wheels. Cells with the same inputs are locked only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from envbuild import packages
from envbuild.downloads.downloader import PARALLEL
from envbuild.errors import Refused
from envbuild.foundation.foundations import Foundations
from envbuild.matrix import staleness
from envbuild.matrix.builds import variables_request
from envbuild.model.cell import Spec
from envbuild.model.document import digest_of
from envbuild.model.lock import Foundation, LockedCell, LockedPython, LockedWheel
from envbuild.model.names import package_name
from envbuild.session import Session
from envbuild.tasks import beside, in_parallel


@dataclass(frozen=True)
class CellLocker:
    session: Session
    foundations: Foundations
    refresh_base: bool
    upgrade_packages: Sequence[str]

    def lock(self, spec: Spec, previous: LockedCell | None, elsewhere: Sequence[LockedWheel]) -> LockedCell:
        """`elsewhere` are the wheels of all cells in the previous lock."""
        local = self._local_hashes(spec, previous)
        inputs = [staleness.cell_request(spec), variables_request(spec), spec.settings.sources, local]
        addresses = [package.git or package.url for package in spec.packages]
        key = digest_of([inputs, addresses, previous.compact() if previous else None])
        return self.session.once.do(("lock", key), lambda: self._lock(spec, previous, local, elsewhere))

    def fetch(self, spec: Spec, locked: LockedCell) -> None:
        """Brings into the store each of the cell's files that is not there yet."""
        self.foundations.ensure_base(locked.foundation.base)
        self.foundations.fetch(spec, locked.foundation)
        missing = [wheel for wheel in locked.wheels if self.foundations.missing(wheel.files)]
        if missing:
            locker = self._wheel_locker(spec, locked.foundation, locked.python.path)
            in_parallel(locker.fetch, missing, PARALLEL)

    def _local_hashes(self, spec: Spec, previous: LockedCell | None) -> dict[str, str]:
        # An input that is gone keeps its previous hash, so that a change is noticed when the input comes back.
        hashes = dict(previous.local) if previous else {}
        hashes |= staleness.local_hashes(spec, self.session.store)
        return {name: hashes[name] for name in sorted(staleness.local_inputs(spec)) if name in hashes}

    def _lock(
        self, spec: Spec, previous: LockedCell | None, local: dict[str, str], elsewhere: Sequence[LockedWheel]
    ) -> LockedCell:
        with self.session.progress.task(f"{spec.cell.name}: locking"):
            foundation = self._lock_foundation(spec, previous, local)
            python = self._choose_python(spec, foundation)
            locker = self._wheel_locker(spec, foundation, python)
            lock_wheels = partial(
                locker.lock,
                previous=previous.wheels if previous else [],
                upgraded=set(map(package_name, self.upgrade_packages)),
                same_foundation=previous is not None and previous.foundation == foundation,
                elsewhere=elsewhere,
            )
            # The engine is idle during the downloads, so it lists the foundation's files for the render that follows.
            list_contents = partial(self.foundations.contents, spec, foundation, python)
            resolution = beside(lock_wheels, list_contents)
        return LockedCell(
            request=staleness.cell_request(spec),
            foundation=foundation,
            python=LockedPython(path=python, version=locker.target.version),
            wheels=resolution.wheels,
            from_base=resolution.from_base,
            local=local,
        )

    def _lock_foundation(self, spec: Spec, previous: LockedCell | None, local: dict[str, str]) -> Foundation:
        projects = staleness.project_inputs(spec)
        local_inputs = {name: sha256 for name, sha256 in local.items() if name not in projects}
        request = staleness.foundation_request(spec)
        if previous and previous.foundation.request == request and local_inputs.items() <= previous.local.items():
            return previous.foundation

        old = previous.foundation if previous else None
        repositories = [spec.settings.apt.compact(), spec.settings.dnf.compact(), spec.settings.sources]
        key = digest_of([request, local_inputs, repositories, old.compact() if old else None])
        return self.session.once.do(("pin", key), lambda: self.foundations.pin(spec, old, refresh=self.refresh_base))

    def _choose_python(self, spec: Spec, foundation: Foundation) -> str:
        """Returns the interpreter's path in the foundation."""
        survey = self.foundations.survey(spec, foundation)
        if python := survey.python(spec.settings.python, spec.stack.packages):
            return python
        found = ", ".join(dict.fromkeys(version for _, version, _ in survey.pythons)) or "none from 3.8 on"
        missing = f"Python {spec.settings.python}" if spec.settings.python else "Python"
        message = f"The foundation has no {missing}; it has {found}."
        raise Refused("no-python", message, "Set `python` to a version that it has, or add a Python to `system`.")

    def _wheel_locker(self, spec: Spec, foundation: Foundation, python: str) -> "packages.wheels.WheelLocker":
        # `packages.wheels` is loaded on first use, because a render with a fresh lock needs no resolver.
        return packages.wheels.WheelLocker.for_cell(self.foundations, spec, foundation, python)
