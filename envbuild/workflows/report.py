"""report: a static site about a matrix or a repository, for colleagues."""

from pathlib import Path

from envbuild import results
from envbuild.session import Session
from envbuild.workflows.reading import result
from envbuild.workflows.reading.records import Record
from envbuild.workflows.reporting.cells import ReportedCell
from envbuild.workflows.reporting.gathering import ReportedChannel, gather
from envbuild.workflows.reporting.pages import Page


def report(
    session: Session, subject: str, repository: str | None, folder: Path, format_name: str, language: str | None
) -> results.ReportResult:
    # This comes first, so that a bad option is reported before any registry is read.
    page = Page(folder, format_name, language)
    gathered = gather(session, subject, repository)
    page.write(gathered)
    return results.ReportResult(
        report=str(page.path),
        repository=gathered.repository,
        cells=[_cell(cell) for cell in gathered.cells],
        manifests=[_summary(record, gathered.repository) for record in gathered.records],
        channels=[channel.state.name for channel in gathered.channels],
        live=[_channel(channel) for channel in gathered.channels],
        error=gathered.error,
    )


def _cell(reported: ReportedCell) -> results.ReportedCell:
    manifests = [record.manifest.id for record in reported.records]
    return results.ReportedCell.from_json(reported.cell.as_json() | {"manifests": manifests})


def _summary(record: Record, repository: str | None) -> results.ManifestSummary:
    summary = result.summary(record, repository)
    summary.coverage = [results.Coverage.from_json(coverage.as_json()) for coverage in record.coverage]
    return summary


def _channel(channel: ReportedChannel) -> results.ReportedChannel:
    releases = []
    for reported in reversed(channel.releases):
        releases.append(reported.release.as_json() | {"changes": [change.as_json() for change in reported.changes]})
    live = result.live_channel(channel.state).as_json()
    return results.ReportedChannel.from_json(live | {"pinned": channel.pinned, "releases": releases})
