"""check: validates a matrix, and says which cells can work. It needs no engine and no network."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from envbuild.errors import Refused, overall_error
from envbuild.matrix.load import load_matrix
from envbuild.packages.input_check import check_inputs
from envbuild.results import Cell, CheckResult
from envbuild.workflows.rendering.outcome import outcomes_for

_STRICT_HINT = "--strict allows only supported cells. Exclude this cell, or declare it supported in `rules`."


def check(path: Path, only: Sequence[str], sources: Mapping[str, str], *, strict: bool) -> CheckResult:
    matrix = load_matrix(path, sources)
    outcomes = outcomes_for(matrix, only)
    findings = check_inputs(matrix, [outcome.spec for outcome in outcomes if outcome.is_active])
    for outcome in outcomes:
        cell = outcome.cell
        if finding := findings.get(cell.name):
            outcome.error = finding.refusal
            cell.notes = [*cell.notes, *finding.notes]
        if strict and not outcome.error and cell.verdict == "unverified":
            outcome.error = Refused("unverified", cell.reasons[0].text, _STRICT_HINT)

    cells = [Cell.from_json(outcome.cell.as_json()) for outcome in outcomes]
    return CheckResult(
        cells=cells,
        buildable=[cell.name for cell in cells if cell.verdict != "rejected"],
        error=overall_error([(outcome.cell.name, outcome.error) for outcome in outcomes]),
    )
