"""Keeps a manifest's image within reach: where it is to run, as a backup, and in a registry."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.evidence import Evidence
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.model.names import ImageName, id_in_tag
from envbuild.places.place import Place, copy
from envbuild.places.registry import RegistryPlace, Relative
from envbuild.places.registry_errors import Blocked, Transient
from envbuild.places.repository import RemoteImage, Repository
from envbuild.releases.registry_records import RemoteRecords
from envbuild.runners.runner import Runner
from envbuild.session import Session

# How many of a repository's images a push looks into, for layers that it need not send.
_MOST_RELATIVES = 6
# The errors with which a place turns down what it was sent.
_REJECTIONS = ("bad-load", "engine", "registry-error")
BROKEN_COPY_REMEDY = "Export or import that image, which mends the copy; or give it up with `gc --accept-loss`."


def sources(session: Session, manifest: Manifest) -> Iterator[Place]:
    """The nearest first."""
    yield session.images
    yield session.runner.place(manifest.image)
    for name in session.ledger.origins(manifest.id):
        yield RegistryPlace(session.repository(ImageName.parse(name)), manifest.tag, session.images)


def is_on_engine(session: Session, manifest: Manifest) -> bool:
    """Its permanent tag is mended, if the image is there without it."""
    place = session.runner.place(manifest.image)
    if place.missing(manifest.content):
        return False
    place.write(manifest.content, {})
    return True


def can_restore(session: Session, manifest: Manifest) -> bool:
    """Without changing anything. A registry is taken at its word."""
    if session.ledger.origins(manifest.id):
        return True
    lacking = session.images.missing(manifest.content)
    return not lacking or lacking.isdisjoint(session.runner.place(manifest.image).missing(manifest.content))


def ensure_image(session: Session, manifest: Manifest, runner: Runner | None = None) -> str:
    """Restores the image if it is gone, and returns the runner's name for it. It is never rebuilt."""
    session.ledger.note_used(manifest.id)
    return (runner or session.runner).obtain(StoredImage(session, manifest))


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
        manifest, repository = self.manifest, origin(self.session, self.manifest)
        if not repository:
            message = f"A cluster pulls its images from a registry, and {manifest.label} has not been pushed to one."
            raise Unavailable("not-pushed", message, f"Run `envbuild push {manifest.id[:12]} REPOSITORY` first.")
        return pinned_in(repository, manifest)


def pinned_in(repository: Repository, manifest: Manifest) -> ImageName:
    """By digest, once the image is seen to be whole there."""
    image, trouble = published(repository, manifest)
    if not image:
        raise Refused("missing-image", f"{trouble}.", f"Run `envbuild push {manifest.id[:12]} {repository.name}`.")
    return pinned_name(repository, image)


def origin(session: Session, manifest: Manifest) -> Repository | None:
    """The repository that the REF named, or else the last one that this home has pushed the image to."""
    name = session.named_origins.get(manifest.id) or next(reversed(session.ledger.origins(manifest.id)), None)
    return session.repository(ImageName.parse(name)) if name else None


def keep_copy(session: Session, manifest: Manifest) -> None:
    try:
        _copy(session, manifest, session.images, f"keeping a backup of {manifest.image}")
    except (Refused, Unavailable) as error:
        error.message = f"No backup of {manifest.label} could be kept. {error.message}"
        raise


def broken_copies(session: Session, manifest_ids: Iterable[str]) -> Iterator[str]:
    """Of backups whose records do not lead to all of their files. The files may well be there."""
    for manifest in filter(None, map(session.ledger.manifest, manifest_ids)):
        kept = session.images.copy_of(manifest.content.id)
        if kept and not all(map(session.images.descriptor, kept.parts)):
            yield f"A file of the backup of {manifest.label} is gone, or its record is."


def _copy(session: Session, manifest: Manifest, target: Place, title: str) -> None:
    image = manifest.content
    try:
        copy(image, sources(session, manifest), target, session.progress.task(title))
    except Unavailable as error:
        if error.code not in _REJECTIONS or isinstance(error, Transient):
            raise
        # Damage that left a file's time alone shows only now. Once it is known, that part comes from elsewhere.
        known = session.images.damage(image.parts)
        if session.images.damage(image.parts, reread=True) == known:
            raise
        copy(image, sources(session, manifest), target, session.progress.task(title))


def published(repository: Repository, manifest: Manifest) -> tuple[RemoteImage | None, str]:
    """The image under its permanent tag if it is whole, down to every blob; else what is wrong with it."""
    name = repository.name.tagged(manifest.tag)
    image = repository.for_platform(manifest.tag, manifest.platform)
    if not image:
        return None, f"{name} is not in the registry, or is hollow: its platform's manifest is gone"
    if missing := repository.missing_blobs(image):
        return None, f"{name} is hollow: the registry lacks {len(missing)} of its blobs, such as {missing[0]}"
    if repository.content(image) != manifest.content:
        return None, f"{name} is not the image that the manifest describes"
    return image, f"{name} is whole"


def push_image(session: Session, manifest: Manifest, repository: Repository) -> RemoteImage:
    """What the registry has already is not sent again."""
    name = repository.name.tagged(manifest.tag)
    place = RegistryPlace(repository, manifest.tag, session.images, lambda: _relatives(session, manifest, repository))
    try:
        _copy(session, manifest, place, f"pushing {name}")
        image, trouble = published(repository, manifest)
    except Blocked as error:
        error.message = f"{name} is there, but cannot be pulled. {error.message}"
        raise
    except EnvbuildError as error:
        if error.code == "missing-image":
            error.message = f"{published(repository, manifest)[1]}. {error.message}"
        raise
    if not image:
        raise Unavailable("registry-error", f"After the push, {trouble}.", "Check the registry's storage.")
    return image


def push_records(session: Session, manifest: Manifest, repository: Repository, evidence: Iterable[Evidence]) -> None:
    RemoteRecords(session, repository).publish(manifest, evidence)
    session.named_origins[manifest.id] = str(repository.name)
    if str(repository.name) not in session.ledger.origins(manifest.id):
        session.ledger.add_origin(manifest.id, str(repository.name))


def _relatives(session: Session, manifest: Manifest, repository: Repository) -> Iterator[Relative]:
    """Images in that registry which may share layers with this one, the likeliest first."""
    for name in _other_names(session, manifest):
        if name.registry == repository.name.registry:
            yield session.repository(name), name.digest or name.tag or "latest"

    for earlier in session.ledger.last_pushed(str(repository.name), _MOST_RELATIVES):
        if earlier.content.shared_depth(manifest.content):
            yield repository, earlier.tag

    # A new machine has no records, so it goes by the tags, and first by those of the same cell.
    cell = manifest.tag.rpartition("-")[0]
    tags = [tag for tag in sorted(repository.tags()) if id_in_tag(tag) and not tag.startswith("envbuild-")]
    for tag in sorted(tags, key=lambda tag: not tag.startswith(cell))[:_MOST_RELATIVES]:
        yield repository, tag


def _other_names(session: Session, manifest: Manifest) -> Iterable[ImageName]:
    """What the image and its base are called in registries."""
    base = manifest.annotations.base
    for name in session.ledger.origins(manifest.id):
        yield ImageName.parse(name).tagged(manifest.tag)
    if base and base.digest:
        yield replace(ImageName.parse(base.image), digest=base.digest)
    # The engine also knows the names that they were pulled from or pushed to, such as a mirror's.
    with suppress(Unavailable):
        if found := session.engine.inspect(base.local_tag if base else manifest.image):
            yield from map(ImageName.parse, found.repo_digests)


def fetch_manifest(session: Session, repository: Repository, manifest_id: str) -> Manifest:
    """Brings it from a registry into this home, and notes that its image is there. No layer is pulled."""
    records, ledger = RemoteRecords(session, repository), session.ledger
    known = ledger.manifests(manifest_id)
    if len(known) == 1:
        if str(repository.name) not in ledger.origins(known[0].id) and records.has_manifest(manifest_id):
            ledger.add_origin(known[0].id, str(repository.name))
        return known[0]
    manifest = records.manifest(manifest_id)
    ledger.add_remote_manifest(manifest, str(repository.name))
    return manifest


def fetch_evidence(session: Session, repository: Repository, manifest: Manifest) -> None:
    if new := new_evidence(session, repository, manifest):
        session.ledger.add_received_evidence(new)


def new_evidence(session: Session, repository: Repository, manifest: Manifest) -> list[Evidence]:
    """What the registry has beyond this home. It warns of results that were removed there."""
    records = RemoteRecords(session, repository)
    for name in records.removed_results(manifest.id):
        session.progress.warn(f"{name} was removed from the registry. That result may have been a failure.")
    return records.evidence(manifest.id, session.ledger.evidence(manifest.id))


def pinned_name(repository: Repository, image: RemoteImage) -> ImageName:
    return replace(repository.name, digest=image.digest)
