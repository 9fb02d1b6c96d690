"""promote, rollback, history, verify and push."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from envbuild.cli import views
from envbuild.cli.app import Channel, Devices, DryRun, Json, Ref, Runtime, app, example, open_session
from envbuild.cli.output import Reply, Table
from envbuild.cli.signing_options import Key, Log, Sign, Vouch, keys_of
from envbuild.display.difference import difference_text
from envbuild.errors import Refused
from envbuild.model.names import ImageName

if TYPE_CHECKING:
    from envbuild.model.release import Release
    from envbuild.workflows.releasing.moves import Moved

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
    sign: Sign = None,
    key: Key = None,
    vouch: Vouch = False,
    log: Log = None,
    json: Json = False,
) -> Reply:
    """Make a proven environment a channel's live release."""
    from envbuild.workflows.releasing import moves as release

    keys = keys_of(sign, key, vouch=vouch, log=log)
    request = release.Request(reason, expect, driver, runtime, devices, dry_run, despite or (), approver, keys)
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
    sign: Sign = None,
    key: Key = None,
    vouch: Vouch = False,
    log: Log = None,
    json: Json = False,
) -> Reply:
    """Put a channel back to the stored image of an earlier release."""
    from envbuild.workflows.releasing import moves as release

    keys = keys_of(sign, key, vouch=vouch, log=log)
    request = release.Request(reason, expect, driver, runtime, devices, dry_run, approver=approver, keys=keys)
    return _moved(release.rollback(open_session(), channel, to, request), dry_run, _NOT_RESTORED)


def _action(release: "Release") -> str:
    notes = ["forced"] if release.forced else []
    notes += [f"despite {host}" for host in release.despite]
    return f"{release.action} ({', '.join(notes)})" if notes else release.action


@app.command(epilog=example("envbuild history train:prod"))
def history(channel: Channel, json: Json = False) -> Reply:
    """Show who released what, when and why."""
    from envbuild.workflows.releasing import moves as release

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
def verify(ref: Ref, key: Key = None, json: Json = False) -> Reply:
    """Check an image against its manifest, copies and signatures, and a channel's tag and rollback target."""
    from envbuild.workflows import verify as workflow

    manifest, findings = workflow.verify(open_session(), ref, keys_of(verify=key))
    failed = [finding for finding in findings if finding.status == "failed"]
    error = (
        Refused("verify-failed", "; ".join(one.message for one in failed) + ".", failed[0].remedy) if failed else None
    )
    return Reply({"manifest": manifest.id, "findings": list(map(vars, findings))}, views.findings_text(findings), error)


@app.command(epilog=example("envbuild push 3f2a9c registry.example.com/ml/train"))
def push(
    ref: Ref,
    repository: Annotated[str, Argument(metavar="REPOSITORY", help="With its registry's host, and no tag.")],
    sign: Sign = None,
    vouch: Vouch = False,
    log: Log = None,
    json: Json = False,
) -> Reply:
    """Send image, manifest and evidence to a registry, under a permanent tag."""
    from envbuild.workflows import push as workflow

    pushed = workflow.push(open_session(), ref, repository, keys_of(sign, vouch=vouch, log=log))
    data = {"manifest": pushed.manifest.id, "ref": str(pushed.ref), "pinned": str(pushed.pinned)}
    signed = "\nThe image, its SBOM and this home's evidence are signed." if sign else ""
    return Reply(data | {"signed": bool(sign)}, [f"ref:    {pushed.ref}\npinned: {pushed.pinned}{signed}"])
