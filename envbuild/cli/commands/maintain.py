"""export, import, doctor, gc and schema."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from envbuild.cli.app import MAINTAIN, app, example, workspace
from envbuild.cli.options import Devices, DryRun, Json, Key, Runtime
from envbuild.cli.output import Reply, reply
from envbuild.cli.text import maintain_text


@app.command(
    rich_help_panel=MAINTAIN,
    epilog=example(
        "envbuild export train:prod -o train.envbuild",
        "envbuild export train:prod --without train:prod~2 -o update.envbuild",
        "envbuild export --inputs envbuild.yaml -o inputs.envbuild",
    ),
)
def export(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    refs: Annotated[
        list[str] | None,
        Argument(metavar="REF", help="What to export. A channel brings its history and its earlier images."),
    ] = None,
    without: Annotated[
        list[str] | None,
        Option(metavar="REF", help="Leave out the layers of this environment, which the site has. Repeatable."),
    ] = None,
    keep: Annotated[
        int | None, Option(metavar="N", help="Only a channel's last N rollback targets; default: all images.")
    ] = None,
    evidence_only: Annotated[
        bool, Option("--evidence-only", help="Export only the test results, and no image.")
    ] = False,
    inputs: Annotated[Path | None, Option(metavar="MATRIX", help="Add what an offline rebuild needs.")] = None,
    format_name: Annotated[str, Option("--format", metavar="NAME", help="oci, or sif for Apptainer.")] = "oci",
    json: Json = False,
) -> Reply:
    """Write one file for a site with no network, or a SIF."""
    text = maintain_text.export_sif if format_name == "sif" else maintain_text.export
    return reply(
        text,
        workspace.export,
        refs or (),
        output=output,
        without=without,
        keep=keep,
        evidence_only=evidence_only,
        inputs=inputs,
        format=format_name,
    )


@app.command(
    "import",
    rich_help_panel=MAINTAIN,
    epilog=example("envbuild import train.envbuild", "envbuild import train.envbuild --to site.example.com/ml/train"),
)
def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="An export.")],
    to: Annotated[str | None, Option(metavar="REPOSITORY", help="Into this registry, with no engine.")] = None,
    no_history: Annotated[bool, Option("--no-history", help="Leave the channels here as they are.")] = False,
    key: Key = None,
    json: Json = False,
) -> Reply:
    """Merge an export into this host, or into a registry."""
    return reply(maintain_text.import_, workspace.import_, file, to=to, no_history=no_history, key=key)


@app.command(rich_help_panel=MAINTAIN, epilog=example("envbuild doctor --stack musa"))
def doctor(
    stack: Annotated[
        str | None, Option(metavar="NAME", help="Also check this stack's runtime, driver and cards.")
    ] = None,
    runtime: Runtime = None,
    devices: Devices = "all",
    json: Json = False,
) -> Reply:
    """Check that this host can build and test images."""
    return reply(maintain_text.findings, workspace.doctor, stack=stack, runtime=runtime, devices=devices)


@app.command(rich_help_panel=MAINTAIN, epilog=example("envbuild gc --keep 5 --dry-run"))
def gc(
    keep: Annotated[int, Option(metavar="N", help="Rollback targets to keep for each channel.")] = 3,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on although records were lost, and delete what only they kept.")
    ] = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> Reply:
    """Free disk space.

    It keeps live releases, rollback targets, last renders, locked files and all history.
    """
    return reply(maintain_text.gc, workspace.gc, keep=keep, accept_loss=accept_loss, dry_run=dry_run)


@app.command(rich_help_panel=MAINTAIN, epilog=example("envbuild schema stack > stack.schema.json"))
def schema(
    kind: Annotated[str, Argument(metavar="KIND", help="matrix or stack.")] = "matrix", json: Json = False
) -> Reply:
    """Print the JSON Schema of matrix files or stack files."""
    return reply(maintain_text.schema, workspace.schema, kind)
