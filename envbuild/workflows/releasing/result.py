"""Turns a channel's move into the result of `promote` or `rollback`."""

from envbuild.model.names import ImageName
from envbuild.results import ReleaseResult
from envbuild.workflows import as_results
from envbuild.workflows.releasing.moves import Moved


def release_result(moved: Moved, *notes: str, dry_run: bool) -> ReleaseResult:
    next_command = _next_command(moved.channel)
    if not dry_run:
        notes = (*notes, f"Next, for what is running: {next_command}")
    return ReleaseResult(
        channel=moved.channel,
        manifest=moved.manifest.id,
        previous=moved.previous.id if moved.previous else None,
        release=as_results.release(moved.release) if moved.release else None,
        dry_run=dry_run,
        changes=as_results.changes(moved.changes),
        notes=list(notes),
        next=next_command,
        labels=as_results.labels(moved.manifest, moved.previous),
    )


def _next_command(channel: str) -> str:
    if ImageName.parse(channel).registry:
        return f"envbuild rollout {channel} --engine kubernetes://"
    return f"envbuild status {channel}"
