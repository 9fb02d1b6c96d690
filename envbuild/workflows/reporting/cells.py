"""The cells of a report, each with the environments that were built for it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from envbuild.matrix.load import LoadedMatrix
from envbuild.matrix.verdicts import judge
from envbuild.model.cell import Cell, Reason
from envbuild.model.manifest import Manifest
from envbuild.model.stack import Stack
from envbuild.stacks import load_stack, shipped_names
from envbuild.workflows.reading.records import Record

_FROM_THE_MATRIX = Reason(
    "This was the verdict when the cell was built. The reason is in its matrix, which a registry does not keep.",
    "the manifest",
)
_NO_VERDICT = Reason("It was not built from a matrix, so no rule has judged it.", "the manifest")


@dataclass(frozen=True)
class ReportedCell:
    # Of its matrix, and so of its images.
    name: str
    cell: Cell
    # The first stands for the cell: one that is live, or else the last that was built.
    records: list[Record]


def cells_of_matrix(
    matrix: LoadedMatrix, records: Sequence[Record], last_rendered: Collection[str]
) -> list[ReportedCell]:
    by_cell = _by_cell(records, last_rendered)
    return [ReportedCell(matrix.name, cell, by_cell.get((matrix.name, cell.name), [])) for cell in matrix.cells]


def cells_on_record(records: Sequence[Record]) -> list[ReportedCell]:
    """A registry knows only the cells that were built."""
    by_cell = _by_cell(records, ())
    return [ReportedCell(name, _as_built(built[0].manifest), built) for (name, _), built in sorted(by_cell.items())]


def _by_cell(records: Sequence[Record], last_rendered: Collection[str]) -> dict[tuple[str, str], list[Record]]:
    def weight(record: Record) -> tuple[bool, bool, str]:
        return bool(record.live_on), record.manifest.id in last_rendered, record.manifest.annotations.created

    by_cell: dict[tuple[str, str], list[Record]] = {}
    for record in sorted(records, key=weight, reverse=True):
        by_cell.setdefault((record.manifest.name, record.manifest.cell), []).append(record)
    return by_cell


def _as_built(manifest: Manifest) -> Cell:
    """A manifest has the verdict, and not its reasons. A shipped stack's are given where they lead to that verdict."""
    built = manifest.annotations
    cell = Cell(manifest.cell, built.axes)
    if built.verdict not in ("supported", "unverified"):
        cell.reasons = [_NO_VERDICT]
        return cell
    if stack := _shipped_stack(built.stack):
        judge([cell], stack, [])
    if not cell.reasons or cell.verdict != built.verdict:
        cell.verdict = "supported" if built.verdict == "supported" else "unverified"
        cell.reasons = [_FROM_THE_MATRIX]
    return cell


@cache
def _shipped_stack(name: str | None) -> Stack | None:
    """Any other name would be taken for the path of a file on this machine."""
    return load_stack(name) if name and name in shipped_names() else None
