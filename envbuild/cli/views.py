"""Tables and paragraphs that several commands print."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from envbuild.cli.output import Table

if TYPE_CHECKING:
    from envbuild.model.cell import Cell
    from envbuild.model.difference import Change
    from envbuild.model.evidence import Result
    from envbuild.model.finding import Finding


def results_table(results: Iterable["Result"]) -> Table:
    return Table(("check", "status", "detail"), [(one.name, one.status, one.detail) for one in results])


def diagnoses(results: Iterable["Result"], prefix: str = "") -> list[str]:
    paragraphs = []
    for one in results:
        if one.status == "failed":
            lines = {"cause": one.cause, "remedy": one.remedy, "log": one.log}
            rest = "".join(f"\n  {name}: {text}" for name, text in lines.items() if text)
            paragraphs.append(f"{prefix}{one.name} failed: {one.detail}{rest}")
    return paragraphs


def changes_table(changes: Iterable["Change"]) -> Table:
    return Table(("kind", "name", "old", "new"), [(one.kind, one.name, one.old, one.new) for one in changes])


def findings_text(findings: Sequence["Finding"]) -> list[str | Table]:
    remedies = "\n".join(f"{one.name}: {one.remedy}" for one in findings if one.remedy)
    return [Table(("what", "status", "detail"), [(one.name, one.status, one.message) for one in findings]), remedies]


def verdicts_text(cells: Sequence["Cell"]) -> list[str | Table]:
    """Each reason is printed once, under a number."""
    numbers: dict[object, int] = {}
    rows = []
    for cell in cells:
        reasons, notes = (
            [str(numbers.setdefault(one, len(numbers) + 1)) for one in part] for part in (cell.reasons, cell.notes)
        )
        rows.append((cell.name, cell.verdict, ",".join(reasons), ",".join(notes), cell.nearest))
    texts = {
        reason: f"{reason.text} (Source: {reason.source})" for cell in cells for reason in (*cell.reasons, *cell.notes)
    }
    legend = "\n".join(f"{numbers[reason]:>2}. {text}" for reason, text in texts.items())
    return [Table(("cell", "verdict", "why", "notes", "nearest that works"), rows), legend]


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def moment(time: str) -> str:
    return time[:19].replace("T", " ")
