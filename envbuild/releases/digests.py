"""Finds the manifest of an image that is named by its digest, as a pod names it.

An image cannot contain its manifest's id, because that id is a hash over the image. But the image's permanent tag ends
with the id, so this module searches the tags.
"""

from contextlib import suppress

from envbuild.errors import BadInput
from envbuild.model.image import Image
from envbuild.model.labels import CELL_LABEL
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName, id_in_tag, permanent_tag
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import READS_AT_ONCE, Repository
from envbuild.releases.copies import fetch_manifest, permanent_tags
from envbuild.releases.registry_records import RemoteRecords
from envbuild.session import Session
from envbuild.tasks import in_parallel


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
    """The sets of tags to search in turn: the tag that the user gave, the tags of the image's cell, and the rest."""
    given = {name.tag} if name.tag and id_in_tag(name.tag) else set()
    listed = permanent_tags(repository)
    # The tag list may be out of date, so the home's own manifests are searched too.
    known = {manifest.tag for manifest in session.ledger.manifests() if manifest.content == image}
    cell = image.config.get("Labels", {}).get(CELL_LABEL, "")
    of_cell = {tag for tag in listed if tag == permanent_tag(cell, id_in_tag(tag) or "")}
    rest = (listed | known) - of_cell
    if not of_cell:
        # An image that was made elsewhere has no cell label.
        return [given, rest]
    return [given, of_cell | known, rest]


def _manifests_of(session: Session, repository: Repository, image: Image, tags: set[str]) -> list[Manifest]:
    records = RemoteRecords(session, repository)

    def read(tag: str) -> Manifest | None:
        manifest_id = id_in_tag(tag) or ""
        # The image that is searched for could be read. A tag that a policy blocks must name another image.
        with suppress(Blocked):
            if repository.image_at(tag) == image and records.has_manifest(manifest_id):
                return fetch_manifest(session, repository, manifest_id)
        return None

    found = in_parallel(read, sorted(tags), READS_AT_ONCE)
    return [manifest for manifest in found if manifest and manifest.content == image]


def _newest(session: Session, repository: Repository, manifests: list[Manifest]) -> Manifest:
    """Several manifests share one image if they differ only in their checks, or in how they access the cards."""
    *older, newest = sorted(manifests, key=lambda manifest: manifest.annotations.created)
    if older:
        others = ", ".join(str(repository.name.tagged(manifest.tag)) for manifest in older)
        session.progress.warn(f"Using {newest.label}, the newest manifest of this image. Older ones: {others}.")
    return newest
