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
from envbuild.workflows.releasing.past_rollbacks import warn_of_rollbacks
from envbuild.workflows.releasing.result import release_result
from envbuild.workflows.signing.guard import Guard, guard_for


def promote(session: Session, ref: str, channel_text: str, request: Request, *, force: bool) -> ReleaseResult:
    return release_result(_promote(session, ref, channel_text, request, force=force), dry_run=request.dry_run)


def _promote(session: Session, ref: str, channel_text: str, request: Request, *, force: bool) -> Moved:
    if force and not request.reason.strip():
        raise BadInput("no-reason", "--force needs a --reason, which the history will show.", 'Add --reason "...".')
    channel = open_channel(session, channel_text)
    with session.using_store(), channel.changing(dry_run=request.dry_run):
        manifest = resolve(session, ref)
        # Evidence from the machines with the cards arrives through the channel's registry.
        channel.fetch_evidence(channel.manifest(manifest.id))
        history = expected_history(channel, request)
        live = history.live
        if trouble := manifest.content.why_unloadable:
            message = f"{manifest.label} may not be promoted, since it could never be restored: {trouble}."
            raise Refused("too-many-layers", message, "Build it again on a base with fewer layers.")
        guard = guard_for(channel, request.keys, dry_run=request.dry_run)
        guard.admit(ref, manifest)
        if live and live.manifest == manifest.id:
            return _promote_again(channel, history, live, request, guard, force=force)

        previous = channel.manifest(live.manifest) if live else None
        warn_of_rollbacks(channel, manifest)
        despite = _pass_gate(session, manifest, previous, request, guard, force=force)
        guard.publish(manifest)
        make_restorable(channel, manifest, request, keep=True)
        tagged = channel.tagged_since(live)
        if live and (earlier := gone_back_by_hand(channel, history, tagged)):
            if earlier.manifest == manifest.id:
                return _record_rollback(channel, live, earlier, request, guard)
            # Whoever moved the tag made this choice, so it is not signed.
            undone = _record_rollback(channel, live, earlier, request, Guard())
            live, previous = undone.release, undone.manifest
        elif foreign := _keep_foreign(channel, tagged, [previous, manifest], request, guard):
            live, previous = hand_moves.adopt(channel, live, foreign), foreign
        release = rules.after(live, "promote", manifest.id, session.user, request.reason, forced=force, despite=despite)
        return move_tag(channel, manifest, previous, release, request, guard)


def _promote_again(
    channel: Channel, history: History, live: Release, request: Request, guard: Guard, *, force: bool
) -> Moved:
    """Puts the tag back on the live release, and makes no new one."""
    manifest = channel.manifest(live.manifest)
    guard.admit_again(live)
    if hand_moves.is_foreign(channel.tagged_since(live), [manifest]) or guard.is_to_be_signed(live):
        # The tag may have been moved because of a failure. What the release was let off then, it is let off now.
        parent = history.parent_of(live)
        replaced = channel.manifest(parent.manifest) if parent else None
        as_then = replace(request, despite=[*request.despite, *live.despite])
        is_exempt = live.forced or live.action != "promote"
        _pass_gate(channel.session, manifest, replaced, as_then, guard, force=force or is_exempt)
    guard.publish(manifest)
    make_restorable(channel, manifest, request, keep=True)
    foreign = _keep_foreign(channel, channel.tagged_since(live), [manifest], request, guard)
    guard.sign_again(live)
    return repair_tag(channel, manifest, foreign or manifest, request)


def _keep_foreign(
    channel: Channel, tagged: str | None, known: Sequence[Manifest | None], request: Request, guard: Guard
) -> Manifest | None:
    if hand_moves.is_foreign(tagged, known) and guard.may_adopt():
        return hand_moves.keep(channel, dry_run=request.dry_run)
    return None


def _record_rollback(channel: Channel, live: Release, earlier: Release, request: Request, guard: Guard) -> Moved:
    manifest = channel.manifest(earlier.manifest)
    make_restorable(channel, manifest, request, keep=False)
    release = rules.back_to(live, earlier, channel.session.user, hand_moves.REASON)
    # The approver was asked about another change than this.
    return move_tag(channel, manifest, channel.manifest(live.manifest), release, replace(request, approver=""), guard)


def _pass_gate(
    session: Session, manifest: Manifest, live: Manifest | None, request: Request, guard: Guard, *, force: bool
) -> list[str]:
    """Returns the hosts whose failures --despite has waived."""
    target = replace(
        gate_target(session, [manifest], request), despite=request.despite, replaces=live.id if live else None
    )
    check = Gate(manifest, session.ledger.evidence(manifest.id), target, guard.signed_evidence(manifest))
    for warning in check.warnings():
        session.progress.warn(warning)
    if check.failures() and not force:
        raise check.refusal()
    for failure in check.failures():
        session.progress.warn(f"Forced, although {failure}.")
    return check.waived_hosts
