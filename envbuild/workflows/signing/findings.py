"""verify --key: are the image, its SBOM, its evidence and its release signed?"""

from collections.abc import Iterator, Sequence

from envbuild.errors import Refused
from envbuild.model.evidence import Evidence
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.signature import Signature
from envbuild.model.trust import Keys
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.releases.channel import Channel
from envbuild.releases.registry_records import RemoteRecords
from envbuild.releases.signing.cosign_tags import CosignTag
from envbuild.releases.signing.registry_signatures import signatures_in
from envbuild.releases.signing.verifier import Verifier
from envbuild.results import Finding
from envbuild.session import Session
from envbuild.workflows.reading.refs import channel_of, in_registry
from envbuild.workflows.signing.signed_channel import SignedChannel


def signature_findings(session: Session, ref: str, manifest: Manifest, keys: Keys) -> Iterator[Finding]:
    """Of an image in a registry, only what is there counts, so that every machine gets the same answer."""
    verifier, channel = Verifier(keys), channel_of(session, ref)
    name = in_registry(ref, manifest)
    repository = session.repository(name) if name else None
    if not name and not channel:
        repository = copies.origin(session, manifest)

    if repository:
        # A digest or a tag may name the same content in other bytes than those that were signed.
        asked = (name.digest or name.tag) if name and "~" not in ref else None
        yield from _in_registry(session, verifier, manifest, repository, asked)
    else:
        yield from _in_home(session, verifier, manifest)
    if channel:
        yield from _releases(channel, verifier, ref)


def _finding(name: str, what: str, remedy: str, *, is_signed: bool) -> Finding:
    if is_signed:
        return Finding(name, "ok", f"{what} is signed")
    return Finding(name, "failed", f"{what} is not signed by a trusted key", remedy)


def _how_to_sign(manifest: Manifest, repository: ImageName | None) -> str:
    return f"If it is yours, run `envbuild push {manifest.id[:12]} {repository or 'REPOSITORY'} --sign KEY`."


def _in_home(session: Session, verifier: Verifier, manifest: Manifest) -> Iterator[Finding]:
    ledger, remedy = session.ledger, _how_to_sign(manifest, None)
    is_signed = verifier.has_signed(ledger.signatures, "image", manifest.id)
    yield _finding("signature", "the image", remedy, is_signed=is_signed)
    yield _finding("sbom", "the SBOM", remedy, is_signed=verifier.has_signed(ledger.signatures, "sbom", manifest.id))
    yield _evidence(ledger.evidence(manifest.id), verifier.evidence(ledger.signatures("evidence", manifest.id)))


def _in_registry(
    session: Session, verifier: Verifier, manifest: Manifest, repository: Repository, asked: str | None
) -> Iterator[Finding]:
    remote, remedy = signatures_in(session, repository), _how_to_sign(manifest, repository.name)
    try:
        images = [repository.for_platform(manifest.tag, manifest.platform), repository.get(asked) if asked else None]
    except Blocked as error:
        yield Finding("signature", "failed", f"the image cannot be read: {error.message.rstrip('.')}", remedy)
        return
    if not images[0]:
        yield Finding("signature", "failed", f"the image is not in {repository.name}", remedy)
        return
    for digest in dict.fromkeys(image.digest for image in images if image):
        is_signed = verifier.has_signed_digest(repository, digest, manifest.id)
        yield _finding("signature", f"{repository.name}@{digest}", remedy, is_signed=is_signed)

    digest = images[0].digest
    sbom = verifier.first_valid(one for one in remote.find("sbom", manifest.id) if one.is_about(digest))
    yield _finding("sbom", "the SBOM", remedy, is_signed=sbom is not None)
    of_evidence = remote.find("evidence", manifest.id)
    yield _evidence(RemoteRecords(session, repository).evidence(manifest.id, []), verifier.evidence(of_evidence))
    if sbom:
        tag = CosignTag(repository, digest, attestations=True)
        yield _attached(tag, sbom, [one for one in of_evidence if one.is_about(digest)], remedy)


def _evidence(evidence: Sequence[Evidence], signed: set[str]) -> Finding:
    if unsigned := [record for record in evidence if record.id not in signed]:
        hosts = ", ".join(sorted({record.host.name for record in unsigned}))
        message = f"{len(unsigned)} of its {len(evidence)} evidence records are not signed by a trusted key ({hosts})"
        remedy = "Push them with --sign from the homes that ran the tests, or from any home with --sign and --vouch."
        return Finding("evidence", "failed", message, remedy)
    if gone := signed - {record.id for record in evidence}:
        message = f"{len(gone)} of its signed evidence records are gone, such as {min(gone)[:12]}"
        return Finding("evidence", "failed", message, "Push it again from a machine that has them.")
    if not evidence:
        return Finding("evidence", "warning", "it has no evidence", "Run `envbuild test`, and push with --sign.")
    return Finding("evidence", "ok", f"its {len(evidence)} evidence records are signed")


def _attached(tag: CosignTag, sbom: Signature, of_evidence: Sequence[Signature], remedy: str) -> Finding:
    try:
        lacking = tag.lacking([sbom, *of_evidence])
    except Blocked as error:
        return Finding("attestations", "warning", f"{tag.name} cannot be read: {error.message.rstrip('.')}", error.hint)
    if sbom in lacking:
        return Finding("attestations", "failed", f"the SBOM is not attached in {tag.name}", remedy)
    if lacking:
        return Finding("attestations", "warning", f"cosign will not find all of the evidence in {tag.name}", remedy)
    return Finding("attestations", "ok", "the SBOM and the evidence are attached for cosign")


def _releases(channel: Channel, verifier: Verifier, ref: str) -> Iterator[Finding]:
    signed = SignedChannel(channel, verifier)
    release, history = signed.release_named(ref), signed.history
    if not history.has(release):
        yield _finding("release", f"release {release.number}", signed.how_to_sign(release), is_signed=False)
        return
    yield Finding("release", "ok", f"release {release.number} is signed for {history.signed_for}")
    if unsigned := history.unsigned_before(release.number):
        message = f"{len(unsigned)} earlier releases are not signed, the last of them {unsigned[-1]}"
        if not _has_signed_way_back(signed):
            message += "; `rollback --key` would refuse its target"
        yield Finding("releases", "warning", message, signed.how_to_start)


def _has_signed_way_back(signed: SignedChannel) -> bool:
    history = signed.channel.history()
    try:
        target = history.live and history.parent_of(history.live)
        return not target or signed.has_approved(target.manifest)
    except Refused:
        return False
