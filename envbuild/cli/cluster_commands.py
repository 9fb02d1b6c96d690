"""status and rollout."""

import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Option

from envbuild.cli.app import Channel, DryRun, Json, app, example, open_session
from envbuild.cli.output import Reply, Table
from envbuild.cli.signing_options import Key, keys_of
from envbuild.errors import Refused

if TYPE_CHECKING:
    from envbuild.workflows.rollout import RolledOut


@app.command(epilog=example("envbuild status registry.example.com/ml/train:prod --engine kubernetes://"))
def status(
    channel: Channel,
    engine: Annotated[
        str | None, Option("--engine", metavar="ENGINE", help="A cluster, Podman or Docker; default: this host's.")
    ] = None,
    json: Json = False,
) -> Reply:
    """Show which release each of a channel's pods or containers runs."""
    from envbuild.workflows import status as workflow

    found = workflow.status(open_session(), channel, engine)
    rows = [
        (pod.namespace, pod.name, pod.node, (pod.manifest or "")[:12], pod.release, "yes" if pod.live else "no")
        for pod in found.pods
    ]
    table = Table(("namespace", "name", "node", "manifest", "release", "live"), rows)
    behind = [pod for pod in found.pods if not pod.live]
    live = f"release {found.live.number} ({found.live.manifest[:12]})"
    closing = f"On {found.engine}, {len(rows) - len(behind)} of {len(rows)} run {live}."
    if not rows:
        closing = f"On {found.engine}, nothing runs {found.channel}."
    error = None
    if behind:
        hint = "Restart those containers."
        if behind[0].namespace:
            hint = f"Run `{shlex.join(['envbuild', 'rollout', found.channel, '--engine', engine or ''])}`."
        error = Refused("not-live", f"{len(behind)} of {len(rows)} are not on {live}, the live one.", hint)
    data = {"channel": found.channel, "manifest": found.live.manifest, "release": found.live.number}
    return Reply(data | {"engine": found.engine, "pods": list(map(vars, found.pods))}, [table, closing], error)


@app.command(epilog=example("envbuild rollout registry.example.com/ml/train:prod --engine kubernetes:// --dry-run"))
def rollout(
    channel: Channel,
    engine: Annotated[str, Option("--engine", metavar="ENGINE", help="kubernetes://[CONTEXT][/NAMESPACE].")],
    dry_run: DryRun = False,
    timeout: Annotated[float, Option(min=0, metavar="SECONDS", help="How long to wait for the new pods.")] = 1800,
    key: Key = None,
    json: Json = False,
) -> Reply:
    """Point the workloads that follow a channel at its live release."""
    from envbuild.workflows import rollout as workflow

    done = workflow.rollout(open_session(), channel, engine, dry_run=dry_run, timeout=timeout, keys=keys_of(verify=key))
    data = {
        "channel": done.channel,
        "engine": done.engine,
        "manifest": done.manifest.id,
        "release": done.release.number,
        "pinned": str(done.image),
        "dry_run": dry_run,
        "workloads": [target.as_json() for target in done.targets],
        "jobs": [job.as_json() | {"images": job.images} for job in done.jobs],
    }
    return Reply(data, _rollout_text(done, dry_run), _rollout_error(done))


def _rollout_text(done: "RolledOut", dry_run: bool) -> list[str | Table]:
    edits = [(target.workload, one.container, one.old, one.new) for target in done.targets for one in target.edits]
    return [
        f"{done.channel} is release {done.release.number}, {done.manifest.label}. On {done.engine}:",
        Table(("workload", "container", "old", "new"), edits),
        Table(("workload", "state", "detail"), [(one.workload, one.state, one.detail) for one in done.targets]),
        "\n".join(f"{job} is left running on {', '.join(job.images)}." for job in done.jobs),
        "Nothing was changed." if dry_run else "",
    ]


def _rollout_error(done: "RolledOut") -> Refused | None:
    unfinished = [target for target in done.targets if target.is_unfinished]
    if not unfinished:
        return None
    lines = [f"{target.workload} is not on release {done.release.number}: {target.detail}" for target in unfinished]
    hint = f"No change was undone. Repeat the command to wait on; to go back, first `envbuild rollback {done.channel}`."
    return Refused("rollout-incomplete", "\n".join(lines), hint)
