"""What init, check, lock and render print."""

from collections import Counter
from collections.abc import Iterable, Sequence

from envbuild.cli.text.parts import changes_table, diagnoses, short_id
from envbuild.display.text import Table, Text, size
from envbuild.results import BuiltCell, CheckResult, InitResult, LockResult, Reason, RenderResult


def init(result: InitResult) -> Text:
    lines = [f"This host has {result.host}."] if result.host else []
    lines.append(f"Wrote {result.matrix}, and {result.schema} for your editor.")
    lines.append("Next: envbuild check, then envbuild render.")
    return ["\n".join(lines)]


def check(result: CheckResult) -> Text:
    """Many cells have the same reason, so each reason is printed once, under a number."""
    numbers: dict[tuple[str, str], int] = {}

    def numbered(reasons: Iterable[Reason]) -> str:
        found = [numbers.setdefault((reason.text, reason.source), len(numbers) + 1) for reason in reasons]
        return ",".join(map(str, found))

    rows = [
        (cell.name, cell.verdict, numbered(cell.reasons), numbered(cell.notes), cell.nearest) for cell in result.cells
    ]
    legend = [f"{number:>2}. {text} (Source: {source})" for (text, source), number in numbers.items()]
    return [
        Table(("cell", "verdict", "why", "notes", "nearest that works"), rows),
        "\n".join(legend),
        _counts(cell.verdict for cell in result.cells),
    ]


def lock(result: LockResult) -> Text:
    rows = [(cell.name, cell.verdict, cell.status, cell.locked_files, size(cell.locked_size)) for cell in result.cells]
    table = Table(("cell", "verdict", "status", "files", "size"), rows)
    return _with_changes_and_failures(result.cells, table, f"The lock is {result.lock}.")


def render(result: RenderResult) -> Text:
    rows = []
    for cell in result.cells:
        checks = _counts(check.status for check in cell.checks)
        rows.append((cell.name, cell.verdict, cell.status, checks, short_id(cell.manifest)))
    table = Table(("cell", "verdict", "status", "checks", "manifest"), rows)
    pushed = "".join(f"Pushed {cell.ref}\n" for cell in result.cells if cell.ref)
    return _with_changes_and_failures(result.cells, table, f"{pushed}Dockerfiles are in {result.folder}.")


def _with_changes_and_failures(cells: Sequence[BuiltCell], table: Table, closing: str) -> Text:
    text: Text = []
    for cell in cells:
        if cell.changes:
            text += [f"The lock of {cell.name} has changed:", changes_table(cell.changes)]
    text += _failures(cells)
    text.append(table)
    statuses = {cell.status for cell in cells}
    if "rejected" in statuses:
        closing += " `envbuild check` says why cells are rejected."
    if statuses - {"rejected", "failed"}:
        text.append(closing)
    return text


def _failures(cells: Sequence[BuiltCell]) -> list[str]:
    errors = [(cell, cell.error) for cell in cells if cell.error]
    paragraphs = []
    for cell, error in errors:
        failed_checks = diagnoses(cell.checks, f"{cell.name}: ")
        if failed_checks:
            paragraphs += failed_checks
        elif len(errors) > 1:
            # The only error of a command is printed anyway, as the command's own.
            paragraphs.append(f"{cell.name}: {error.message}\n  hint: {error.hint}")
    return paragraphs


def _counts(words: Iterable[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())
