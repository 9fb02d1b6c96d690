"""rollout: points a cluster's workloads at a channel's live release."""

from envbuild import results
from envbuild.errors import BadInput, Refused
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.model.trust import Keys
from envbuild.releases.channels import open_channel
from envbuild.releases.copies import pinned_in
from envbuild.releases.signing.verifier import Verifier
from envbuild.runners.kinds import kind_of
from envbuild.runners.kubernetes.rollout import Rollout, Target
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
    # By the release's own tag: the channel's may have been moved by hand.
    image = pinned_in(session.repository(channel.name), manifest)
    if keys:
        _require_signed(SignedChannel(channel, Verifier(keys)), live, manifest, image)

    change = Rollout(runner.workloads, channel.name, image)
    plan = change.plan()
    targets = plan.targets
    for workload in plan.mislabelled:
        why = f"`{CHANNEL_KEY}: {workload.channel}` names no channel of {channel.name.repository}"
        session.progress.warn(f"{workload} is left as it is: {why}. Write the channel in full.")
    if not targets:
        session.progress.warn(f"No workload has the annotation `{CHANNEL_KEY}: {channel}`.")
    if not dry_run:
        session.progress.say(f"rolling out release {live.number} on {runner.workloads.address}")
        for target in targets:
            _apply(session, change, target)
        with session.progress.task(f"waiting for the pods, for up to {timeout:g} s"):
            change.wait(targets, timeout)
    return results.RolloutResult(
        channel=str(channel),
        engine=runner.workloads.address,
        manifest=manifest.id,
        release=live.number,
        pinned=str(image),
        dry_run=dry_run,
        workloads=[results.Workload.from_json(target.as_json()) for target in targets],
        jobs=[results.RunningJob.from_json(job.as_json() | {"images": job.images}) for job in plan.jobs],
        labels=as_results.labels(manifest),
        error=_incomplete_error(str(channel), live, targets),
    )


def _incomplete_error(channel: str, live: Release, targets: list[Target]) -> Refused | None:
    unfinished = [target for target in targets if target.is_unfinished]
    if not unfinished:
        return None
    lines = [f"{target.workload} is not on release {live.number}: {target.detail}" for target in unfinished]
    hint = "No change was undone. To keep waiting, repeat the command."
    hint += f" To go back, first run `envbuild rollback {channel}`."
    return Refused("rollout-incomplete", "\n".join(lines), hint)


def _require_signed(signed: SignedChannel, live: Release, manifest: Manifest, image: ImageName) -> None:
    if not signed.history.has(live):
        back = f"Otherwise `envbuild rollback {signed.channel} --sign KEY` goes one release further back."
        raise signed.refusal(live, f"{signed.how_to_sign(live)} {back}")
    require_signed_image(signed.verifier, signed.channel.session.repository(image), manifest, image.digest or "")


def _apply(session: Session, change: Rollout, target: Target) -> None:
    for edit in target.edits:
        session.progress.say(f"{target.workload}, container {edit.container}: {edit.old} -> {edit.new}")
    if target.edits:
        change.apply(target)
