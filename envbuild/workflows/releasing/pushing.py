"""Sends an environment to a repository: its image, its records and its signatures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from envbuild.errors import BadInput
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName
from envbuild.model.signature import Signature
from envbuild.places.registry import RegistryPlace
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases import copies
from envbuild.releases.signing.registry_signatures import at_named_origin, signatures_in
from envbuild.session import Session
from envbuild.workflows.signing.signer import Signer


@dataclass(frozen=True)
class Pushed:
    manifest: Manifest
    # The image's name with its pushed tag.
    ref: ImageName
    # The image's name with its digest.
    pinned: ImageName

    @classmethod
    def to(cls, repository: Repository, manifest: Manifest, digest: str) -> "Pushed":
        return cls(manifest, ref=repository.name.tagged(manifest.tag), pinned=replace(repository.name, digest=digest))


class _Upload(NamedTuple):
    digest: str
    # The registry's refusal to serve the image, if a policy requires a signature or a scan first.
    pull_refusal: Blocked | None


def open_repository(session: Session, text: str) -> Repository:
    """Opens a repository for writing. Its name must have no tag and no digest."""
    name = ImageName.parse(text)
    if name.tag or name.digest:
        hint = f"Give {name.repository}; envbuild chooses the tag. To move a channel, use `envbuild promote`."
        raise BadInput("bad-reference", f"'{text}' is not a bare repository: it has a tag or a digest.", hint)
    return session.repository(name).for_writing()


def push_manifest(
    session: Session,
    manifest: Manifest,
    repository: Repository,
    signer: Signer | None = None,
    *,
    with_own_signatures: bool = False,
) -> Pushed:
    """Pushes the environment, and signs it if there is a signer.

    An image that comes from another repository brings the signatures that it has there. The signatures in this home
    are pushed only with a signer, or with `with_own_signatures`.
    """
    signatures = at_named_origin(session, manifest.id, repository.name)
    if signer or with_own_signatures:
        signatures += session.ledger.signatures_of_manifest(manifest.id)
    upload = _push_image_and_records(session, manifest, repository)
    pushed = Pushed.to(repository, manifest, upload.digest)
    if signer:
        signatures = _sign(session, signer, pushed, signatures)
    signatures_in(session, repository).publish(upload.digest, signatures)

    if upload.pull_refusal:
        is_unblocked_by_signatures = bool(signatures) and _can_be_pulled(repository, manifest)
        if not is_unblocked_by_signatures:
            session.progress.warn(upload.pull_refusal.message)
    return pushed


def _push_image_and_records(session: Session, manifest: Manifest, repository: Repository) -> _Upload:
    evidence = session.ledger.evidence(manifest.id)
    try:
        digest = copies.push_image(session, manifest, repository).digest
    except Blocked as error:
        # The push goes on, because the image has to be in the registry before it can be signed or scanned.
        copies.push_records(session, manifest, repository, evidence)
        sent = RegistryPlace(repository, manifest.tag, session.images).as_sent()
        if not sent:
            error.message += " Its evidence was pushed."
            raise
        return _Upload(sent.digest, pull_refusal=error)
    copies.push_records(session, manifest, repository, evidence)
    return _Upload(digest, pull_refusal=None)


def _sign(session: Session, signer: Signer, pushed: Pushed, other_signatures: Sequence[Signature]) -> list[Signature]:
    """Signs what is not signed yet, and returns the old signatures with the new.

    Two writers at once can lose a signature from cosign's tags. Publishing the old signatures again repairs that.
    """
    manifest = pushed.manifest
    repository = session.repository(pushed.pinned)
    copies.fetch_evidence(session, repository, manifest)
    existing = [*signatures_in(session, repository).of_manifest(manifest.id), *other_signatures]
    return [*existing, *signer.sign_environment(manifest, pushed.pinned, existing)]


def _can_be_pulled(repository: Repository, manifest: Manifest) -> bool:
    try:
        return repository.get(manifest.tag) is not None
    except Blocked:
        return False
