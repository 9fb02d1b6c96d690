"""What push, promote, rollback, history, status and rollout print."""

from envbuild.cli.text.parts import short_id
from envbuild.display.difference import difference_text
from envbuild.display.text import Table, Text, moment
from envbuild.results import (
    HistoryResult,
    PushResult,
    Release,
    ReleaseResult,
    RolloutResult,
    RunningJob,
    StatusResult,
    Workload,
)


def push(result: PushResult) -> Text:
    lines = [f"ref:    {result.ref}", f"pinned: {result.pinned}"]
    if result.signed:
        lines.append("The image, its SBOM and this home's evidence are signed.")
    return ["\n".join(lines)]


def release(result: ReleaseResult) -> Text:
    return [*difference_text(result.changes), "\n".join([_headline(result), *result.notes])]


def _headline(result: ReleaseResult) -> str:
    label = result.labels[result.manifest]
    if result.release:
        verb = "would be" if result.dry_run else "is now"
        return f"{result.channel} {verb} {label}, as release {result.release.number}."
    outcome = "nothing to do" if result.dry_run else "the tag names it"
    return f"{label} is live on {result.channel} already; {outcome}."


def history(result: HistoryResult) -> Text:
    heading = ("release", "time (UTC)", "who", "approver", "action", "manifest", "passed on", "parent", "reason")
    rows = [
        (
            entry.number,
            moment(entry.time),
            entry.user,
            entry.approver,
            _action(entry),
            result.labels.get(entry.manifest, short_id(entry.manifest)),
            ", ".join(entry.drivers),
            entry.parent,
            entry.reason,
        )
        for entry in result.releases
    ]
    return [Table(heading, rows)]


def _action(entry: Release) -> str:
    notes = ["forced"] if entry.forced else []
    notes += [f"despite {host}" for host in entry.despite]
    return f"{entry.action} ({', '.join(notes)})" if notes else entry.action


def status(result: StatusResult) -> Text:
    if not result.pods:
        return [f"On {result.engine}, nothing runs {result.channel}."]
    rows = [
        (pod.namespace, pod.name, pod.node, short_id(pod.manifest), pod.release, "yes" if pod.live else "no")
        for pod in result.pods
    ]
    live_pods = sum(pod.live for pod in result.pods)
    return [
        Table(("namespace", "name", "node", "manifest", "release", "live"), rows),
        f"On {result.engine}, {live_pods} of {len(rows)} run release {result.release} ({short_id(result.manifest)}).",
    ]


def rollout(result: RolloutResult) -> Text:
    edits = []
    for workload in result.workloads:
        edits += [(_name(workload), edit.container, edit.old, edit.new) for edit in workload.containers]
    states = [(_name(workload), workload.state, workload.detail) for workload in result.workloads]
    return [
        f"{result.channel} is release {result.release}, {result.labels[result.manifest]}. On {result.engine}:",
        Table(("workload", "container", "old", "new"), edits),
        Table(("workload", "state", "detail"), states),
        "\n".join(f"{_name(job)} is left running on {', '.join(job.images)}." for job in result.jobs),
        "Nothing was changed." if result.dry_run else "",
    ]


def _name(workload: Workload | RunningJob) -> str:
    return f"{workload.kind} {workload.namespace}/{workload.name}"
