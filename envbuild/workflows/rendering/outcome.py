"""How each cell of a matrix fared, and what that makes of the command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild import files
from envbuild.errors import EnvbuildError, Refused, Unavailable, worst_exit_code
from envbuild.matrix.load import LoadedMatrix
from envbuild.model.cell import Cell, Spec
from envbuild.model.difference import Change
from envbuild.model.evidence import Result, Status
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
                # Cells may share one error, so this is a copy.
                self.error = copy_of(error, hint=f"{error.hint} Log: {log}")

    def as_result(self) -> Result:
        """The building of the cell as one more check, for reports."""
        failed = self.error and not self.checks
        status: Status = "failed" if failed else "not-run" if self.status == "rejected" else "passed"
        return Result(name="render", status=status, detail=self.error.message if failed and self.error else self.status)

    def as_json(self) -> dict[str, Any]:
        return self.cell.as_json() | {
            "status": self.status,
            "changes": [change.as_json() for change in self.changes],
            "dockerfile": self.dockerfile and str(self.dockerfile),
            "context": self.context and str(self.context),
            "image": self.manifest and self.manifest.image,
            "manifest": self.manifest and self.manifest.id,
            "ref": self.ref,
            "pinned": self.pinned,
            "checks": [result.as_json() for result in self.checks],
            "log": self.log and str(self.log),
            "error": self.error and self.error.as_json(),
        }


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


def overall_error(errors: Sequence[tuple[str, EnvbuildError | None]], what: str = "cells") -> EnvbuildError | None:
    """One error for the command, from each named part's."""
    failed = [(name, error) for name, error in errors if error]
    if not failed:
        return None
    exit_code = worst_exit_code(error.exit_code for _, error in failed)
    name, first = next(pair for pair in failed if pair[1].exit_code == exit_code)
    more = f"\n{len(failed)} of {len(errors)} {what} did not succeed." if len(failed) > 1 else ""
    return copy_of(first, message=f"{name}: {first.message}{more}")


def copy_of(error: EnvbuildError, *, message: str | None = None, hint: str | None = None) -> EnvbuildError:
    copy = EnvbuildError(error.code, message or error.message, hint or error.hint)
    copy.exit_code = error.exit_code
    return copy


def checks_error(results: Sequence[Result], required: Sequence[str] = ()) -> EnvbuildError | None:
    """An optional check that did not run is no error, unless it was asked for by name."""
    failed = [result for result in results if result.status == "failed"]
    absent = [one for one in results if one.status == "not-run" and (not one.optional or one.name in required)]
    if not failed and not absent:
        return None
    first = (failed or absent)[0]
    message = f"{first.name} {'failed' if failed else 'did not run'}: {first.detail}"
    hint = " ".join(filter(None, (first.remedy, first.log and f"Log: {first.log}")))
    kind, code = (Refused, "check-failed") if failed else (Unavailable, "check-not-run")
    return kind(code, f"{message}\n{first.cause}" if first.cause else message, hint)
