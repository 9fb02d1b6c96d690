"""The findings of `verify --key`: whether the image, its SBOM, its evidence and its release are signed."""

from collections.abc import Iterator, Sequence

from envbuild.errors import Refused
from envbuild.model.evidence import Evidence
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.release import Release
from envbuild.model.signature import Signature
from envbuild.model.trust import Keys
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.releases.registry_records import RemoteRecords
from envbuild.releases.signing.cosign_tags import CosignTag
from envbuild.releases.signing.registry_signatures import signatures_in
from envbuild.releases.signing.verifier import Verifier
from envbuild.results import Finding
from envbuild.session import Session
from envbuild.workflows.reading.refs import channel_of, counts_back, in_registry, release_at
from envbuild.workflows.signing.signed_channel import SignedChannel


def signature_findings(session: Session, ref: str, manifest: Manifest, keys: Keys) -> Iterator[Finding]:
    """For an image in a registry, only the signatures there count, so that every machine gets the same answer."""
    verifier = Verifier(keys)
    channel = channel_of(session, ref)
    name = in_registry(ref, manifest)

    if name:
        # The REF's digest or tag may name the same image in other bytes than those that were signed.
        reference = name.digest or name.tag
        if counts_back(ref):
            reference = None
        yield from _registry_findings(session, verifier, manifest, session.repository(name), reference)
    elif not channel and (origin := copies.origin(session, manifest)):
        yield from _registry_findings(session, verifier, manifest, origin)
    else:
        yield from _home_findings(session, verifier, manifest)

    if channel:
        yield from _release_findings(SignedChannel(channel, verifier), release_at(channel, ref))


def _signed_or_failed(name: str, subject: str, remedy: str, *, is_signed: bool) -> Finding:
    if is_signed:
        return Finding(name, "ok", f"{subject} is signed")
    return Finding(name, "failed", f"{subject} is not signed by a trusted key", remedy)


def _how_to_sign(manifest: Manifest, repository: ImageName | None) -> str:
    return f"If you trust the image, run `envbuild push {manifest.id[:12]} {repository or 'REPOSITORY'} --sign KEY`."


def _home_findings(session: Session, verifier: Verifier, manifest: Manifest) -> Iterator[Finding]:
    ledger = session.ledger
    remedy = _how_to_sign(manifest, repository=None)

    is_image_signed = verifier.has_signed(ledger.signatures, "image", manifest.id)
    yield _signed_or_failed("signature", "the image", remedy, is_signed=is_image_signed)

    is_sbom_signed = verifier.has_signed(ledger.signatures, "sbom", manifest.id)
    yield _signed_or_failed("sbom", "the SBOM", remedy, is_signed=is_sbom_signed)

    evidence = ledger.evidence(manifest.id)
    yield _evidence_finding(evidence, verifier.evidence(ledger.signatures("evidence", manifest.id)))


def _registry_findings(
    session: Session, verifier: Verifier, manifest: Manifest, repository: Repository, reference: str | None = None
) -> Iterator[Finding]:
    """Checks the image under the pushed tag. `reference` is a tag or a digest whose image must be signed too."""
    registry_signatures = signatures_in(session, repository)
    remedy = _how_to_sign(manifest, repository.name)
    try:
        pushed_image = repository.for_platform(manifest.tag, manifest.platform)
        named_image = repository.get(reference) if reference else None
    except Blocked as error:
        yield Finding("signature", "failed", f"the image cannot be read: {error.message.rstrip('.')}", remedy)
        return
    if not pushed_image:
        yield Finding("signature", "failed", f"the image is not in {repository.name}", remedy)
        return

    digests = [pushed_image.digest]
    if named_image and named_image.digest != pushed_image.digest:
        digests.append(named_image.digest)
    for digest in digests:
        is_signed = verifier.has_signed_digest(repository, digest, manifest.id)
        yield _signed_or_failed("signature", f"{repository.name}@{digest}", remedy, is_signed=is_signed)

    sbom = verifier.first_valid(_about(pushed_image.digest, registry_signatures.find("sbom", manifest.id)))
    yield _signed_or_failed("sbom", "the SBOM", remedy, is_signed=sbom is not None)

    evidence_signatures = registry_signatures.find("evidence", manifest.id)
    evidence = RemoteRecords(session, repository).evidence(manifest.id, [])
    yield _evidence_finding(evidence, verifier.evidence(evidence_signatures))

    if sbom:
        tag = CosignTag(repository, pushed_image.digest, attestations=True)
        yield _attestations_finding(tag, sbom, _about(pushed_image.digest, evidence_signatures), remedy)


def _about(digest: str, signatures: Sequence[Signature]) -> list[Signature]:
    return [signature for signature in signatures if signature.is_about(digest)]


def _evidence_finding(evidence: Sequence[Evidence], signed_ids: set[str]) -> Finding:
    if unsigned := [record for record in evidence if record.id not in signed_ids]:
        hosts = ", ".join(sorted({record.host.name for record in unsigned}))
        message = f"{len(unsigned)} of its {len(evidence)} evidence records are not signed by a trusted key ({hosts})"
        remedy = "Push them with --sign from the homes that ran the tests, or from any home with --sign and --vouch."
        return Finding("evidence", "failed", message, remedy)
    if missing_ids := signed_ids - {record.id for record in evidence}:
        message = f"{len(missing_ids)} of its signed evidence records are gone, such as {min(missing_ids)[:12]}"
        return Finding("evidence", "failed", message, "Push the environment again from a machine that has them.")
    if not evidence:
        return Finding("evidence", "warning", "it has no evidence", "Run `envbuild test`, and push with --sign.")
    return Finding("evidence", "ok", f"every evidence record is signed ({len(evidence)} in all)")


def _attestations_finding(
    tag: CosignTag, sbom: Signature, evidence_signatures: Sequence[Signature], remedy: str
) -> Finding:
    """Whether cosign itself will find the signatures, which envbuild also keeps as records of its own."""
    try:
        missing = tag.lacking([sbom, *evidence_signatures])
    except Blocked as error:
        return Finding("attestations", "warning", f"{tag.name} cannot be read: {error.message.rstrip('.')}", error.hint)
    if sbom in missing:
        return Finding("attestations", "failed", f"the SBOM is not attached in {tag.name}", remedy)
    if missing:
        return Finding("attestations", "warning", f"cosign will not find all of the evidence in {tag.name}", remedy)
    return Finding("attestations", "ok", "the SBOM and the evidence are attached for cosign")


def _release_findings(signed_channel: SignedChannel, release: Release) -> Iterator[Finding]:
    signed_history = signed_channel.history
    if not signed_history.has(release):
        remedy = signed_channel.how_to_sign(release)
        yield _signed_or_failed("release", f"release {release.number}", remedy, is_signed=False)
        return
    yield Finding("release", "ok", f"release {release.number} is signed for {signed_history.signed_for}")

    if unsigned := signed_history.unsigned_before(release.number):
        message = f"{len(unsigned)} earlier releases are not signed, and the newest of them is release {unsigned[-1]}"
        if len(unsigned) == 1:
            message = f"the earlier release {unsigned[0]} is not signed"
        if _would_refuse_rollback(signed_channel):
            message += "; `rollback --key` would refuse its target"
        yield Finding("releases", "warning", message, signed_channel.how_to_sign_history)


def _would_refuse_rollback(signed_channel: SignedChannel) -> bool:
    """Whether the channel has a rollback target that is unsigned or cannot be read."""
    history = signed_channel.channel.history()
    if not history.live:
        return False
    try:
        target = history.parent_of(history.live)
        return target is not None and not signed_channel.has_signed_release_of(target.manifest)
    except Refused:
        return True
