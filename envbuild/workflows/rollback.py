"""rollback: puts a channel back to the stored image of an earlier release."""

from dataclasses import dataclass

from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model import release as rules
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases.channel import Channel
from envbuild.releases.channels import open_channel
from envbuild.results import ReleaseResult
from envbuild.session import Session
from envbuild.workflows.reading.refs import is_id_prefix, last_release_of, look_up, no_history
from envbuild.workflows.releasing import hand_moves
from envbuild.workflows.releasing.hand_moves import tag_was_moved_by_hand
from envbuild.workflows.releasing.moves import (
    ChannelChange,
    Moved,
    expected_history,
    manifest_of,
    refuse_release_number,
)
from envbuild.workflows.releasing.moves import Request as Request
from envbuild.workflows.releasing.result import release_result
from envbuild.workflows.signing.guard import guard_for

_NOT_RESTORED = "Not restored: the host's driver, volumes, and containers that are running."


@dataclass(frozen=True)
class RollbackTarget:
    release: Release
    # True if the tag names an image that envbuild did not put there. The rollback keeps that image if it can.
    replaces_foreign_image: bool = False


def rollback(session: Session, channel_text: str, to: str | None, request: Request) -> ReleaseResult:
    channel = open_channel(session, channel_text)
    with session.using_store(), channel.changing(dry_run=request.dry_run):
        moved = _roll_back(channel, to, request)
    return release_result(moved, _NOT_RESTORED, dry_run=request.dry_run)


def _roll_back(channel: Channel, to: str | None, request: Request) -> Moved:
    history = expected_history(channel, request)
    live = history.live
    if not live:
        message = f"{channel} has no releases, so there is nothing to go back to."
        raise Refused("no-rollback-target", message, no_history(channel).hint)
    previous = channel.manifest(live.manifest)
    target = _named_target(channel, history, previous, to) if to else rollback_target(channel, history, live, previous)
    manifest = channel.manifest(target.release.manifest)

    guard = guard_for(channel, request.keys, dry_run=request.dry_run)
    guard.check_rollback(target.release)
    guard.publish_for_rollback(manifest)
    change = ChannelChange(channel, request, guard)
    change.ensure_restorable(manifest, make_backup=False)
    _warn_of_evidence(change, manifest, previous)

    if target.replaces_foreign_image and guard.may_adopt():
        foreign = hand_moves.try_to_keep_foreign_image(channel, dry_run=request.dry_run)
        if foreign:
            live = hand_moves.adopt(channel, live, foreign)
            previous = foreign

    # If the target is live already, a new release is needed only to carry a signature.
    if live.manifest == manifest.id and not guard.will_sign(live):
        return change.repair_tag(manifest, previous=previous)
    release = rules.rollback_release(live, target.release, channel.session.user, request.reason)
    return change.move_tag(manifest, release, previous=previous)


def rollback_target(channel: Channel, history: History, live: Release, live_manifest: Manifest) -> RollbackTarget:
    """Where a rollback with no --to goes: to the live release's parent, unless someone has moved the tag by hand."""
    release = history.parent_of(live)
    tagged = channel.tagged_since(live)

    if put_back_on := hand_moves.find_rollback_by_hand(channel, history, tagged):
        # Someone has rolled back already. This command records that, and goes no further back.
        release = put_back_on
    if tag_was_moved_by_hand(tagged, [live_manifest, manifest_of(channel, release)]):
        # Production runs someone's own image. One step back from that image is the live release.
        return RollbackTarget(live, replaces_foreign_image=True)
    if not release:
        message = f"Release {live.number} of {channel} has no rollback target, so there is nothing to go back to."
        raise Refused("no-rollback-target", message, f"`envbuild history {channel}` shows what --to can name.")
    return RollbackTarget(release)


def _named_target(channel: Channel, history: History, live_manifest: Manifest, to: str) -> RollbackTarget:
    """Where a rollback with --to goes. A tag that was moved by hand does not change that."""
    release = _release_named(channel, history, to)
    tagged = channel.tagged_since(history.live)
    is_foreign = tag_was_moved_by_hand(tagged, [live_manifest, channel.manifest(release.manifest)])
    return RollbackTarget(release, replaces_foreign_image=is_foreign)


def _release_named(channel: Channel, history: History, ref: str) -> Release:
    """The newest release of the environment that the REF names."""
    refuse_release_number(channel, ref)
    if is_id_prefix(ref) and not channel.session.ledger.manifests(ref):
        # The user may have taken the id from `history`, on a machine that has not fetched that manifest yet.
        matching_ids = {release.manifest for release in history.newest_first() if release.manifest.startswith(ref)}
        channel.known_manifests(matching_ids)
    manifest = look_up(channel.session, ref)
    release = last_release_of(manifest, history)
    if not release:
        message = f"{manifest.label} was never a release of {channel}, so a rollback cannot go to it."
        raise Refused("no-rollback-target", message, f"Use `envbuild promote {manifest.id[:12]} {channel}`.")
    return release


def _warn_of_evidence(change: ChannelChange, manifest: Manifest, live_manifest: Manifest) -> None:
    """Says what the gate would object to. Evidence never stops a rollback, even if it cannot be read."""
    try:
        change.channel.fetch_evidence(manifest)
        gate_target = change.gate_target([manifest, live_manifest])
        failures = change.gate_for(manifest, gate_target).failures()
    except (BadInput, Refused, Unavailable) as error:
        failures = [f"its evidence is not known: {error.message.rstrip('.')}"]
    for failure in failures:
        change.channel.session.progress.warn(f"Rolling back to {manifest.label}, although {failure}.")
