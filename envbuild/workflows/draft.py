"""render --draft: writes Dockerfiles for review, with no engine, network or lock."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from envbuild import files
from envbuild.buildkit.dockerfile import write_dockerfile
from envbuild.errors import Refused
from envbuild.images.draft import render_draft
from envbuild.matrix.load import load_matrix
from envbuild.progress import Progress
from envbuild.results import RenderResult
from envbuild.workflows.rendering.outcome import CellOutcome, active, outcomes_for
from envbuild.workflows.rendering.result import render_result


def draft(
    progress: Progress, path: Path, only: Sequence[str], sources: Mapping[str, str], out: Path, junit: Path | None
) -> RenderResult:
    matrix = load_matrix(path, sources)
    outcomes = outcomes_for(matrix, only)
    folder = matrix.folder_in(out)
    files.mark_as_output(folder)
    for outcome in active(outcomes):
        _write_draft(outcome, folder, progress)
    return render_result(matrix, outcomes, out, junit)


def _write_draft(outcome: CellOutcome, folder: Path, progress: Progress) -> None:
    try:
        text = render_draft(outcome.spec)
    except Refused as error:
        outcome.fail(error)
        return
    outcome.status = "rendered"
    outcome.context = outcome.matrix.path.absolute().parent
    outcome.dockerfile = _draft_path(folder / outcome.cell.name, progress)
    write_dockerfile(outcome.dockerfile, text)


def _draft_path(folder: Path, progress: Progress) -> Path:
    """A draft never replaces a real Dockerfile. It is written beside that file instead."""
    dockerfile = folder / "Dockerfile"
    if not dockerfile.exists() or dockerfile.read_bytes().startswith(b"# DRAFT"):
        return dockerfile
    beside = folder / "Dockerfile.draft"
    progress.warn(f"{dockerfile} is not a draft, so it was not replaced. The draft is {beside}.")
    return beside
