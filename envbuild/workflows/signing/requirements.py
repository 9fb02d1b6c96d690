"""Refuses an image or a REF that no trusted key has signed."""

from envbuild.errors import Refused
from envbuild.model.manifest import Manifest
from envbuild.model.trust import Keys
from envbuild.places.repository import Repository
from envbuild.releases.signing.registry_signatures import signatures_in
from envbuild.releases.signing.verifier import Verifier
from envbuild.session import Session
from envbuild.workflows.reading.refs import channel_of, in_registry, release_at
from envbuild.workflows.signing.signed_channel import SignedChannel

_USE_A_FIXED_NAME = "Name the environment by its id or its tag."


def require_signed_image(verifier: Verifier, repository: Repository, manifest: Manifest, digest: str) -> None:
    if not verifier.has_signed_digest(repository, digest, manifest.id):
        raise unsigned_image(manifest, str(repository.name), digest)


def unsigned_image(manifest: Manifest, repository: str, digest: str | None = None) -> Refused:
    as_digest = f" as {repository}@{digest}" if digest else ""
    message = f"The image of {manifest.label} is not signed by a trusted key{as_digest}."
    hint = f"If you trust the image, run `envbuild push {manifest.id[:12]} {repository} --sign KEY`."
    return Refused("unsigned-image", message, hint)


def require_signed_ref(session: Session, keys: Keys, verifier: Verifier, ref: str, manifest: Manifest) -> None:
    """Anyone who may push to the registry can make a channel or a digest lead to another manifest.

    So those two kinds of REF need a signature. An id and a pushed tag need none, because they contain the manifest id.
    """
    if keys.vouch:
        return
    if channel := channel_of(session, ref):
        _require_signed_release(SignedChannel(channel, verifier), keys, ref)
        return

    name = in_registry(ref, manifest)
    if not name or not name.digest:
        return
    if name.tag == manifest.tag or session.ledger.is_made_here(manifest):
        return
    registry_signatures = signatures_in(session, session.repository(name))
    if not verifier.has_signed(registry_signatures.find, "image", manifest.id):
        message = f"{name} leads to {manifest.label}, which no trusted key has signed."
        raise Refused("unsigned-image", message, _USE_A_FIXED_NAME)


def _require_signed_release(signed_channel: SignedChannel, keys: Keys, ref: str) -> None:
    release = release_at(signed_channel.channel, ref)
    if signed_channel.history.has(release):
        return
    if keys.sign and release in signed_channel.releases_made_here():
        return
    raise signed_channel.refusal(release, f"{_USE_A_FIXED_NAME} {signed_channel.how_to_sign_history}")
