"""The findings of `verify` about a channel, and about each place that should have an environment's image."""

from collections.abc import Iterator

from envbuild.errors import Refused, Unavailable
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.releases.channel import Channel
from envbuild.releases.registry_records import RemoteRecords
from envbuild.results import Finding
from envbuild.session import Session


def channel_findings(channel: Channel, live_manifest: Manifest) -> Iterator[Finding]:
    """Checks the tag, the history and the rollback target."""
    yield _tag_finding(channel, live_manifest)

    history = channel.whole_history()
    try:
        releases = list(history.newest_first())
    except Refused as error:
        yield Finding("history", "failed", error.message.rstrip("."), error.hint)
        return
    yield Finding("history", "ok", f"its {len(releases)} releases are one unbroken chain")

    target = history.parent_of(history.live) if history.live else None
    if target:
        yield _rollback_finding(channel, channel.manifest(target.manifest))


def _tag_finding(channel: Channel, manifest: Manifest) -> Finding:
    tagged = channel.tagged()
    if tagged == manifest.content.id:
        return Finding("tag", "ok", f"{channel} names {manifest.label}")
    remedy = f"`envbuild promote {channel} {channel}` puts it back."
    if tagged:
        return Finding("tag", "failed", f"{channel} has drifted: it names another image than {manifest.label}", remedy)
    return Finding("tag", "failed", f"{channel} is gone; it should name {manifest.label}", remedy)


def _rollback_finding(channel: Channel, target: Manifest) -> Finding:
    """Sums up the findings about the rollback target's image."""
    registry_name = channel.name if channel.name.registry else None
    findings = list(image_findings(channel.session, target, registry_name))
    failed = [finding for finding in findings if finding.status == "failed"]
    if not any(finding.status == "ok" for finding in findings):
        reasons = "; ".join(finding.message for finding in failed)
        return Finding("rollback", "failed", f"{target.label} cannot be restored: {reasons}", "Import an export of it.")

    # A fault on the engine does not count, because a rollback puts the image back there by itself.
    faults = [finding for finding in failed if finding.name != "image"]
    if faults:
        details = "".join(f"; but {finding.message}" for finding in faults)
        return Finding("rollback", "failed", f"{target.label} can be restored{details}", faults[-1].remedy)
    return Finding("rollback", "ok", f"{target.label} can be restored")


def image_findings(session: Session, manifest: Manifest, registry_name: ImageName | None) -> Iterator[Finding]:
    """Checks the engine, the backup, and each repository that is known to have the image.

    `registry_name` is set if the user has asked about a name in a registry. The engine is then left out.
    """
    if problem := manifest.content.why_unloadable:
        remedy = "Replace it with an image of fewer layers."
        yield Finding("copy", "failed", f"it cannot be restored: {problem}", remedy)
        return

    backup = session.images.backup_of(manifest.content.id)
    damaged_parts = session.images.missing_or_damaged(backup.parts, reread=True) if backup else []
    has_intact_backup = backup is not None and not damaged_parts
    origins = session.ledger.origins(manifest.id)
    if not registry_name:
        yield _engine_finding(session, manifest, is_restorable=has_intact_backup or bool(origins))

    if damaged_parts:
        message = f"the backup is damaged: {len(damaged_parts)} of its parts, such as {damaged_parts[0][:12]}"
        remedy = "While the engine has the image, `envbuild promote` or `export` of it repairs the backup."
        yield Finding("copy", "failed", message, remedy)
    elif backup:
        yield Finding("copy", "ok", f"the backup's {len(backup.parts)} files are intact")
    elif not origins:
        yield Finding("copy", "warning", "there is no backup", "`promote`, `push` and `export` each make one.")

    for origin in origins:
        repository = session.repository(ImageName.parse(origin))
        if not registry_name or origin != registry_name.repository:
            # The user has not asked about this registry, so there is no long wait if it is down.
            repository.be_brief()
        try:
            yield _registry_finding(session, manifest, repository)
        except Blocked as error:
            yield Finding("registry", "failed", f"it cannot be pulled from {origin}: {error.message}", error.hint)
        except Unavailable as error:
            yield Finding("registry", "warning", error.message, error.hint)


def _registry_finding(session: Session, manifest: Manifest, repository: Repository) -> Finding:
    remedy = f"Run `envbuild push {manifest.id[:12]} {repository.name}` on a machine that has the image."
    image, status = copies.check_published(repository, manifest)
    if not image:
        return Finding("registry", "failed", status, remedy)
    if not RemoteRecords(session, repository).has_manifest(manifest.id):
        message = f"its manifest is gone from {repository.name}, so other machines cannot roll back to it or from it"
        return Finding("registry", "failed", message, remedy)
    return Finding("registry", "ok", status)


def _engine_finding(session: Session, manifest: Manifest, *, is_restorable: bool) -> Finding:
    image = session.engine.inspect(manifest.image)
    if image and image.content == manifest.content:
        return Finding("image", "ok", f"{manifest.image} has the manifest's layers and configuration")

    remedy = "Import an export of it."
    if is_restorable:
        remedy = f"`envbuild run {manifest.id[:12]} -- true` restores it."
    if not image:
        return Finding("image", "failed", f"{manifest.image} is missing from the engine", remedy)
    if image.content.layers != manifest.layers:
        return Finding("image", "failed", f"{manifest.image} has other layers than the manifest", remedy)
    return Finding("image", "failed", f"{manifest.image} has another configuration than the manifest", remedy)
