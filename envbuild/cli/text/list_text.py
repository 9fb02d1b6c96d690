"""What list and report print."""

from collections.abc import Sequence

from envbuild.cli.text.parts import drivers, short_id
from envbuild.display.text import Table, Text, counted, moment
from envbuild.results import ListResult, LiveChannel, ManifestSummary, ReportResult


def listing(result: ListResult, *, is_filtered: bool) -> Text:
    channels = _channels_table(result.live or [])
    if not result.manifests and is_filtered:
        return [channels, "No manifest matches."]
    if not result.manifests and not result.repository:
        return ["Nothing is on record yet. `envbuild render` and `envbuild capture` make records."]
    return [channels, _manifests_table(result)]


def _channels_table(channels: Sequence[LiveChannel]) -> Table:
    rows = []
    for channel in channels:
        live = channel.release
        target = short_id(channel.rollback_target)
        rows.append((channel.channel, live.number, moment(live.time), live.user, short_id(live.manifest), target))
    return Table(("channel", "release", "since (UTC)", "who", "live", "rollback target"), rows)


def _manifests_table(result: ListResult) -> Table:
    heading = ["manifest", "cell", "created (UTC)", "standing", "drivers", "channels"]
    if any(manifest.holding is not None for manifest in result.manifests):
        heading.append("holding")
    return Table(heading, [_manifest_row(manifest, result.repository) for manifest in result.manifests])


def _manifest_row(manifest: ManifestSummary, repository: str | None) -> list[object]:
    channels = manifest.channels
    if repository:
        channels = [name.removeprefix(f"{repository}:") for name in channels]
    row: list[object] = [
        short_id(manifest.id),
        f"{manifest.name}@{manifest.cell}",
        moment(manifest.created),
        manifest.standing,
        drivers(manifest),
        ", ".join(channels),
    ]
    if manifest.holding is not None:
        row.append(", ".join(f"{package.name} {package.version}" for package in manifest.holding))
    return row


def report(result: ReportResult) -> Text:
    counts = [
        counted(len(result.cells), "cell"),
        counted(len(result.manifests), "manifest"),
        counted(len(result.channels), "channel"),
    ]
    return [f"Wrote {result.report}: {', '.join(counts)}."]
