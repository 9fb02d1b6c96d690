"""The state of each cell of a matrix, which the steps of `lock` and `render` fill in."""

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
    # One of: pending, rejected, failed, unchanged, locked, rendered, built.
    status: str = "pending"
    locked: LockedCell | None = None
    changes: list[Change] = field(default_factory=list)
    dockerfile: Path | None = None
    context: Path | None = None
    manifest: Manifest | None = None
    # The pushed image's name with its permanent tag, and its name with its digest.
    ref: str | None = None
    pinned: str | None = None
    checks: list[Result] = field(default_factory=list)
    error: EnvbuildError | None = None
    log: Path | None = None

    @property
    def spec(self) -> Spec:
        return self.matrix.specs[self.cell.name]

    @property
    def is_active(self) -> bool:
        """Whether the cell goes on to the next step."""
        return self.status not in ("rejected", "failed")

    def fail(self, error: EnvbuildError, log: Path | None = None) -> None:
        """Marks the cell as failed, and appends the error to `log`."""
        self.status = "failed"
        self.error = error
        if not log:
            return
        try:
            files.append_text(log, f"\n{error.message}\n{error.hint}\n")
        except OSError:
            # The disk may be full. The cell's own error is the one to report.
            return
        self.log = log
        if "Log: " not in error.hint:
            self.error = error.reworded(hint=f"{error.hint} Log: {log}")


def active(outcomes: Sequence[CellOutcome]) -> list[CellOutcome]:
    return [outcome for outcome in outcomes if outcome.is_active]


def outcomes_for(matrix: LoadedMatrix, only: Sequence[str]) -> list[CellOutcome]:
    """A rejected cell is an error only if the user asked for it by name or with `include`, or if all are rejected."""
    outcomes = [CellOutcome(cell, matrix) for cell in matrix.select(only)]
    rejected = [outcome for outcome in outcomes if outcome.cell.verdict == "rejected"]
    are_all_rejected = len(rejected) == len(outcomes)
    for outcome in rejected:
        cell = outcome.cell
        outcome.status = "rejected"
        if are_all_rejected or cell.included or cell.name in only:
            outcome.error = _rejection_error(cell)
    return outcomes


def _rejection_error(cell: Cell) -> Refused:
    message = " ".join(reason.text for reason in cell.reasons)
    hint = "To override a rule of the stack, add your own rule to `rules`."
    if cell.nearest:
        hint = f"The nearest cell that works is {cell.nearest}. {hint}"
    return Refused("rejected", message, hint)
