"""push, promote, rollback and rollout."""

from typing import Annotated

from typer import Argument, Option

from envbuild.cli.app import RELEASE, app, example, workspace
from envbuild.cli.options import (
    Channel,
    Devices,
    DryRun,
    Json,
    Key,
    Ref,
    Runtime,
    Sign,
    TransparencyLog,
    Vouch,
    ask_password,
)
from envbuild.cli.output import Reply, reply
from envbuild.cli.text import release_text

Reason = Annotated[str, Option(metavar="TEXT", help="Why; the history shows it.", show_default=False)]
Approver = Annotated[str, Option(metavar="NAME", help="Who agreed to it; the history shows it.", show_default=False)]
Expect = Annotated[str | None, Option(metavar="REF", help="Refuse unless REF is the live release.")]
Driver = Annotated[
    str | None, Option(metavar="VERSION", help="The driver whose test results count; default: this host's.")
]


@app.command(rich_help_panel=RELEASE, epilog=example("envbuild push 3f2a9c registry.example.com/ml/train"))
def push(
    ref: Ref,
    repository: Annotated[str, Argument(metavar="REPOSITORY", help="Such as registry.example.com/ml/train.")],
    sign: Sign = None,
    vouch: Vouch = False,
    transparency_log: TransparencyLog = None,
    json: Json = False,
) -> Reply:
    """Send an image, its manifest and its evidence to a registry."""
    return reply(
        release_text.push,
        workspace.push,
        ref,
        repository,
        sign=sign,
        vouch=vouch,
        transparency_log=transparency_log,
        password=ask_password(sign),
    )


@app.command(
    rich_help_panel=RELEASE,
    epilog=example('envbuild promote sdk5.2-torch2.11-torch_musa2.11.0.post1 train:prod --reason "CHG-1042"'),
)
def promote(
    ref: Ref,
    channel: Channel,
    reason: Reason = "",
    approver: Approver = "",
    force: Annotated[
        bool, Option("--force", help="Promote even if the checks have not passed. Needs --reason.")
    ] = False,
    despite: Annotated[
        list[str] | None, Option(metavar="HOST", help="Promote although a check has failed on this host. Repeatable.")
    ] = None,
    expect: Expect = None,
    driver: Driver = None,
    dry_run: DryRun = False,
    runtime: Runtime = None,
    devices: Devices = "all",
    sign: Sign = None,
    key: Key = None,
    vouch: Vouch = False,
    transparency_log: TransparencyLog = None,
    json: Json = False,
) -> Reply:
    """Make a proven environment a channel's live release."""
    return reply(
        release_text.release,
        workspace.promote,
        ref,
        channel,
        reason=reason,
        approver=approver,
        force=force,
        despite=despite,
        expect=expect,
        driver=driver,
        dry_run=dry_run,
        runtime=runtime,
        devices=devices,
        sign=sign,
        key=key,
        vouch=vouch,
        transparency_log=transparency_log,
        password=ask_password(sign),
    )


@app.command(rich_help_panel=RELEASE, epilog=example('envbuild rollback train:prod --reason "loss is NaN since 02:10"'))
def rollback(
    channel: Channel,
    to: Annotated[
        str | None, Option(metavar="REF", help="The manifest id of an earlier release; default: one release back.")
    ] = None,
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
    transparency_log: TransparencyLog = None,
    json: Json = False,
) -> Reply:
    """Put a channel back to the stored image of an earlier release."""
    return reply(
        release_text.release,
        workspace.rollback,
        channel,
        to=to,
        reason=reason,
        approver=approver,
        expect=expect,
        driver=driver,
        dry_run=dry_run,
        runtime=runtime,
        devices=devices,
        sign=sign,
        key=key,
        vouch=vouch,
        transparency_log=transparency_log,
        password=ask_password(sign),
    )


@app.command(
    rich_help_panel=RELEASE,
    epilog=example("envbuild rollout registry.example.com/ml/train:prod --engine kubernetes:// --dry-run"),
)
def rollout(
    channel: Channel,
    engine: Annotated[str, Option("--engine", metavar="ENGINE", help="kubernetes://[CONTEXT][/NAMESPACE].")],
    dry_run: DryRun = False,
    timeout: Annotated[float, Option(metavar="SECONDS", help="How long to wait for the new pods.")] = 1800,
    key: Key = None,
    json: Json = False,
) -> Reply:
    """Point the workloads that follow a channel at its live release."""
    return reply(
        release_text.rollout, workspace.rollout, channel, engine=engine, dry_run=dry_run, timeout=timeout, key=key
    )
