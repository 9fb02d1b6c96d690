"""list."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from envbuild.cli import views
from envbuild.cli.app import Json, app, example, open_session
from envbuild.cli.output import Reply, Table

if TYPE_CHECKING:
    from envbuild.workflows.reading.listing import Filters, Listing, LiveChannel
    from envbuild.workflows.reading.records import Record


@app.command(
    "list",
    epilog=example(
        "envbuild list",
        "envbuild list registry.example.com/ml/train --live",
        "envbuild list registry.example.com/ml/train --holding numpy==1.26.*",
    ),
)
def list_records(
    repository: Annotated[
        str | None, Argument(metavar="[REPOSITORY]", help="With its registry's host; default: this home's records.")
    ] = None,
    holding: Annotated[
        list[str] | None,
        Option(metavar="PACKAGE", help="Only those with this Python or OS package, such as 'numpy<2'. Repeatable."),
    ] = None,
    live: Annotated[bool, Option("--live", help="Only what is live, or a rollback target.")] = False,
    json: Json = False,
) -> Reply:
    """List the manifests on record, oldest first, and the channels that use them."""
    from envbuild.model.holding import Holding
    from envbuild.workflows.reading import listing as workflow

    filters = workflow.Filters([Holding.parse(text) for text in holding or ()], live)
    if repository is None:
        listing = workflow.list_home(open_session(), filters)
    else:
        listing = workflow.list_repository(open_session(), repository, filters)
    data: dict[str, Any] = {
        "manifests": [manifest_json(record, listing.repository) | _held(record, filters) for record in listing.records],
        "channels": listing.channel_names,
    }
    if listing.repository:
        data |= {"repository": listing.repository, "live": list(map(channel_json, listing.channels))}
    return Reply(data, [_channels_table(listing), _manifests_text(listing, filters)], listing.error)


def manifest_json(record: "Record", repository: str | None) -> dict[str, Any]:
    ref = {"ref": f"{repository}:{record.manifest.tag}"} if repository else {}
    return record.summary() | ref


def channel_json(channel: "LiveChannel") -> dict[str, Any]:
    return {
        "channel": channel.name,
        "manifest": channel.live.manifest,
        "release": channel.live.as_json(),
        "rollback_target": channel.target and channel.target.manifest,
        "drifted": channel.has_drifted,
    }


def _held(record: "Record", filters: "Filters") -> dict[str, Any]:
    return {"holding": [held._asdict() for held in filters.found_in(record.manifest)]} if filters.holding else {}


def _channels_table(listing: "Listing") -> Table:
    rows = []
    for channel in listing.channels:
        live, target = channel.live, channel.target and channel.target.manifest[:12]
        rows.append((channel.name, live.number, views.moment(live.time), live.user, live.manifest[:12], target))
    return Table(("channel", "release", "since (UTC)", "who", "live", "rollback target"), rows)


def _manifests_text(listing: "Listing", filters: "Filters") -> Table | str:
    if not listing.records and (filters.holding or filters.live):
        return "No manifest matches."
    if not listing.records and not listing.repository:
        return "Nothing is on record yet. `envbuild render` and `envbuild capture` make records."
    heading = ["manifest", "cell", "created (UTC)", "standing", "drivers", "channels"]
    rows = [_manifest_row(record, listing.repository) for record in listing.records]
    if filters.holding:
        heading.append("holding")
        for row, record in zip(rows, listing.records, strict=True):
            row.append(", ".join(f"{held.name} {held.version}" for held in filters.found_in(record.manifest)))
    return Table(heading, rows)


def _manifest_row(record: "Record", repository: str | None) -> list[str]:
    manifest = record.manifest
    channels = [name.removeprefix(f"{repository}:") for name in record.channels] if repository else record.channels
    return [
        manifest.id[:12],
        f"{manifest.name}@{manifest.cell}",
        views.moment(manifest.annotations.created),
        record.standing,
        record.by_driver,
        ", ".join(channels),
    ]
