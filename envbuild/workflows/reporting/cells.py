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
    # The name of the matrix, which is also the name of its images.
    name: str
    cell: Cell
    # The first record stands for the cell: an environment that is live, or else the last that was built.
    records: list[Record]


def cells_of_matrix(
    matrix: LoadedMatrix, records: Sequence[Record], last_rendered: Collection[str]
) -> list[ReportedCell]:
    """Every cell of the matrix, whether it was built or not. `last_rendered` holds manifest ids."""
    by_cell = _group_by_cell(records, last_rendered)
    return [ReportedCell(matrix.name, cell, by_cell.get((matrix.name, cell.name), [])) for cell in matrix.cells]


def cells_on_record(records: Sequence[Record]) -> list[ReportedCell]:
    """The cells that were built. A registry knows no others."""
    by_cell = _group_by_cell(records, last_rendered=())
    cells = []
    for _, cell_records in sorted(by_cell.items()):
        manifest = cell_records[0].manifest
        cells.append(ReportedCell(manifest.name, _cell_from_manifest(manifest), cell_records))
    return cells


def _group_by_cell(records: Sequence[Record], last_rendered: Collection[str]) -> dict[tuple[str, str], list[Record]]:
    """By matrix name and cell name. In each list, the most important record comes first."""

    def importance(record: Record) -> tuple[bool, bool, str]:
        is_live = bool(record.live_on)
        is_last_rendered = record.manifest.id in last_rendered
        return is_live, is_last_rendered, record.manifest.annotations.created

    by_cell: dict[tuple[str, str], list[Record]] = {}
    for record in sorted(records, key=importance, reverse=True):
        by_cell.setdefault((record.manifest.name, record.manifest.cell), []).append(record)
    return by_cell


def _cell_from_manifest(manifest: Manifest) -> Cell:
    """A manifest has the cell's verdict, but not the reasons for it.

    If the rules of a shipped stack lead to the same verdict, their reasons are used.
    """
    annotations = manifest.annotations
    cell = Cell(manifest.cell, annotations.axes)
    if annotations.verdict not in ("supported", "unverified"):
        cell.reasons = [_NO_VERDICT]
        return cell
    if stack := _shipped_stack(annotations.stack):
        judge([cell], stack, [])
    if not cell.reasons or cell.verdict != annotations.verdict:
        cell.verdict = "supported" if annotations.verdict == "supported" else "unverified"
        cell.reasons = [_FROM_THE_MATRIX]
    return cell


@cache
def _shipped_stack(name: str | None) -> Stack | None:
    # The name comes from a registry. `load_stack` would take any other name for the path of a file on this machine.
    if not name or name not in shipped_names():
        return None
    return load_stack(name)
