"""push: sends an image and its records to a registry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from envbuild.errors import BadInput
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.signature import Signature
from envbuild.model.trust import Keys
from envbuild.places.registry import RegistryPlace
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.releases.signing.registry_signatures import at_named_origin, signatures_in
from envbuild.results import PushResult
from envbuild.session import Session
from envbuild.workflows.reading.refs import resolve
from envbuild.workflows.signing.signed_channel import require_signed_ref
from envbuild.workflows.signing.signer import Signer


def open_repository(session: Session, text: str) -> Repository:
    name = ImageName.parse(text)
    if name.tag or name.digest:
        hint = f"Give {name.repository}; envbuild chooses the tag. To move a channel, use `envbuild promote`."
        raise BadInput("bad-reference", f"'{text}' is not a bare repository.", hint)
    return session.repository(name).for_writing()


@dataclass(frozen=True)
class Pushed:
    manifest: Manifest
    # By its permanent tag, and by digest.
    ref: ImageName
    pinned: ImageName


def push(session: Session, ref: str, repository_name: str, keys: Keys) -> PushResult:
    repository = open_repository(session, repository_name)
    signer = Signer(session, keys) if keys.sign else None
    with session.using_store():
        manifest = resolve(session, ref)
        if signer:
            require_signed_ref(session, keys, signer.verifier, ref, manifest)
        pushed = push_manifest(session, manifest, repository, signer)
    return PushResult(manifest=manifest.id, ref=str(pushed.ref), pinned=str(pushed.pinned), signed=signer is not None)


def push_manifest(
    session: Session,
    manifest: Manifest,
    repository: Repository,
    signer: Signer | None = None,
    *,
    with_own_signatures: bool = False,
) -> Pushed:
    """An image that comes from another repository brings its signatures along."""
    signatures = at_named_origin(session, manifest.id, repository.name)
    if signer or with_own_signatures:
        signatures += session.ledger.signatures_of_manifest(manifest.id)
    digest, obstacle = _push_image_and_records(session, manifest, repository)
    pinned = replace(repository.name, digest=digest)
    if signer:
        signatures = _signed(session, signer, manifest, pinned, signatures)
    signatures_in(session, repository).publish(digest, signatures)
    if obstacle and not (signatures and _can_be_pulled(repository, manifest)):
        session.progress.warn(obstacle.message)
    return Pushed(manifest, repository.name.tagged(manifest.tag), pinned)


def _push_image_and_records(session: Session, manifest: Manifest, repository: Repository) -> tuple[str, Blocked | None]:
    """Returns the digest, and the policy that keeps the image from being pulled."""
    evidence = session.ledger.evidence(manifest.id)
    try:
        digest = copies.push_image(session, manifest, repository).digest
    except Blocked as error:
        # The image has to be there before it can be signed or scanned.
        copies.push_records(session, manifest, repository, evidence)
        sent = RegistryPlace(repository, manifest.tag, session.images).as_sent()
        if not sent:
            error.message += " Its evidence was pushed."
            raise
        return sent.digest, error
    copies.push_records(session, manifest, repository, evidence)
    return digest, None


def _signed(
    session: Session, signer: Signer, manifest: Manifest, pinned: ImageName, brought: Sequence[Signature]
) -> list[Signature]:
    """All signatures, old and new: publishing them again mends what two writers at once have cost cosign's tags."""
    repository = session.repository(pinned)
    copies.fetch_evidence(session, repository, manifest)
    known = [*signatures_in(session, repository).of_manifest(manifest.id), *brought]
    return [*known, *signer.sign_environment(manifest, pinned, known)]


def _can_be_pulled(repository: Repository, manifest: Manifest) -> bool:
    try:
        return repository.get(manifest.tag) is not None
    except Blocked:
        return False
