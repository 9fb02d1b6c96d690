"""rollback: puts a channel back to the stored image of an earlier release."""

import re

from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model import release as rules
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases.channel import Channel
from envbuild.releases.channels import open_channel
from envbuild.results import ReleaseResult
from envbuild.session import Session
from envbuild.workflows.reading.refs import look_up, no_history
from envbuild.workflows.releasing import hand_moves
from envbuild.workflows.releasing.gating import Gate
from envbuild.workflows.releasing.moves import (
    Moved,
    expected_history,
    gate_target,
    gone_back_by_hand,
    make_restorable,
    move_tag,
    repair_tag,
)
from envbuild.workflows.releasing.moves import Request as Request
from envbuild.workflows.releasing.result import release_result
from envbuild.workflows.signing.guard import Guard, guard_for

_NOT_RESTORED = "Not restored: the host's driver, volumes, and containers that are running."


def rollback(session: Session, channel_text: str, to: str | None, request: Request) -> ReleaseResult:
    return release_result(_roll_back(session, channel_text, to, request), _NOT_RESTORED, dry_run=request.dry_run)


def _roll_back(session: Session, channel_text: str, to: str | None, request: Request) -> Moved:
    channel = open_channel(session, channel_text)
    with session.using_store(), channel.changing(dry_run=request.dry_run):
        history = expected_history(channel, request)
        live = history.live
        if not live:
            message = f"{channel} has no releases, so none to go back to."
            raise Refused("no-rollback-target", message, no_history(channel).hint)
        previous = channel.manifest(live.manifest)
        target = _chosen(channel, history, to) if to else history.parent_of(live)

        tagged = channel.tagged_since(live)
        if not to:
            target = gone_back_by_hand(channel, history, tagged) or target
        is_foreign = hand_moves.is_foreign(tagged, [previous, channel.manifest(target.manifest) if target else None])
        if is_foreign and not to:
            # What runs now is someone's own image, and the way back from it is the last release.
            target = live
        if not target:
            message = f"Release {live.number} of {channel} has no parent, so there is nothing to go back to."
            raise Refused("no-rollback-target", message, f"`envbuild history {channel}` shows what --to can name.")

        manifest = channel.manifest(target.manifest)
        guard = guard_for(channel, request.keys, dry_run=request.dry_run)
        guard.admit_target(target)
        guard.publish_target(manifest)
        make_restorable(channel, manifest, request, keep=False)
        _warn_of_evidence(channel, manifest, previous, request, guard)
        adopts = is_foreign and guard.may_adopt()
        if foreign := adopts and hand_moves.keep_if_possible(channel, dry_run=request.dry_run):
            live, previous = hand_moves.adopt(channel, live, foreign), foreign
        if live.manifest == manifest.id and not guard.is_to_be_signed(live):
            return repair_tag(channel, manifest, previous, request)
        release = rules.back_to(live, target, session.user, request.reason)
        return move_tag(channel, manifest, previous, release, request, guard)


def _warn_of_evidence(channel: Channel, manifest: Manifest, live: Manifest, request: Request, guard: Guard) -> None:
    """Nothing in the evidence stops a rollback."""
    session = channel.session
    try:
        channel.fetch_evidence(manifest)
        target = gate_target(session, [manifest, live], request)
        failures = Gate(
            manifest, session.ledger.evidence(manifest.id), target, guard.signed_evidence(manifest)
        ).failures()
    except (BadInput, Refused, Unavailable) as error:
        failures = [f"its evidence is not known: {error.message.rstrip('.')}"]
    for failure in failures:
        session.progress.warn(f"Rolling back to {manifest.label}, although {failure}.")


def _chosen(channel: Channel, history: History, ref: str) -> Release:
    # An id from `history` names a manifest that a fresh machine has yet to fetch.
    if re.fullmatch("[0-9a-f]+", ref) and not channel.session.ledger.manifests(ref):
        channel.known_manifests({one.manifest for one in history.newest_first() if one.manifest.startswith(ref)})
    manifest = look_up(channel.session, ref)
    release = next((one for one in history.newest_first() if one.manifest == manifest.id), None)
    if not release:
        message = f"{manifest.label} was never a release of {channel}, so this would not be going back."
        raise Refused("no-rollback-target", message, f"Use `envbuild promote {manifest.id[:12]} {channel}`.")
    return release
