"""promote: makes a proven environment the live release of a channel."""

from collections.abc import Sequence
from dataclasses import replace

from envbuild.errors import BadInput, Refused
from envbuild.model import release as rules
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases.channel import Channel
from envbuild.releases.channels import open_channel
from envbuild.results import ReleaseResult
from envbuild.session import Session
from envbuild.workflows.reading.refs import resolve
from envbuild.workflows.releasing import hand_moves
from envbuild.workflows.releasing.gating import is_exempt_from_gate
from envbuild.workflows.releasing.hand_moves import tag_was_moved_by_hand
from envbuild.workflows.releasing.moves import (
    ChannelChange,
    Moved,
    expected_history,
    manifest_of,
    refuse_release_number,
)
from envbuild.workflows.releasing.moves import Request as Request
from envbuild.workflows.releasing.past_rollbacks import warn_of_rollbacks
from envbuild.workflows.releasing.result import release_result
from envbuild.workflows.signing.guard import Guard, guard_for


def promote(session: Session, ref: str, channel_text: str, request: Request, *, force: bool) -> ReleaseResult:
    if force and not request.reason.strip():
        raise BadInput("no-reason", "--force needs a --reason, which the history will show.", 'Add --reason "...".')
    channel = open_channel(session, channel_text)
    with session.using_store(), channel.changing(dry_run=request.dry_run):
        moved = _promote(channel, ref, request, force=force)
    return release_result(moved, dry_run=request.dry_run)


def _promote(channel: Channel, ref: str, request: Request, *, force: bool) -> Moved:
    refuse_release_number(channel, ref)
    manifest = resolve(channel.session, ref)
    # Evidence from the machines with the cards arrives through the channel's registry.
    channel.fetch_evidence(channel.manifest(manifest.id))
    history = expected_history(channel, request)
    _require_loadable(manifest)
    guard = guard_for(channel, request.keys, dry_run=request.dry_run)
    guard.check_promotion(ref, manifest)

    change = ChannelChange(channel, request, guard)
    if history.live and history.live.manifest == manifest.id:
        return _promote_again(change, history, history.live, force=force)
    return _promote_new(change, history, manifest, force=force)


def _promote_new(change: ChannelChange, history: History, manifest: Manifest, *, force: bool) -> Moved:
    """Makes a release of an environment that is not live."""
    channel = change.channel
    live = history.live
    previous = manifest_of(channel, live)
    warn_of_rollbacks(channel, manifest)
    waived_hosts = _pass_gate(change, manifest, replaces=previous, despite=change.request.despite, force=force)
    change.guard.publish(manifest)
    change.ensure_restorable(manifest, make_backup=True)

    # If someone has moved the tag by hand, the history records that move first.
    tagged = channel.tagged_since(live)
    put_back_on = hand_moves.find_rollback_by_hand(channel, history, tagged)
    if live and put_back_on:
        if put_back_on.manifest == manifest.id:
            # The tag is already where the user wants it, so recording that move is the whole change.
            return _record_rollback_by_hand(change, live, put_back_on)
        # The user did not choose that rollback, so it is not signed.
        recorded = _record_rollback_by_hand(replace(change, guard=Guard()), live, put_back_on)
        live = recorded.release
        previous = recorded.manifest
    elif tag_was_moved_by_hand(tagged, [previous, manifest]):
        foreign = _keep_foreign_image(change)
        if foreign:
            live = hand_moves.adopt(channel, live, foreign)
            previous = foreign

    user = channel.session.user
    release = rules.next_release(
        live, "promote", manifest.id, user, change.request.reason, forced=force, despite=waived_hosts
    )
    return change.move_tag(manifest, release, previous=previous)


def _promote_again(change: ChannelChange, history: History, live: Release, *, force: bool) -> Moved:
    """Puts the tag back on the live release. This makes no new release."""
    channel = change.channel
    guard = change.guard
    manifest = channel.manifest(live.manifest)
    guard.check_repeated_promotion(live)
    # Someone may have moved the tag away because of a new failure. A new signature needs the gate too.
    if tag_was_moved_by_hand(channel.tagged_since(live), [manifest]) or guard.will_sign(live):
        # What was waived or forced when the release was made still is.
        _pass_gate(
            change,
            manifest,
            replaces=manifest_of(channel, history.parent_of(live)),
            despite=[*change.request.despite, *live.despite],
            force=force or is_exempt_from_gate(live),
        )
    guard.publish(manifest)
    change.ensure_restorable(manifest, make_backup=True)

    # The tag is read again, because the steps above can take a long time.
    previous = manifest
    if tag_was_moved_by_hand(channel.tagged_since(live), [manifest]):
        previous = _keep_foreign_image(change) or manifest
    guard.sign_live_release(live)
    return change.repair_tag(manifest, previous=previous)


def _require_loadable(manifest: Manifest) -> None:
    if problem := manifest.content.why_unloadable:
        message = f"{manifest.label} may not be promoted, since it could never be restored: {problem}."
        raise Refused("too-many-layers", message, "Build it again on a base with fewer layers.")


def _pass_gate(
    change: ChannelChange, manifest: Manifest, *, replaces: Manifest | None, despite: Sequence[str], force: bool
) -> list[str]:
    """Raises if the evidence is not enough. Returns the hosts whose failures --despite has waived."""
    target = replace(change.gate_target([manifest]), despite=despite, replaces=replaces.id if replaces else None)
    gate = change.gate_for(manifest, target)
    progress = change.channel.session.progress
    for warning in gate.warnings():
        progress.warn(warning)
    failures = gate.failures()
    if failures and not force:
        raise gate.refusal()
    for failure in failures:
        progress.warn(f"Forced, although {failure}.")
    return gate.waived_hosts


def _keep_foreign_image(change: ChannelChange) -> Manifest | None:
    """Keeps the image that someone put under the tag. Returns None in a dry run, and with --key."""
    if not change.guard.may_adopt():
        return None
    return hand_moves.keep_foreign_image(change.channel, dry_run=change.request.dry_run)


def _record_rollback_by_hand(change: ChannelChange, live: Release, put_back_on: Release) -> Moved:
    channel = change.channel
    manifest = channel.manifest(put_back_on.manifest)
    change.ensure_restorable(manifest, make_backup=False)
    release = rules.rollback_release(live, put_back_on, channel.session.user, hand_moves.REASON)
    # --approver names who approved the promotion. Nobody approved this rollback.
    unapproved = replace(change, request=replace(change.request, approver=""))
    return unapproved.move_tag(manifest, release, previous=channel.manifest(live.manifest))
