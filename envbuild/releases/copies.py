"""Copies a manifest's image to where it is needed: to a runner, into the home as a backup, or to a registry."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.evidence import Evidence
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.model.names import RECORD_TAG_PREFIX, ImageName, id_in_tag
from envbuild.places.place import Place, copy
from envbuild.places.registry import RegistryPlace, Relative
from envbuild.places.registry_errors import Blocked, Transient
from envbuild.places.repository import RemoteImage, Repository
from envbuild.releases.registry_records import RemoteRecords
from envbuild.runners.runner import Runner
from envbuild.session import Session

# A push looks into this many of the repository's images, to find layers that it need not send.
_MAX_RELATIVES = 6
# The error codes with which a place rejects what it was sent.
_REJECTIONS = ("bad-load", "engine", "registry-error")
BROKEN_BACKUP_REMEDY = (
    "Export or import that image to repair its backup. To do without the backup, run `envbuild gc --accept-loss`."
)


def sources(session: Session, manifest: Manifest) -> Iterator[Place]:
    """The places that may have the image, the nearest first: the home, the engine, and then the registries."""
    yield session.images
    yield session.runner.place(manifest.image)
    for name in session.ledger.origins(manifest.id):
        yield RegistryPlace(session.repository(ImageName.parse(name)), manifest.tag, session.images)


def is_on_engine(session: Session, manifest: Manifest) -> bool:
    """Whether the engine has the image. If the image has lost its permanent tag there, the tag is added again."""
    place = session.runner.place(manifest.image)
    if place.missing(manifest.content):
        return False
    place.write(manifest.content, {})
    return True


def can_restore(session: Session, manifest: Manifest) -> bool:
    """Whether the image could be restored. It changes nothing, and assumes that a pushed image is still there."""
    if session.ledger.origins(manifest.id):
        return True
    missing_in_home = session.images.missing(manifest.content)
    if not missing_in_home:
        return True
    missing_on_engine = session.runner.place(manifest.image).missing(manifest.content)
    return missing_in_home.isdisjoint(missing_on_engine)


def ensure_image(session: Session, manifest: Manifest, runner: Runner | None = None) -> str:
    """Restores the image if it is gone, and returns the runner's name for it. An image is never rebuilt."""
    session.ledger.note_used(manifest.id)
    runner = runner or session.runner
    return runner.obtain(StoredImage(session, manifest))


@dataclass(frozen=True)
class StoredImage:
    """A manifest's image, as a runner's `ImageSource`."""

    session: Session
    manifest: Manifest

    @property
    def name(self) -> str:
        return self.manifest.image

    @property
    def content(self) -> Image:
        return self.manifest.content

    def copy_to(self, place: Place) -> None:
        try:
            _copy(self.session, self.manifest, place, f"restoring {self.manifest.label}")
        except (Refused, Unavailable) as error:
            if error.code == "missing-image":
                error.message = f"The image of {self.manifest.label} is not on the engine. {error.message}"
            raise

    def pinned(self) -> ImageName:
        """The image's name by digest in a registry, from which a cluster can pull it."""
        manifest = self.manifest
        repository = origin(self.session, manifest)
        if not repository:
            message = f"A cluster pulls its images from a registry, and {manifest.label} has not been pushed to one."
            raise Unavailable("not-pushed", message, f"Run `envbuild push {manifest.id[:12]} REPOSITORY` first.")
        return pinned_in(repository, manifest)


def pinned_in(repository: Repository, manifest: Manifest) -> ImageName:
    """The image's name by digest. It is an error if the repository lacks any part of the image."""
    image, status = check_published(repository, manifest)
    if not image:
        raise Refused("missing-image", f"{status}.", f"Run `envbuild push {manifest.id[:12]} {repository.name}`.")
    return pinned_name(repository, image)


def pinned_name(repository: Repository, image: RemoteImage) -> ImageName:
    return replace(repository.name, digest=image.digest)


def origin(session: Session, manifest: Manifest) -> Repository | None:
    """The repository that the user named for this image, or else the last one that it is known to be in."""
    name = session.named_origins.get(manifest.id)
    if not name:
        origins = session.ledger.origins(manifest.id)
        if not origins:
            return None
        name = origins[-1]
    return session.repository(ImageName.parse(name))


def make_backup(session: Session, manifest: Manifest) -> None:
    """Makes a backup: a complete copy of the image in the home."""
    try:
        _copy(session, manifest, session.images, f"keeping a backup of {manifest.image}")
    except (Refused, Unavailable) as error:
        error.message = f"Cannot make a backup of the image of {manifest.label}. {error.message}"
        raise


def broken_backups(session: Session, manifest_ids: Iterable[str]) -> Iterator[str]:
    """A message for each backup whose records do not lead to all of its files. The files may still be there."""
    for manifest_id in manifest_ids:
        manifest = session.ledger.manifest(manifest_id)
        if not manifest:
            continue
        backup = session.images.backup_of(manifest.content.id)
        if backup and not all(session.images.descriptor(part) for part in backup.parts):
            yield f"The backup of the image of {manifest.label} has lost a file, or the record of a file."


def _copy(session: Session, manifest: Manifest, target: Place, title: str) -> None:
    def attempt() -> None:
        copy(manifest.content, sources(session, manifest), target, session.progress.task(title))

    try:
        attempt()
    except Unavailable as error:
        is_rejection = error.code in _REJECTIONS and not isinstance(error, Transient)
        if not (is_rejection and _finds_new_damage(session, manifest.content)):
            raise
        # The store now knows which part is damaged, so that part comes from another source.
        attempt()


def _finds_new_damage(session: Session, image: Image) -> bool:
    """Hashes the image's stored files again. That finds damage which has not changed a file's modification time."""
    known_damage = session.images.missing_or_damaged(image.parts)
    return session.images.missing_or_damaged(image.parts, reread=True) != known_damage


class Published(NamedTuple):
    # None if the repository does not have the complete image.
    image: RemoteImage | None
    # What was found, as a sentence without a full stop.
    status: str


def check_published(repository: Repository, manifest: Manifest) -> Published:
    """Checks that the manifest's permanent tag names the right image, and that the registry has every blob of it."""
    name = repository.name.tagged(manifest.tag)
    image = repository.for_platform(manifest.tag, manifest.platform)
    if not image:
        return Published(None, f"{name} is not in the registry, or its image for {manifest.platform} is missing")
    if missing := repository.missing_blobs(image):
        detail = f"the registry lacks {len(missing)} of its blobs, such as {missing[0]}"
        return Published(None, f"{name} has missing layers: {detail}")
    if repository.content(image) != manifest.content:
        return Published(None, f"{name} is not the image that the manifest describes")
    return Published(image, f"{name} is complete")


def push_image(session: Session, manifest: Manifest, repository: Repository) -> RemoteImage:
    """Sends the parts that the registry lacks, and then checks that the image is complete there."""
    name = repository.name.tagged(manifest.tag)
    place = RegistryPlace(
        repository, manifest.tag, session.images, relatives=lambda: _relatives(session, manifest, repository)
    )
    try:
        _copy(session, manifest, place, f"pushing {name}")
        image, status = check_published(repository, manifest)
    except Blocked as error:
        error.message = f"{name} is there, but cannot be pulled. {error.message}"
        raise
    except EnvbuildError as error:
        if error.code == "missing-image":
            error.message = f"{check_published(repository, manifest).status}. {error.message}"
        raise
    if not image:
        raise Unavailable("registry-error", f"After the push, {status}.", "Check the registry's storage.")
    return image


def push_records(session: Session, manifest: Manifest, repository: Repository, evidence: Iterable[Evidence]) -> None:
    """Writes the manifest and its evidence to the registry, and records in the home that the image is there."""
    RemoteRecords(session, repository).publish(manifest, evidence)
    session.named_origins[manifest.id] = str(repository.name)
    if str(repository.name) not in session.ledger.origins(manifest.id):
        session.ledger.add_origin(manifest.id, str(repository.name))


def _relatives(session: Session, manifest: Manifest, repository: Repository) -> Iterator[Relative]:
    """Images in that registry which may share layers with this one, the likeliest first."""
    for name in _other_names(session, manifest):
        if name.registry == repository.name.registry:
            yield session.repository(name), name.digest or name.tag or "latest"

    for earlier in session.ledger.last_pushed(str(repository.name), _MAX_RELATIVES):
        if earlier.content.shared_depth(manifest.content):
            yield repository, earlier.tag

    # A new machine has no records, so the tag list is used too.
    cell = manifest.tag.rpartition("-")[0]
    same_cell_first = sorted(permanent_tags(repository), key=lambda tag: (not tag.startswith(cell), tag))
    for tag in same_cell_first[:_MAX_RELATIVES]:
        yield repository, tag


def permanent_tags(repository: Repository) -> set[str]:
    """The listed tags of environments' images. Each ends with the start of a manifest's id."""
    return {tag for tag in repository.tags() if id_in_tag(tag) and not tag.startswith(RECORD_TAG_PREFIX)}


def _other_names(session: Session, manifest: Manifest) -> Iterable[ImageName]:
    """The names that the image and its base have in registries."""
    base = manifest.annotations.base
    for name in session.ledger.origins(manifest.id):
        yield ImageName.parse(name).tagged(manifest.tag)
    if base and base.digest:
        yield replace(ImageName.parse(base.image), digest=base.digest)
    # The engine also knows where an image was pulled from or pushed to, such as a mirror.
    local_name = base.local_tag if base else manifest.image
    with suppress(Unavailable):
        if inspected := session.engine.inspect(local_name):
            yield from map(ImageName.parse, inspected.repo_digests)


def fetch_manifest(session: Session, repository: Repository, manifest_id: str) -> Manifest:
    """The manifest with that id or start of an id, from the home if possible, and else from the registry.

    The home keeps the manifest, and records that its image is in the repository. No layer is pulled.
    """
    records = RemoteRecords(session, repository)
    ledger = session.ledger
    name = str(repository.name)
    matches = ledger.manifests(manifest_id)
    if len(matches) != 1:
        manifest = records.manifest(manifest_id)
        ledger.add_remote_manifest(manifest, name)
        return manifest

    manifest = matches[0]
    if name not in ledger.origins(manifest.id) and records.has_manifest(manifest_id):
        ledger.add_origin(manifest.id, name)
    return manifest


def fetch_evidence(session: Session, repository: Repository, manifest: Manifest) -> None:
    if new := new_evidence(session, repository, manifest):
        session.ledger.add_received_evidence(new)


def new_evidence(session: Session, repository: Repository, manifest: Manifest) -> list[Evidence]:
    """The evidence that the registry has and this home lacks. It warns of results that were deleted there."""
    records = RemoteRecords(session, repository)
    for name in records.removed_results(manifest.id):
        session.progress.warn(f"{name} was removed from the registry. That result may have been a failure.")
    return records.evidence(manifest.id, session.ledger.evidence(manifest.id))
