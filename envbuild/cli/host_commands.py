"""doctor, gc and schema."""

import json as json_module
from typing import Annotated

from typer import Argument, Option

from envbuild.cli import views
from envbuild.cli.app import Devices, DryRun, Json, Runtime, app, console, example, open_session
from envbuild.cli.output import Reply
from envbuild.errors import Refused, Unavailable

# Damage to these is a no, where the rest is something missing outside.
_STORED = ("store", "records")


@app.command(epilog=example("envbuild doctor --stack musa"))
def doctor(
    stack: Annotated[
        str | None, Option(metavar="NAME", help="Also check this stack's runtime, driver and cards.")
    ] = None,
    runtime: Runtime = None,
    devices: Devices = "all",
    json: Json = False,
) -> Reply:
    """Check that this host is fit to build and to test."""
    from envbuild.runners.options import DeviceRequest
    from envbuild.session import Session
    from envbuild.workflows import doctor as workflow

    findings, host = workflow.doctor(Session(console), stack, DeviceRequest(runtime, devices))
    data: dict[str, object] = {"findings": list(map(vars, findings))}
    if host:
        data["host"] = {
            "driver": host.driver,
            "devices": [{"name": name, "model": host.model} for name in host.devices],
        }
    failed = sorted((one for one in findings if one.status == "failed"), key=lambda one: one.name not in _STORED)
    kind = Refused if failed and failed[0].name in _STORED else Unavailable
    error = kind("unfit", f"{failed[0].name}: {failed[0].message}", failed[0].remedy) if failed else None
    return Reply(data, views.findings_text(findings), error)


@app.command(epilog=example("envbuild gc --keep 5 --dry-run"))
def gc(
    keep: Annotated[int, Option(min=0, metavar="N", help="Rollback targets to keep for each channel.")] = 3,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on although records were lost, and delete what only they kept.")
    ] = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> Reply:
    """Free space. What is live, rollback targets, last renders, locked files and all history stay."""
    from envbuild.workflows.gc import collect

    collected = collect(open_session(), keep, dry_run=dry_run, accept_loss=accept_loss)
    verb = "Would remove" if dry_run else "Removed"
    closing = (
        f"{verb} {len(collected.images)} image tags and {collected.files} stored files ({views.size(collected.bytes)})."
    )
    return Reply(vars(collected) | {"dry_run": dry_run}, ["\n".join(collected.images), closing])


@app.command(epilog=example("envbuild schema stack > stack.schema.json"))
def schema(
    kind: Annotated[str, Argument(metavar="KIND", help="matrix or stack.")] = "matrix", json: Json = False
) -> Reply:
    """Print the JSON Schema of matrix files or stack files."""
    from envbuild.workflows import check

    document = check.schema(kind)
    return Reply({"schema": document}, [json_module.dumps(document, indent=2)])
