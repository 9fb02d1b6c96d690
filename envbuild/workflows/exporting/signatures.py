"""Collects the signatures that go into an export. They are not verified here: `import --key` does that."""

from collections.abc import Mapping

from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.model.signature import KINDS_OF_MANIFEST, Kind, Signature
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import READS_AT_ONCE, Repository
from envbuild.releases.channel import Channel
from envbuild.releases.exact_image import ExactImage
from envbuild.releases.signing.cosign_tags import CosignTag
from envbuild.releases.signing.registry_signatures import signatures_in
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.exporting.image_sources import ImageSources
from envbuild.workflows.exporting.selection import Selection


def signatures_to_export(
    session: Session, selection: Selection, sources: ImageSources, images: Mapping[str, ExactImage]
) -> dict[str, list[Signature]]:
    """By manifest id. A release's signatures are listed under the manifest that the release made live."""

    def of_manifest(manifest: Manifest) -> list[Signature]:
        return _of_environment(session, manifest, sources.repository_of(manifest), images.get(manifest.id))

    per_manifest = in_parallel(of_manifest, selection.manifests.values(), READS_AT_ONCE)
    by_manifest = dict(zip(selection.manifests, per_manifest, strict=True))

    channel_releases = []
    for channel, releases in selection.histories.items():
        channel_releases += [(channel, release) for release in releases]
    per_release = in_parallel(lambda pair: _of_release(*pair), channel_releases, READS_AT_ONCE)
    for (_, release), signatures in zip(channel_releases, per_release, strict=True):
        by_manifest[release.manifest] += signatures

    return {manifest_id: _distinct(signatures) for manifest_id, signatures in by_manifest.items() if signatures}


def _of_environment(
    session: Session, manifest: Manifest, repository: Repository | None, image: ExactImage | None
) -> list[Signature]:
    if not image:
        # The export has only the records of this environment.
        return _find(session, repository, "evidence", manifest.id)
    signatures = []
    for kind in KINDS_OF_MANIFEST:
        signatures += _find(session, repository, kind, manifest.id)
    if repository:
        signatures += _of_other_tools(session, repository, image.remote.digest)
    return signatures


def _of_release(channel: Channel, release: Release) -> list[Signature]:
    session = channel.session
    repository = session.repository(channel.name) if channel.name.registry else None
    return _find(session, repository, "release", release.id)


def _find(session: Session, repository: Repository | None, kind: Kind, subject: str) -> list[Signature]:
    """The signatures in the repository and in this home."""
    in_repository = signatures_in(session, repository).find(kind, subject) if repository else []
    return [*in_repository, *session.ledger.signatures(kind, subject)]


def _of_other_tools(session: Session, repository: Repository, digest: str) -> list[Signature]:
    """What envbuild did not make, such as a signature from `cosign sign`, or a scanner's attestation."""
    found = []
    for attestations in (False, True):
        tag = CosignTag(repository, digest, attestations=attestations)
        try:
            found += tag.read()
        except Blocked as error:
            session.progress.warn(f"What other tools have put in {tag.name} is not exported. {error.message}")
    # Only envbuild's own signatures have a claim.
    return [signature for signature in found if not signature.claim]


def _distinct(signatures: list[Signature]) -> list[Signature]:
    by_id = {signature.id: signature for signature in signatures}
    return list(by_id.values())
