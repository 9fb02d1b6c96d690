"""report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from envbuild.cli.app import DEFAULT_MATRIX, Json, app, example, open_session
from envbuild.cli.list_command import channel_json, manifest_json
from envbuild.cli.output import Reply

if TYPE_CHECKING:
    from envbuild.workflows.reporting.gathering import Report, ReportedChannel


@app.command(
    epilog=example(
        "envbuild report registry.example.com/ml/train -o site",
        "envbuild report envbuild.yaml --repository registry.example.com/ml/train -o site",
        "envbuild report envbuild.yaml -o wiki --format markdown --lang zh",
    )
)
def report(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for index.html or index.md.")],
    subject: Annotated[
        str, Argument(metavar="[MATRIX_OR_REPOSITORY]", help="A matrix file, or a repository with its registry's host.")
    ] = str(DEFAULT_MATRIX),
    repository: Annotated[
        str | None,
        Option("--repository", metavar="REPOSITORY", help="For a matrix: its records; default: this home's."),
    ] = None,
    form: Annotated[str, Option("--format", metavar="NAME", help="html, or markdown.")] = "html",
    lang: Annotated[
        str | None, Option(metavar="CODE", help="The labels: en or zh. By default a page follows the browser.")
    ] = None,
    json: Json = False,
) -> Reply:
    """Write a static site of cells, evidence, channels and their history."""
    from envbuild.workflows.reporting import gathering as workflow
    from envbuild.workflows.reporting.pages import Page

    page = Page(output, form, lang)
    gathered = workflow.gather(open_session(), subject, repository)
    page.write(gathered)
    counts = f"{len(gathered.cells)} cells, {len(gathered.records)} manifests, {len(gathered.channels)} channels"
    return Reply({"report": str(page.path), **_as_json(gathered)}, [f"Wrote {page.path}: {counts}."], gathered.error)


def _as_json(gathered: "Report") -> dict[str, Any]:
    cells = []
    for one in gathered.cells:
        cells.append(one.cell.as_json() | {"manifests": [record.manifest.id for record in one.records]})
    manifests = []
    for record in gathered.records:
        coverage = [one.as_json() for one in record.coverage]
        manifests.append(manifest_json(record, gathered.repository) | {"coverage": coverage})
    return {
        "repository": gathered.repository,
        "cells": cells,
        "manifests": manifests,
        "channels": [channel.state.name for channel in gathered.channels],
        "live": list(map(_channel_json, gathered.channels)),
    }


def _channel_json(channel: "ReportedChannel") -> dict[str, Any]:
    releases = []
    for one in reversed(channel.releases):
        releases.append(one.release.as_json() | {"changes": [change.as_json() for change in one.changes]})
    return channel_json(channel.state) | {"pinned": channel.pinned, "releases": releases}
