"""promote, rollback and history."""

from dataclasses import dataclass, field

from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model import release as rules
from envbuild.model.difference import Change, compare
from envbuild.model.evidence import objections, on_driver, proven_drivers
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases import copies
from envbuild.releases.channels import Channel, RegistryChannel, open_channel
from envbuild.session import Session
from envbuild.workflows.refs import no_history, resolve


@dataclass(frozen=True)
class Request:
    reason: str = ""
    expect: str | None = None
    driver: str | None = None
    runtime: str | None = None
    devices: str = "all"
    dry_run: bool = False


@dataclass(frozen=True)
class Moved:
    channel: str
    manifest: Manifest
    previous: Manifest | None
    # None when only the tag was repaired.
    release: Release | None
    changes: list[Change] = field(default_factory=list)


def difference(session: Session, old: Manifest, new: Manifest) -> list[Change]:
    return compare(old, new, *(proven_drivers(one, session.ledger.evidence(one.id)) for one in (old, new)))


def promote(session: Session, ref: str, channel_text: str, request: Request, *, force: bool) -> Moved:
    if force and not request.reason.strip():
        raise BadInput("no-reason", "--force needs a --reason, which the history will show.", 'Add --reason "...".')
    channel = open_channel(session, channel_text)
    with session.using_store(), channel.locked(changing=True):
        manifest = resolve(session, ref)
        if isinstance(channel, RegistryChannel):
            # Evidence from the machines with the cards arrives through the registry.
            channel.manifest(manifest.id)
        live = _live(session, channel, request)
        previous = channel.manifest(live.manifest) if live else None
        repairing = live is not None and live.manifest == manifest.id
        if trouble := manifest.content.why_unloadable:
            message = f"{manifest.label} may not be promoted, since it could never be restored: {trouble}."
            raise Refused("too-many-layers", message, "Build it again on a base with fewer layers.")
        doubts = [] if repairing else _doubts(session, [manifest], request)
        if doubts and not force:
            hint = f'Run `envbuild test {manifest.id[:12]}` on a host with the card, or use --force --reason "...".'
            raise Refused("no-evidence", f"{manifest.label} may not be promoted: {'; '.join(doubts)}.", hint)
        for doubt in doubts:
            session.progress.warn(f"Forced, although {doubt}.")
        if not request.dry_run:
            channel.secure(manifest, keep=True)
        foreign = _foreign(channel, channel.tagged_since(live), [previous, manifest], request)
        if repairing:
            if not request.dry_run:
                channel.point(manifest)
            return Moved(str(channel), manifest, foreign or previous, None)
        if foreign:
            live, previous = _adopt(channel, live, foreign), foreign
        release = rules.after(live, "promote", manifest.id, session.user, request.reason, forced=force)
        return _move(channel, manifest, previous, release, request)


def rollback(session: Session, channel_text: str, to: str | None, request: Request) -> Moved:
    channel = open_channel(session, channel_text)
    with session.using_store(), channel.locked(changing=True):
        live = _live(session, channel, request)
        if not live:
            raise Refused(
                "no-rollback-target", f"{channel} has no releases, so none to go back to.", no_history(channel).hint
            )
        previous = channel.manifest(live.manifest)
        target = _chosen(session, channel, to) if to else live.parent and channel.release(live.parent)
        manifest = channel.manifest(target.manifest) if target else None
        tagged = channel.tagged_since(live)
        is_foreign = tagged not in (None, previous.content.id, manifest and manifest.content.id)
        if is_foreign and not to:
            # What runs now is someone's own image, and the way back from it is the last release.
            target, manifest = live, previous
        if not target or not manifest:
            message = f"Release {live.number} of {channel} has no parent, so there is nothing to go back to."
            raise Refused("no-rollback-target", message, f"`envbuild history {channel}` shows what --to can name.")
        _secure_target(channel, manifest, request)
        for doubt in _doubts(session, [manifest, previous], request):
            session.progress.warn(f"Rolling back to {manifest.label}, although {doubt}.")
        try:
            foreign = _foreign(channel, tagged, [], request) if is_foreign else None
        except (Refused, Unavailable) as error:
            # Getting production back matters more than a way back to what broke it.
            session.progress.warn(
                f"Someone put {channel.tagged_reference()} there, and it was not kept. {error.message}"
            )
            foreign = None
        if foreign:
            live, previous = _adopt(channel, live, foreign), foreign
        if live.manifest == manifest.id:
            if not request.dry_run:
                channel.point(manifest)
            return Moved(str(channel), manifest, previous, None)
        return _move(channel, manifest, previous, rules.back_to(live, target, session.user, request.reason), request)


def _secure_target(channel: Channel, manifest: Manifest, request: Request) -> None:
    session = channel.session
    try:
        if not request.dry_run:
            channel.secure(manifest, keep=False)
        elif not _is_published(channel, manifest) and not copies.can_restore(session, manifest):
            raise Refused("missing-image", f"The image of {manifest.label} cannot be had.", "Import an export of it.")
    except (Refused, Unavailable) as error:
        error.message += f" {channel} stays as it was."
        raise


def _is_published(channel: Channel, manifest: Manifest) -> bool:
    return isinstance(channel, RegistryChannel) and copies.published(channel.repository, manifest)[0] is not None


def _chosen(session: Session, channel: Channel, ref: str) -> Release:
    manifest = resolve(session, ref)
    release = next((one for one in reversed(channel.releases()) if one.manifest == manifest.id), None)
    if not release:
        message = f"{manifest.label} was never a release of {channel}, so this would not be going back."
        raise Refused("no-rollback-target", message, f"Use `envbuild promote {manifest.id[:12]} {channel}`.")
    return release


def _live(session: Session, channel: Channel, request: Request) -> Release | None:
    expected = resolve(session, request.expect).id if request.expect else None
    if isinstance(channel, RegistryChannel) and (rivals := channel.history.fork()):
        winner = next((rival for rival in rivals if rival.manifest == expected), None)
        if not winner or request.dry_run:
            raise channel.fork_error(rivals)
        for rival in rivals:
            if rival is not winner:
                channel.history.withdraw(rival)
        manifest = channel.manifest(winner.manifest)
        channel.secure(manifest, keep=False)
        if channel.head() == winner:
            channel.point(manifest)
    live = channel.head()
    if expected and expected != (live and live.manifest):
        found = f"release {live.number}, {live.manifest[:12]}" if live else "nothing"
        message = f"{channel} was expected to be {expected[:12]}, and is {found}. Nothing was changed."
        raise Refused("unexpected-release", message, f"Someone else has changed it: see `envbuild history {channel}`.")
    return live


def _doubts(session: Session, manifests: list[Manifest], request: Request) -> list[str]:
    """What speaks against the first of the manifests. Any of their images will do for asking the driver."""
    manifest, driver = manifests[0], request.driver
    evidence = session.ledger.evidence(manifest.id)
    doubts = objections(manifest, evidence)
    if not driver and manifest.run.reader:
        from envbuild.runners.runner import DeviceRequest
        from envbuild.workflows.host import current_driver

        driver = current_driver(session, manifests, DeviceRequest(request.runtime, request.devices))
    if driver and not doubts and objections(manifest, on_driver(evidence, driver)):
        proven = ", ".join(proven_drivers(manifest, evidence)) or "none"
        doubts.append(f"it has not passed on driver {driver} (it has on: {proven})")
    return doubts


def _foreign(channel: Channel, tagged: str | None, known: list[Manifest | None], request: Request) -> Manifest | None:
    """The image under the tag, if envbuild did not put it there. It is captured and kept, as a way back."""
    if tagged is None or any(manifest and manifest.content.id == tagged for manifest in known):
        return None
    if request.dry_run:
        channel.session.progress.warn(f"{channel} names an image that envbuild did not put there. It would be kept.")
        return None
    return keep_foreign(channel)


def keep_foreign(channel: Channel) -> Manifest:
    session, tagged = channel.session, channel.tagged()
    manifest = next((one for one in reversed(session.ledger.manifests()) if one.content.id == tagged), None)
    if not manifest:
        from envbuild.workflows.capture import capture

        manifest = capture(session, channel.tagged_reference())
    session.ledger.hold(manifest.id)
    channel.secure(manifest, keep=True)
    session.progress.warn(f"{channel} named an image that envbuild did not put there. It is kept as {manifest.label}.")
    return manifest


def _adopt(channel: Channel, live: Release | None, foreign: Manifest) -> Release:
    release = rules.after(live, "adopt", foreign.id, channel.session.user, "found under the tag")
    channel.move(foreign, [release])
    return release


def _move(channel: Channel, manifest: Manifest, previous: Manifest | None, release: Release, request: Request) -> Moved:
    changes = difference(channel.session, previous, manifest) if previous else []
    if not request.dry_run:
        channel.move(manifest, [release])
    return Moved(str(channel), manifest, previous, release, changes)


def history(session: Session, channel_text: str) -> tuple[list[tuple[Release, Manifest | None]], Refused | None]:
    """Each release with its manifest, and an error if two writers have forked the history."""
    channel = open_channel(session, channel_text)
    releases = channel.releases()
    if not releases:
        raise no_history(channel)
    remote = channel if isinstance(channel, RegistryChannel) else None
    manifests = {
        manifest_id: session.ledger.manifest(manifest_id) or (remote.manifest(manifest_id) if remote else None)
        for manifest_id in {release.manifest for release in releases}
    }
    fork = remote.fork_error(rivals) if remote and (rivals := remote.history.fork()) else None
    return [(one, manifests[one.manifest]) for one in releases], fork
