"""Tables and paragraphs that several commands print."""

from collections.abc import Iterable

from envbuild.display.text import Table
from envbuild.results import Change, Check, ManifestSummary, ShowResult


def changes_table(changes: Iterable[Change]) -> Table:
    return Table(
        ("kind", "name", "old", "new"), [(change.kind, change.name, change.old, change.new) for change in changes]
    )


def diagnoses(checks: Iterable[Check], prefix: str = "") -> list[str]:
    """A paragraph for each check that failed."""
    paragraphs = []
    for check in checks:
        if check.status != "failed":
            continue
        lines = [f"{prefix}{check.name} failed: {check.detail}"]
        for name, text in (("cause", check.cause), ("remedy", check.remedy), ("log", check.log)):
            if text:
                lines.append(f"  {name}: {text}")
        paragraphs.append("\n".join(lines))
    return paragraphs


def drivers(environment: ManifestSummary | ShowResult) -> str:
    if not environment.tested:
        return "never tested"
    outcomes = []
    if environment.drivers:
        outcomes.append(f"passed on {', '.join(environment.drivers)}")
    if environment.failed_drivers:
        outcomes.append(f"failed on {', '.join(environment.failed_drivers)}")
    return "; ".join(outcomes)


def short_id(manifest_id: str | None) -> str | None:
    return manifest_id[:12] if manifest_id else None
