"""Turns the outcomes of a matrix's cells into the result of `lock` or `render`."""

from collections.abc import Sequence
from pathlib import Path

from envbuild.errors import EnvbuildError, overall_error
from envbuild.matrix.load import LoadedMatrix
from envbuild.model.evidence import Result
from envbuild.results import BuiltCell, LockResult, Reason, RenderResult
from envbuild.workflows import as_results
from envbuild.workflows.formats.junit import Suite, write_junit
from envbuild.workflows.rendering.outcome import CellOutcome


def lock_result(matrix: LoadedMatrix, outcomes: Sequence[CellOutcome]) -> LockResult:
    return LockResult(cells=list(map(_built_cell, outcomes)), lock=str(matrix.lock_path), error=_error(outcomes))


def render_result(matrix: LoadedMatrix, outcomes: Sequence[CellOutcome], out: Path, junit: Path | None) -> RenderResult:
    """Returns the result, and writes the JUnit file if one was asked for."""
    if junit:
        write_junit(junit, map(_junit_suite, outcomes))
    folder = out / matrix.folder_in(out).name
    return RenderResult(cells=list(map(_built_cell, outcomes)), folder=str(folder), error=_error(outcomes))


def _error(outcomes: Sequence[CellOutcome]) -> EnvbuildError | None:
    # A rejected cell that nobody asked for is not counted in "2 of 5 cells did not succeed".
    attempted = [outcome for outcome in outcomes if outcome.error or outcome.status != "rejected"]
    return overall_error([(outcome.cell.name, outcome.error) for outcome in attempted])


def _built_cell(outcome: CellOutcome) -> BuiltCell:
    cell = outcome.cell
    manifest = outcome.manifest
    sizes = [file.size for file in outcome.locked.files] if outcome.locked else []
    return BuiltCell(
        name=cell.name,
        axes=cell.axes,
        verdict=cell.verdict,
        reasons=[Reason(reason.text, reason.source) for reason in cell.reasons],
        notes=[Reason(note.text, note.source) for note in cell.notes],
        nearest=cell.nearest,
        status=outcome.status,
        changes=as_results.changes(outcome.changes),
        locked_files=len(sizes),
        locked_size=sum(sizes),
        dockerfile=_path_text(outcome.dockerfile),
        context=_path_text(outcome.context),
        image=manifest.image if manifest else None,
        manifest=manifest.id if manifest else None,
        ref=outcome.ref,
        pinned=outcome.pinned,
        checks=as_results.checks(outcome.checks),
        log=_path_text(outcome.log),
        error=outcome.error,
    )


def _path_text(path: Path | None) -> str | None:
    return str(path) if path else None


def _junit_suite(outcome: CellOutcome) -> Suite:
    return Suite(outcome.cell.name, [_render_as_check(outcome), *outcome.checks])


def _render_as_check(outcome: CellOutcome) -> Result:
    """In the JUnit file, rendering the cell is one more test case."""
    if outcome.error and not outcome.checks:
        return Result(name="render", status="failed", detail=outcome.error.message)
    if outcome.status == "rejected":
        return Result(name="render", status="not-run", detail=outcome.status)
    return Result(name="render", status="passed", detail=outcome.status)
