"""promote, rollback, history, verify, push, export and import."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from envbuild.cli import views
from envbuild.cli.app import Channel, Devices, DryRun, Json, Ref, Runtime, app, example, open_session
from envbuild.cli.difference_text import difference_text
from envbuild.cli.output import Reply, Table
from envbuild.cli.record_commands import record_reply
from envbuild.errors import BadInput, Refused
from envbuild.model.names import ImageName

if TYPE_CHECKING:
    from envbuild.model.release import Release
    from envbuild.workflows.release import Moved

Reason = Annotated[str, Option(metavar="TEXT", help="Why; the history shows it.", show_default=False)]
Approver = Annotated[str, Option(metavar="NAME", help="Who agreed to it; the history shows it.", show_default=False)]
Expect = Annotated[str | None, Option(metavar="REF", help="Refuse unless this is what is live.")]
Driver = Annotated[
    str | None, Option(metavar="VERSION", help="The driver it must have passed on; default: this host's.")
]
_NOT_RESTORED = "Not restored: the host's driver, volumes, and containers that are running."


def _moved(moved: "Moved", dry_run: bool, *closing: str) -> Reply:
    release, verb = moved.release, "would be" if dry_run else "is now"
    headline = (
        f"{moved.channel} {verb} {moved.manifest.label}, as release {release.number}."
        if release
        else (
            f"{moved.manifest.label} is live on {moved.channel} already; "
            + ("nothing to do." if dry_run else "the tag names it.")
        )
    )
    next_step = f"envbuild status {moved.channel}"
    if ImageName.parse(moved.channel).registry:
        next_step = f"envbuild rollout {moved.channel} --engine kubernetes://"
    closing = closing if dry_run else (*closing, f"Next, for what is running: {next_step}")
    data = {
        "channel": moved.channel,
        "manifest": moved.manifest.id,
        "previous": moved.previous and moved.previous.id,
        "release": release and release.as_json(),
        "dry_run": dry_run,
        "changes": [change.as_json() for change in moved.changes],
        "notes": closing,
        "next": next_step,
    }
    return Reply(data, [*difference_text(moved.changes), "\n".join([headline, *closing])])


@app.command(epilog=example('envbuild promote sdk5.2-torch2.11-torch_musa2.11.0.post1 train:prod --reason "CHG-1042"'))
def promote(
    ref: Ref,
    channel: Channel,
    reason: Reason = "",
    approver: Approver = "",
    force: Annotated[bool, Option("--force", help="Go on without passing evidence. Needs --reason.")] = False,
    despite: Annotated[
        list[str] | None, Option(metavar="HOST", help="Go on although a check has failed on this host. Repeatable.")
    ] = None,
    expect: Expect = None,
    driver: Driver = None,
    dry_run: DryRun = False,
    runtime: Runtime = None,
    devices: Devices = "all",
    json: Json = False,
) -> Reply:
    """Make a proven environment a channel's live release."""
    from envbuild.workflows import release

    request = release.Request(reason, expect, driver, runtime, devices, dry_run, despite or (), approver)
    return _moved(release.promote(open_session(), ref, channel, request, force=force), dry_run)


@app.command(epilog=example('envbuild rollback train:prod --reason "loss is NaN since 02:10"'))
def rollback(
    channel: Channel,
    to: Annotated[str | None, Option(metavar="REF", help="An earlier release; default: the parent.")] = None,
    reason: Reason = "",
    approver: Approver = "",
    expect: Expect = None,
    driver: Driver = None,
    dry_run: DryRun = False,
    runtime: Runtime = None,
    devices: Devices = "all",
    json: Json = False,
) -> Reply:
    """Put a channel back to the stored image of an earlier release."""
    from envbuild.workflows import release

    request = release.Request(reason, expect, driver, runtime, devices, dry_run, approver=approver)
    return _moved(release.rollback(open_session(), channel, to, request), dry_run, _NOT_RESTORED)


def _action(release: "Release") -> str:
    notes = ["forced"] if release.forced else []
    notes += [f"despite {host}" for host in release.despite]
    return f"{release.action} ({', '.join(notes)})" if notes else release.action


@app.command(epilog=example("envbuild history train:prod"))
def history(channel: Channel, json: Json = False) -> Reply:
    """Show who released what, when and why."""
    from envbuild.workflows import release

    releases, damage = release.history(open_session(), channel)
    rows = [
        (
            one.number,
            views.moment(one.time),
            one.user,
            one.approver,
            _action(one),
            manifest.label if manifest else one.manifest[:12],
            ", ".join(one.drivers),
            one.parent,
            one.reason,
        )
        for one, manifest in releases
    ]
    heading = ("release", "time (UTC)", "who", "approver", "action", "manifest", "passed on", "parent", "reason")
    table = Table(heading, rows)
    return Reply({"channel": channel, "releases": [one.as_json() for one, _ in releases]}, [table], damage)


@app.command(epilog=example("envbuild verify train:prod"))
def verify(ref: Ref, json: Json = False) -> Reply:
    """Check an image against its manifest, its copies, and a channel's tag and rollback target."""
    from envbuild.workflows import verify as workflow

    manifest, findings = workflow.verify(open_session(), ref)
    failed = [finding for finding in findings if finding.status == "failed"]
    error = (
        Refused("verify-failed", "; ".join(one.message for one in failed) + ".", failed[0].remedy) if failed else None
    )
    return Reply({"manifest": manifest.id, "findings": list(map(vars, findings))}, views.findings_text(findings), error)


@app.command(epilog=example("envbuild push 3f2a9c registry.example.com/ml/train"))
def push(
    ref: Ref,
    repository: Annotated[str, Argument(metavar="REPOSITORY", help="With its registry's host, and no tag.")],
    json: Json = False,
) -> Reply:
    """Send image, manifest and evidence to a registry, under a permanent tag."""
    from envbuild.workflows import push as workflow

    pushed = workflow.push(open_session(), ref, repository)
    data = {"manifest": pushed.manifest.id, "ref": str(pushed.ref), "pinned": str(pushed.pinned)}
    return Reply(data, [f"ref:    {pushed.ref}\npinned: {pushed.pinned}"])


@app.command(
    epilog=example(
        "envbuild export train:prod -o train.envbuild", "envbuild export --inputs envbuild.yaml -o inputs.envbuild"
    )
)
def export(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    ref: Annotated[
        str | None, Argument(metavar="[REF]", help="For a channel, its history and rollback target too.")
    ] = None,
    evidence_only: Annotated[bool, Option("--evidence-only", help="Results, and no image.")] = False,
    inputs: Annotated[Path | None, Option(metavar="MATRIX", help="Add what an offline rebuild needs.")] = None,
    form: Annotated[str, Option("--format", metavar="NAME", help="oci, or sif for Apptainer.")] = "oci",
    json: Json = False,
) -> Reply:
    """Write one checksummed OCI archive for a host with no network, or a SIF."""
    from envbuild.workflows import export as workflow
    from envbuild.workflows.export_sif import export_sif

    if form not in ("oci", "sif"):
        raise BadInput("usage", f"There is no format '{form}'.", "Use one of: oci, sif.")
    if form == "sif":
        if not ref or inputs or evidence_only:
            hint = "Give a REF, and neither --inputs nor --evidence-only."
            raise BadInput("usage", "A SIF holds one image and nothing else.", hint)
        manifest, size = export_sif(open_session(), ref, output), output.stat().st_size
        data = {"file": str(output), "size": size, "manifests": [manifest.id]}
        return Reply(data, [f"Wrote {output} ({views.size(size)}): {manifest.label}."])
    if not ref and not inputs:
        raise BadInput("usage", "There is nothing to export.", "Give a REF, --inputs MATRIX, or both.")
    bundle = workflow.export(open_session(), ref, output, evidence_only=evidence_only, inputs=inputs)
    ids, size = [manifest["id"] for manifest in bundle.manifests], output.stat().st_size
    contents = f"{len(ids)} manifests, {len(bundle.copies)} images, {len(bundle.evidence)} evidence records"
    return Reply(
        {"file": str(output), "size": size, "manifests": ids}, [f"Wrote {output} ({views.size(size)}): {contents}."]
    )


@app.command("import", epilog=example("envbuild import train.envbuild"))
def import_file(file: Annotated[Path, Argument(metavar="FILE", help="An export.")], json: Json = False) -> Reply:
    """Merge an export into this host's records and engine."""
    from envbuild.workflows import import_, records

    session = open_session()
    imported = import_.import_bundle(session, file)
    bundle = imported.bundle
    first = [record_reply(record) for record in records.describe(session, imported.manifests[:1])]
    lines = [f"Imported {manifest.label}." for manifest in imported.manifests[:1]]
    held = f"{len(bundle.copies)} images, {len(bundle.inputs)} locked files and {len(bundle.evidence)} evidence records"
    lines.append(f"It held {held}.")
    if bundle.channel and not imported.error:
        lines.append(f"{bundle.channel} has its history here.")
    data = dict(first[0].data if first else {}) | {
        "manifests": [one.id for one in imported.manifests],
        "channel": bundle.channel,
    }
    return Reply(data, ["\n".join(lines)], imported.error)
