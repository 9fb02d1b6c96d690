"""promote, rollback and history."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model import gate
from envbuild.model import release as rules
from envbuild.model.difference import Change, Drivers, compare
from envbuild.model.history import History
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.model.trust import NO_KEYS, Keys, counted
from envbuild.releases import copies
from envbuild.releases.channel import Channel
from envbuild.releases.channels import open_channel
from envbuild.session import Session
from envbuild.workflows.reading.refs import look_up, no_history, resolve
from envbuild.workflows.releasing import hand_moves
from envbuild.workflows.releasing.gating import Gate
from envbuild.workflows.releasing.past_rollbacks import warn_of_rollbacks
from envbuild.workflows.signing.guard import Guard, guard_for


@dataclass(frozen=True)
class Request:
    reason: str = ""
    expect: str | None = None
    driver: str | None = None
    runtime: str | None = None
    devices: str = "all"
    dry_run: bool = False
    despite: Sequence[str] = ()
    approver: str = ""
    keys: Keys = NO_KEYS


@dataclass(frozen=True)
class Moved:
    channel: str
    manifest: Manifest
    previous: Manifest | None
    # None when only the tag was repaired.
    release: Release | None
    changes: list[Change] = field(default_factory=list)


def difference(session: Session, old: Manifest, new: Manifest) -> list[Change]:
    return compare(old, new, _drivers(session, old, Guard()), _drivers(session, new, Guard()))


def _drivers(session: Session, manifest: Manifest, guard: Guard) -> Drivers:
    try:
        evidence = counted(session.ledger.evidence(manifest.id), guard.signed_evidence(manifest))
    except (BadInput, Unavailable) as error:
        session.progress.warn(error.message)
        return Drivers([], [])
    return Drivers(gate.proven_drivers(manifest, evidence), gate.failed_drivers(manifest, evidence))


def promote(session: Session, ref: str, channel_text: str, request: Request, *, force: bool) -> Moved:
    if force and not request.reason.strip():
        raise BadInput("no-reason", "--force needs a --reason, which the history will show.", 'Add --reason "...".')
    channel = open_channel(session, channel_text)
    with session.using_store(), channel.changing(dry_run=request.dry_run):
        manifest = resolve(session, ref)
        # Evidence from the machines with the cards arrives through the channel's registry.
        channel.fetch_evidence(channel.manifest(manifest.id))
        history = _expected_history(channel, request)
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
        _make_restorable(channel, manifest, request, keep=True)
        tagged = channel.tagged_since(live)
        if live and (earlier := _gone_back_to(channel, history, tagged)):
            if earlier.manifest == manifest.id:
                return _record_rollback(channel, live, earlier, request, guard)
            # Whoever moved the tag made this choice, so it is not signed.
            undone = _record_rollback(channel, live, earlier, request, Guard())
            live, previous = undone.release, undone.manifest
        elif foreign := _keep_foreign(channel, tagged, [previous, manifest], request, guard):
            live, previous = hand_moves.adopt(channel, live, foreign), foreign
        release = rules.after(live, "promote", manifest.id, session.user, request.reason, forced=force, despite=despite)
        return _move(channel, manifest, previous, release, request, guard)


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
    _make_restorable(channel, manifest, request, keep=True)
    foreign = _keep_foreign(channel, channel.tagged_since(live), [manifest], request, guard)
    guard.sign_again(live)
    return _repair(channel, manifest, foreign or manifest, request)


def _keep_foreign(
    channel: Channel, tagged: str | None, known: Sequence[Manifest | None], request: Request, guard: Guard
) -> Manifest | None:
    if hand_moves.is_foreign(tagged, known) and guard.may_adopt():
        return hand_moves.keep(channel, dry_run=request.dry_run)
    return None


def _gone_back_to(channel: Channel, history: History, tagged: str | None) -> Release | None:
    earlier = hand_moves.gone_back_to(channel, history, tagged)
    if earlier:
        message = f"{channel} was put back on release {earlier.number} by hand. That counts as a rollback."
        channel.session.progress.warn(message)
    return earlier


def _record_rollback(channel: Channel, live: Release, earlier: Release, request: Request, guard: Guard) -> Moved:
    manifest = channel.manifest(earlier.manifest)
    _make_restorable(channel, manifest, request, keep=False)
    release = rules.back_to(live, earlier, channel.session.user, hand_moves.REASON)
    # The approver was asked about another change than this.
    return _move(channel, manifest, channel.manifest(live.manifest), release, replace(request, approver=""), guard)


def _pass_gate(
    session: Session, manifest: Manifest, live: Manifest | None, request: Request, guard: Guard, *, force: bool
) -> list[str]:
    """Returns the hosts whose failures --despite has waived."""
    target = replace(_target(session, [manifest], request), despite=request.despite, replaces=live.id if live else None)
    check = Gate(manifest, session.ledger.evidence(manifest.id), target, guard.signed_evidence(manifest))
    for warning in check.warnings():
        session.progress.warn(warning)
    if check.failures() and not force:
        raise check.refusal()
    for failure in check.failures():
        session.progress.warn(f"Forced, although {failure}.")
    return check.waived_hosts


def rollback(session: Session, channel_text: str, to: str | None, request: Request) -> Moved:
    channel = open_channel(session, channel_text)
    with session.using_store(), channel.changing(dry_run=request.dry_run):
        history = _expected_history(channel, request)
        live = history.live
        if not live:
            message = f"{channel} has no releases, so none to go back to."
            raise Refused("no-rollback-target", message, no_history(channel).hint)
        previous = channel.manifest(live.manifest)
        target = _chosen(channel, history, to) if to else history.parent_of(live)

        tagged = channel.tagged_since(live)
        if not to:
            target = _gone_back_to(channel, history, tagged) or target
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
        _make_restorable(channel, manifest, request, keep=False)
        _warn_of_evidence(channel, manifest, previous, request, guard)
        adopts = is_foreign and guard.may_adopt()
        if foreign := adopts and hand_moves.keep_if_possible(channel, dry_run=request.dry_run):
            live, previous = hand_moves.adopt(channel, live, foreign), foreign
        if live.manifest == manifest.id and not guard.is_to_be_signed(live):
            return _repair(channel, manifest, previous, request)
        release = rules.back_to(live, target, session.user, request.reason)
        return _move(channel, manifest, previous, release, request, guard)


def _warn_of_evidence(channel: Channel, manifest: Manifest, live: Manifest, request: Request, guard: Guard) -> None:
    """Nothing in the evidence stops a rollback."""
    session = channel.session
    try:
        channel.fetch_evidence(manifest)
        target = _target(session, [manifest, live], request)
        failures = Gate(
            manifest, session.ledger.evidence(manifest.id), target, guard.signed_evidence(manifest)
        ).failures()
    except (BadInput, Refused, Unavailable) as error:
        failures = [f"its evidence is not known: {error.message.rstrip('.')}"]
    for failure in failures:
        session.progress.warn(f"Rolling back to {manifest.label}, although {failure}.")


def _make_restorable(channel: Channel, manifest: Manifest, request: Request, *, keep: bool) -> None:
    if not request.dry_run:
        channel.ensure_restorable(manifest, keep=keep)
    elif not _is_published(channel, manifest) and not copies.can_restore(channel.session, manifest):
        raise Refused("missing-image", f"The image of {manifest.label} cannot be restored.", "Import an export of it.")


def _is_published(channel: Channel, manifest: Manifest) -> bool:
    if not channel.name.registry:
        return False
    return copies.published(channel.session.repository(channel.name), manifest)[0] is not None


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


def _expected_history(channel: Channel, request: Request) -> History:
    expected = look_up(channel.session, request.expect).id if request.expect else None
    history = channel.history()
    live = history.live
    if expected and expected != (live and live.manifest):
        found = f"release {live.number}, {live.manifest[:12]}" if live else "nothing"
        message = f"{channel} was expected to be {expected[:12]}, and is {found}. Nothing was changed."
        raise Refused("unexpected-release", message, f"Someone else has changed it: see `envbuild history {channel}`.")
    return history


def _target(session: Session, manifests: list[Manifest], request: Request) -> gate.Target:
    """Any of the manifests' images will do for asking the host."""
    if request.driver or not manifests[0].run.reader:
        return gate.Target(request.driver, is_series=True)
    from envbuild.runners.options import DeviceRequest
    from envbuild.workflows.proving.driver import current_driver

    return gate.Target(current_driver(session, manifests, DeviceRequest(request.runtime, request.devices)))


def _repair(channel: Channel, manifest: Manifest, previous: Manifest | None, request: Request) -> Moved:
    if not request.dry_run:
        channel.repair(manifest)
    return Moved(str(channel), manifest, previous, None)


def _move(
    channel: Channel, manifest: Manifest, previous: Manifest | None, release: Release, request: Request, guard: Guard
) -> Moved:
    release = release.approved(request.approver.strip(), _drivers(channel.session, manifest, guard).passed)
    changes = difference(channel.session, previous, manifest) if previous else []
    with guard.releasing(release):
        if not request.dry_run:
            channel.move(manifest, release)
    return Moved(str(channel), manifest, previous, release, changes)


def history(session: Session, channel_text: str) -> tuple[list[tuple[Release, Manifest | None]], Refused | None]:
    """Each release with its manifest, oldest first. Where the chain is broken: those after the break, and the error."""
    channel = open_channel(session, channel_text)
    chain = channel.whole_history()
    if not chain.live:
        raise no_history(channel)
    releases, damage = [], None
    try:
        for release in chain.newest_first():
            releases.append(release)
    except Refused as error:
        damage = error
    manifests = channel.known_manifests({release.manifest for release in releases})
    return [(release, manifests.get(release.manifest)) for release in reversed(releases)], damage
