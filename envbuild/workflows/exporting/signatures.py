"""The signatures that go into an export. Whoever imports it verifies them."""

from collections.abc import Callable, Mapping

from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.model.signature import KINDS_OF_MANIFEST, Kind, Signature
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases.channel import Channel
from envbuild.releases.exact_image import ExactImage
from envbuild.releases.signing.cosign_tags import CosignTag
from envbuild.releases.signing.registry_signatures import signatures_in
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.exporting.selection import Selection

_READS_AT_ONCE = 8


def signatures_to_carry(
    session: Session,
    selection: Selection,
    registry_of: Callable[[Manifest], Repository | None],
    images: Mapping[str, ExactImage],
) -> dict[str, list[Signature]]:
    """By manifest id."""

    def find(repository: Repository | None, kind: Kind, subject: str) -> list[Signature]:
        remote = signatures_in(session, repository).find(kind, subject) if repository else []
        return [*remote, *session.ledger.signatures(kind, subject)]

    def of_manifest(manifest: Manifest) -> list[Signature]:
        repository, image = registry_of(manifest), images.get(manifest.id)
        if not image:
            return find(repository, "evidence", manifest.id)
        own = [signature for kind in KINDS_OF_MANIFEST for signature in find(repository, kind, manifest.id)]
        return [*own, *(_of_other_tools(session, repository, image.remote.digest) if repository else ())]

    def of_release(entry: tuple[Channel, Release]) -> list[Signature]:
        channel, release = entry
        return find(session.repository(channel.name) if channel.name.registry else None, "release", release.id)

    manifests = selection.manifests
    found = dict(zip(manifests, in_parallel(of_manifest, manifests.values(), _READS_AT_ONCE), strict=True))
    entries = [(channel, release) for channel, releases in selection.histories.items() for release in releases]
    for (_, release), signatures in zip(entries, in_parallel(of_release, entries, _READS_AT_ONCE), strict=True):
        found[release.manifest] += signatures
    return {key: list({one.id: one for one in signatures}.values()) for key, signatures in found.items() if signatures}


def _of_other_tools(session: Session, repository: Repository, digest: str) -> list[Signature]:
    """Such as a signature that someone has made with cosign itself, or a scanner's attestation."""
    found = []
    for attestations in (False, True):
        tag = CosignTag(repository, digest, attestations=attestations)
        try:
            found += tag.read()
        except Blocked as error:
            session.progress.warn(f"What other tools have put in {tag.name} is left behind. {error.message}")
    return [signature for signature in found if not signature.claim]
