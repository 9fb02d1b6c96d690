"""verify: is the image what the manifest says, and can it be restored?"""

from collections.abc import Iterator

from envbuild.errors import Refused, Unavailable
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.trust import Keys
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.releases.channel import Channel
from envbuild.releases.registry_records import RemoteRecords
from envbuild.results import Finding, VerifyResult
from envbuild.session import Session
from envbuild.workflows.reading.refs import channel_of, in_registry, look_up
from envbuild.workflows.signing.findings import signature_findings


def verify(session: Session, ref: str, keys: Keys) -> VerifyResult:
    """It changes nothing."""
    with session.using_store():
        manifest = look_up(session, ref)
        channel = channel_of(session, ref) if "~" not in ref else None
        findings = list(_places(session, manifest, in_registry(ref, manifest)))
        if keys:
            findings += signature_findings(session, ref, manifest, keys)
        if channel:
            findings = [*_channel(channel, manifest), *findings]
    return VerifyResult(manifest=manifest.id, findings=findings, error=_error(findings))


def _error(findings: list[Finding]) -> Refused | None:
    failed = [finding for finding in findings if finding.status == "failed"]
    if not failed:
        return None
    return Refused("verify-failed", "; ".join(finding.message for finding in failed) + ".", failed[0].remedy)


def _channel(channel: Channel, manifest: Manifest) -> Iterator[Finding]:
    yield _tag(channel, manifest)
    history = channel.whole_history()
    try:
        count = len(list(history.newest_first()))
    except Refused as error:
        yield Finding("history", "failed", error.message.rstrip("."), error.hint)
        return
    yield Finding("history", "ok", f"its {count} releases are one unbroken chain")
    if parent := history.live and history.parent_of(history.live):
        yield _rollback_target(channel, channel.manifest(parent.manifest))


def _tag(channel: Channel, manifest: Manifest) -> Finding:
    tagged = channel.tagged()
    if tagged == manifest.content.id:
        return Finding("tag", "ok", f"{channel} names {manifest.label}")
    trouble = "has drifted: it names another image than" if tagged else "is gone; it should name"
    remedy = f"`envbuild promote {channel} {channel}` puts it back."
    return Finding("tag", "failed", f"{channel} {trouble} {manifest.label}", remedy)


def _rollback_target(channel: Channel, target: Manifest) -> Finding:
    places = list(_places(channel.session, target, channel.name if channel.name.registry else None))
    broken = [finding for finding in places if finding.status == "failed"]
    if not any(finding.status == "ok" for finding in places):
        why = "; ".join(finding.message for finding in broken)
        return Finding("rollback", "failed", f"{target.label} cannot be restored: {why}", "Import an export of it.")
    # A rollback puts a missing image back on the engine by itself.
    note = "".join(f"; but {finding.message}" for finding in broken if finding.name != "image")
    if note:
        return Finding("rollback", "failed", f"{target.label} can be restored{note}", broken[-1].remedy)
    return Finding("rollback", "ok", f"{target.label} can be restored")


def _places(session: Session, manifest: Manifest, asked: ImageName | None) -> Iterator[Finding]:
    """`asked` is the name in a registry that the question is about; None if it is about the engine."""
    if trouble := manifest.content.why_unloadable:
        yield Finding(
            "copy", "failed", f"it cannot be restored: {trouble}", "Replace it with an image of fewer layers."
        )
        return
    copy = session.images.copy_of(manifest.content.id)
    damage = session.images.damage(copy.parts, reread=True) if copy else []
    origins = session.ledger.origins(manifest.id)
    if not asked:
        yield _on_engine(session, manifest, restorable=bool((copy and not damage) or origins))
    if damage:
        remedy = "While the engine has the image, `envbuild promote` or `export` of it mends the copy."
        message = f"the backup is damaged: {len(damage)} of its parts, such as {damage[0][:12]}"
        yield Finding("copy", "failed", message, remedy)
    elif copy:
        yield Finding("copy", "ok", f"the backup's {len(copy.parts)} files are whole")
    elif not origins:
        yield Finding("copy", "warning", "there is no backup", "`promote`, `push` and `export` each make one.")
    for origin in origins:
        repository = session.repository(ImageName.parse(origin))
        if not asked or origin != asked.repository:
            # The question was not about this registry, so one that is down costs a warning and little time.
            repository.be_brief()
        try:
            yield _in_registry(session, manifest, repository)
        except Blocked as error:
            yield Finding("registry", "failed", f"it cannot be pulled from {origin}: {error.message}", error.hint)
        except Unavailable as error:
            yield Finding("registry", "warning", error.message, error.hint)


def _in_registry(session: Session, manifest: Manifest, repository: Repository) -> Finding:
    remedy = f"`envbuild push {manifest.id[:12]} {repository.name}` from a machine that has it."
    image, message = copies.published(repository, manifest)
    if not image:
        return Finding("registry", "failed", message, remedy)
    if not RemoteRecords(session, repository).has_manifest(manifest.id):
        message = f"its manifest is gone from {repository.name}, so other machines cannot roll back to it or from it"
        return Finding("registry", "failed", message, remedy)
    return Finding("registry", "ok", message)


def _on_engine(session: Session, manifest: Manifest, *, restorable: bool) -> Finding:
    image = session.engine.inspect(manifest.image)
    if image and image.content == manifest.content:
        return Finding("image", "ok", f"{manifest.image} has the manifest's layers and configuration")
    remedy = f"`envbuild run {manifest.id[:12]} -- true` restores it." if restorable else "Import an export of it."
    if not image:
        return Finding("image", "failed", f"{manifest.image} is missing from the engine", remedy)
    differs = "layers" if image.content.layers != manifest.layers else "configuration"
    return Finding("image", "failed", f"{manifest.image} has other {differs} than the manifest", remedy)
