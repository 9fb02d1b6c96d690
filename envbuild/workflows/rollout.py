"""rollout: points a cluster's workloads at a channel's live release."""

from envbuild import results
from envbuild.errors import BadInput, Refused
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.model.trust import Keys
from envbuild.releases.channel import Channel
from envbuild.releases.channels import open_channel
from envbuild.releases.copies import pinned_in
from envbuild.releases.signing.verifier import Verifier
from envbuild.runners.kinds import kind_of
from envbuild.runners.kubernetes.rollout import Plan, Rollout, Target
from envbuild.runners.kubernetes.runner import KubernetesRunner
from envbuild.runners.running import CHANNEL_KEY
from envbuild.session import Session
from envbuild.workflows import as_results
from envbuild.workflows.reading.histories import live_release, require_registry
from envbuild.workflows.signing.requirements import require_signed_image
from envbuild.workflows.signing.signed_channel import SignedChannel


def rollout(
    session: Session, channel_text: str, engine: str | None, *, dry_run: bool, timeout: float, keys: Keys
) -> results.RolloutResult:
    channel = open_channel(session, channel_text)
    runner = session.runner_named(engine)
    if not isinstance(runner, KubernetesRunner):
        hint = f"Give --engine kubernetes://. Elsewhere, restart what `envbuild status {channel}` lists."
        raise BadInput("usage", f"{kind_of(engine).title} has no workloads to point at a release.", hint)
    require_registry(channel)
    live = live_release(channel)
    manifest = channel.manifest(live.manifest)
    # The digest comes from the release's pushed tag, because the channel's tag may have been moved by hand.
    image = pinned_in(session.repository(channel.name), manifest)
    if keys:
        _require_signed(SignedChannel(channel, Verifier(keys)), live, manifest, image)

    change = Rollout(runner.workloads, channel.name, image)
    plan = change.plan()
    _warn_of_annotations(channel, plan)
    if not dry_run:
        session.progress.say(f"rolling out release {live.number} on {runner.workloads.address}")
        for target in plan.targets:
            _apply(session, change, target)
        with session.progress.task(f"waiting for the pods, for up to {timeout:g} s"):
            change.wait(plan.targets, timeout)
    return results.RolloutResult(
        channel=str(channel),
        engine=runner.workloads.address,
        manifest=manifest.id,
        release=live.number,
        pinned=str(image),
        dry_run=dry_run,
        workloads=[results.Workload.from_json(target.as_json()) for target in plan.targets],
        jobs=[results.RunningJob.from_json(job.as_json() | {"images": job.images}) for job in plan.jobs],
        labels=as_results.labels(manifest),
        error=_incomplete_error(str(channel), live, plan.targets),
    )


def _incomplete_error(channel: str, live: Release, targets: list[Target]) -> Refused | None:
    unfinished = [target for target in targets if target.is_unfinished]
    if not unfinished:
        return None
    lines = [f"{target.workload} is not on release {live.number}: {target.detail}" for target in unfinished]
    hint = "No change was undone. To keep waiting, repeat the command."
    hint += f" To go back, first run `envbuild rollback {channel}`."
    return Refused("rollout-incomplete", "\n".join(lines), hint)


def _require_signed(signed_channel: SignedChannel, live: Release, manifest: Manifest, image: ImageName) -> None:
    channel = signed_channel.channel
    if not signed_channel.history.has(live):
        otherwise = f"Otherwise `envbuild rollback {channel} --sign KEY` goes one release further back."
        raise signed_channel.refusal(live, f"{signed_channel.how_to_sign(live)} {otherwise}")
    require_signed_image(signed_channel.verifier, channel.session.repository(image), manifest, image.digest or "")


def _warn_of_annotations(channel: Channel, plan: Plan) -> None:
    warn = channel.session.progress.warn
    for workload in plan.mislabelled:
        reason = f"`{CHANNEL_KEY}: {workload.channel}` names no channel of {channel.name.repository}"
        warn(f"{workload} is left as it is: {reason}. Write the channel in full.")
    if not plan.targets:
        warn(f"No workload has the annotation `{CHANNEL_KEY}: {channel}`.")


def _apply(session: Session, change: Rollout, target: Target) -> None:
    for edit in target.edits:
        session.progress.say(f"{target.workload}, container {edit.container}: {edit.old} -> {edit.new}")
    if target.edits:
        change.apply(target)
