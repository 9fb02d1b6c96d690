"""How each cell of a matrix fared, and what that makes of the command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envbuild import files
from envbuild.errors import EnvbuildError, Refused
from envbuild.matrix.load import LoadedMatrix
from envbuild.model.cell import Cell, Spec
from envbuild.model.difference import Change
from envbuild.model.evidence import Result
from envbuild.model.lock import LockedCell
from envbuild.model.manifest import Manifest


@dataclass
class CellOutcome:
    cell: Cell
    matrix: LoadedMatrix
    status: str = "pending"
    locked: LockedCell | None = None
    changes: list[Change] = field(default_factory=list)
    dockerfile: Path | None = None
    context: Path | None = None
    manifest: Manifest | None = None
    # Where it was pushed: by its permanent tag, and by digest.
    ref: str | None = None
    pinned: str | None = None
    checks: list[Result] = field(default_factory=list)
    error: EnvbuildError | None = None
    log: Path | None = None

    @property
    def spec(self) -> Spec:
        return self.matrix.specs[self.cell.name]

    @property
    def is_going(self) -> bool:
        return self.status not in ("rejected", "failed")

    def fail(self, error: EnvbuildError, log: Path | None = None) -> None:
        self.status, self.error = "failed", error
        if log:
            try:
                files.append_text(log, f"\n{error.message}\n{error.hint}\n")
            except OSError:
                return
            self.log = log
            if "Log: " not in error.hint:
                self.error = error.reworded(hint=f"{error.hint} Log: {log}")


def outcomes_for(matrix: LoadedMatrix, only: Sequence[str]) -> list[CellOutcome]:
    """A rejected cell is an error only if it was included or named on purpose, or nothing else is left."""
    outcomes = [CellOutcome(cell, matrix) for cell in matrix.select(only)]
    nothing_left = all(outcome.cell.verdict == "rejected" for outcome in outcomes)
    for outcome in outcomes:
        cell = outcome.cell
        if cell.verdict == "rejected":
            outcome.status = "rejected"
            if nothing_left or cell.included or cell.name in only:
                hint = f"The nearest cell that works is {cell.nearest}. " if cell.nearest else ""
                hint += "A rule of your own in `rules` overrules the stack's."
                outcome.error = Refused("rejected", " ".join(reason.text for reason in cell.reasons), hint)
    return outcomes
