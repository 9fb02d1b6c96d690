"""Finds the manifest of an image that is named by its digest, as a pod names it.

An image cannot hold its manifest's id, which is a hash over the image. Its permanent tag does.
"""

from contextlib import suppress

from envbuild.errors import BadInput
from envbuild.model.image import Image
from envbuild.model.labels import CELL_LABEL
from envbuild.model.manifest import Manifest
from envbuild.model.names import RECORD_TAG_PREFIX, ImageName, id_in_tag, permanent_tag
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import Repository
from envbuild.releases.copies import fetch_manifest
from envbuild.releases.registry_records import RemoteRecords
from envbuild.session import Session
from envbuild.tasks import in_parallel

_READS_AT_ONCE = 8


def manifest_at(session: Session, name: ImageName) -> Manifest:
    assert name.digest
    repository = session.repository(name)
    image = repository.image_at(name.digest)
    if not image:
        raise BadInput("unknown-ref", f"{repository.name} has no image {name.digest}.", "Check the digest.")

    for tags in _likely_tags(session, repository, name, image):
        if manifests := _manifests_of(session, repository, image, tags):
            return _newest(session, repository, manifests)
    hint = f"If it was pushed minutes ago, give its tag too. `envbuild capture {name}` records an image made elsewhere."
    raise BadInput("unknown-ref", f"{repository.name} has no manifest for the image {name.digest}.", hint)


def _likely_tags(session: Session, repository: Repository, name: ImageName, image: Image) -> list[set[str]]:
    """The tag that was given; those of the image's cell; and all others, for an image with no label."""
    given = {name.tag} if name.tag and id_in_tag(name.tag) else set()
    listed = {tag for tag in repository.tags() if id_in_tag(tag) and not tag.startswith(RECORD_TAG_PREFIX)}
    # The tag list may be out of date.
    known = {manifest.tag for manifest in session.ledger.manifests() if manifest.content == image}
    cell = image.config.get("Labels", {}).get(CELL_LABEL, "")
    of_cell = {tag for tag in listed if tag == permanent_tag(cell, id_in_tag(tag) or "")}
    return [given, of_cell | known if of_cell else set(), (listed | known) - of_cell]


def _manifests_of(session: Session, repository: Repository, image: Image, tags: set[str]) -> list[Manifest]:
    records = RemoteRecords(session, repository)

    def read(tag: str) -> Manifest | None:
        manifest_id = id_in_tag(tag) or ""
        # A policy that blocks this tag's image would have blocked ours, if they were the same.
        with suppress(Blocked):
            if repository.image_at(tag) == image and records.has_manifest(manifest_id):
                return fetch_manifest(session, repository, manifest_id)
        return None

    found = in_parallel(read, sorted(tags), _READS_AT_ONCE)
    return [manifest for manifest in found if manifest and manifest.content == image]


def _newest(session: Session, repository: Repository, manifests: list[Manifest]) -> Manifest:
    """Manifests share an image if they differ only in their checks, or in how they reach the cards."""
    *older, newest = sorted(manifests, key=lambda manifest: manifest.annotations.created)
    if older:
        others = ", ".join(str(repository.name.tagged(manifest.tag)) for manifest in older)
        session.progress.warn(f"Taking {newest.label}, the newest manifest of this image. It is also {others}.")
    return newest
