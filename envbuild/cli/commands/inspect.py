"""list, show, diff, history, status, verify and report."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from envbuild.cli.app import INSPECT, app, example, workspace
from envbuild.cli.options import (
    DEFAULT_MATRIX,
    Cards,
    Channel,
    Json,
    Key,
    PodTemplate,
    Ref,
    Resource,
    Runtime,
    Selector,
)
from envbuild.cli.output import Reply, reply
from envbuild.cli.text import list_text, maintain_text, release_text, show_text


@app.command(
    "list",
    rich_help_panel=INSPECT,
    epilog=example(
        "envbuild list",
        "envbuild list registry.example.com/ml/train --live",
        "envbuild list registry.example.com/ml/train --holding 'numpy==1.26.*'",
    ),
)
def list_(
    repository: Annotated[
        str | None,
        Argument(metavar="REPOSITORY", help="Such as registry.example.com/ml/train; default: this home's records."),
    ] = None,
    holding: Annotated[
        list[str] | None,
        Option(metavar="PACKAGE", help="Only those with this Python or OS package, such as 'numpy<2'. Repeatable."),
    ] = None,
    live: Annotated[bool, Option("--live", help="Only what is live, or a rollback target.")] = False,
    json: Json = False,
) -> Reply:
    """List the recorded environments, and the channels that use them."""
    text = partial(list_text.listing, is_filtered=bool(holding or live))
    return reply(text, workspace.list, repository, holding=holding, live=live)


@app.command(
    rich_help_panel=INSPECT, epilog=example("envbuild show train:prod", "envbuild show train:prod~1 --format cyclonedx")
)
def show(
    ref: Ref,
    format_name: Annotated[
        str | None, Option("--format", metavar="NAME", help="cyclonedx, requirements, kubernetes or sbatch.")
    ] = None,
    runtime: Runtime = None,
    resource: Resource = None,
    cards: Cards = None,
    selector: Selector = None,
    pod_template: PodTemplate = None,
    json: Json = False,
) -> Reply:
    """Show a manifest and its evidence, or write it in another format."""
    return reply(
        show_text.show,
        workspace.show,
        ref,
        runtime=runtime,
        resource=resource,
        cards=cards,
        selector=selector,
        pod_template=pod_template,
        format=format_name,
    )


@app.command(rich_help_panel=INSPECT, epilog=example("envbuild diff train:prod~1 train:prod"))
def diff(
    old: Annotated[str, Argument(metavar="REF", help="The earlier environment.")],
    new: Annotated[str, Argument(metavar="REF", help="The later one.")],
    json: Json = False,
) -> Reply:
    """Show what differs between two environments."""
    return reply(show_text.diff, workspace.diff, old, new)


@app.command(rich_help_panel=INSPECT, epilog=example("envbuild history train:prod"))
def history(channel: Channel, json: Json = False) -> Reply:
    """Show who released what, when and why."""
    return reply(release_text.history, workspace.history, channel)


@app.command(
    rich_help_panel=INSPECT, epilog=example("envbuild status registry.example.com/ml/train:prod --engine kubernetes://")
)
def status(
    channel: Channel,
    engine: Annotated[
        str | None, Option("--engine", metavar="ENGINE", help="A cluster, Podman or Docker; default: this host's.")
    ] = None,
    json: Json = False,
) -> Reply:
    """Show which release each of a channel's pods or containers runs."""
    return reply(release_text.status, workspace.status, channel, engine=engine)


@app.command(rich_help_panel=INSPECT, epilog=example("envbuild verify train:prod"))
def verify(ref: Ref, key: Key = None, json: Json = False) -> Reply:
    """Check that an image is intact, and that a channel can roll back.

    It compares the image with its manifest, its backups and its signatures.
    """
    return reply(maintain_text.findings, workspace.verify, ref, key=key)


@app.command(
    rich_help_panel=INSPECT,
    epilog=example(
        "envbuild report registry.example.com/ml/train -o site",
        "envbuild report envbuild.yaml --repository registry.example.com/ml/train -o site",
        "envbuild report envbuild.yaml -o wiki --format markdown --lang zh",
    ),
)
def report(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for index.html or index.md.")],
    subject: Annotated[
        str, Argument(metavar="MATRIX_OR_REPOSITORY", help="A matrix file, or a repository with its registry's host.")
    ] = str(DEFAULT_MATRIX),
    repository: Annotated[
        str | None,
        Option("--repository", metavar="REPOSITORY", help="For a matrix: its records; default: this home's."),
    ] = None,
    format_name: Annotated[str, Option("--format", metavar="NAME", help="html, or markdown.")] = "html",
    lang: Annotated[
        str | None, Option(metavar="CODE", help="The labels: en or zh. By default a page follows the browser.")
    ] = None,
    json: Json = False,
) -> Reply:
    """Write a static site of cells, evidence, channels and their history."""
    return reply(
        list_text.report, workspace.report, subject, output=output, repository=repository, lang=lang, format=format_name
    )
