"""Keeps a manifest's image within reach: on an engine, as a second copy, and in a registry."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace

from envbuild.engine.client import Engine, Image
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.manifest import Content, Manifest
from envbuild.model.names import ImageName
from envbuild.places.repository import RemoteImage, Repository
from envbuild.places.store import Copy
from envbuild.releases.registry_records import RemoteRecords
from envbuild.session import Session


def find_image(engine: Engine, manifest: Manifest) -> Image | None:
    """The image under its permanent tag, which is mended if the image is there without it."""
    content = manifest.content.id
    if image := engine.holding(manifest.image, content):
        return image
    if manifest.annotations.docker_id and (image := engine.holding(manifest.annotations.docker_id, content)):
        engine.tag(image.id, manifest.image)
    return image


def ensure_image(session: Session, manifest: Manifest, engine: Engine | None = None) -> None:
    """Restores the image if it is gone. It is never rebuilt."""
    engine = engine or session.engine
    if find_image(engine, manifest):
        return
    failures: list[EnvbuildError] = []
    for copy_or_repository in _other_places(session, manifest, engine):
        try:
            with session.progress.task(f"restoring {manifest.label}"):
                if isinstance(copy_or_repository, Copy):
                    session.copies.restore(engine, copy_or_repository, session.temporary_tag(), manifest.image)
                else:
                    _pull(engine, manifest, copy_or_repository)
            return
        except (Refused, Unavailable) as error:
            failures.append(error)
    why = " ".join(failure.message for failure in failures) or "No second copy or registry of it is known here."
    kind = Unavailable if any(isinstance(failure, Unavailable) for failure in failures) else Refused
    hint = "Import an export of it, or name it by a tag that it was pushed to."
    raise kind("missing-image", f"The image of {manifest.label} is not on the engine. {why}", hint)


def _other_places(session: Session, manifest: Manifest, engine: Engine) -> Iterator[Copy | ImageName]:
    if copy := session.copies.find(manifest.content.id):
        yield copy
    yield from (ImageName.parse(origin).tagged(manifest.tag) for origin in session.ledger.origins(manifest.id))
    with suppress(Unavailable):
        if not copy and session.engine.endpoint != engine.endpoint and find_image(session.engine, manifest):
            yield keep_copy(session, manifest)


def _pull(engine: Engine, manifest: Manifest, name: ImageName) -> None:
    engine.pull(name, manifest.platform)
    with engine.temporary_tag(str(name)) if str(name) != manifest.image else nullcontext():
        if not engine.holding(str(name), manifest.content.id):
            raise Refused("drift", f"{name} is not the image that the manifest describes.")
        engine.tag(str(name), manifest.image)


def keep_copy(session: Session, manifest: Manifest) -> Copy:
    copy = session.copies.find(manifest.content.id)
    if copy and not session.copies.damage(copy):
        return copy
    ensure_image(session, manifest)
    return keep_content(session, manifest.image, manifest.content)


def keep_content(session: Session, image: str, content: Content) -> Copy:
    def keep() -> Copy:
        with session.progress.task(f"keeping a second copy of {image}"):
            return session.copies.keep(session.engine, image, content)

    return session.once.do(("copy", content.id), keep)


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


def publish(session: Session, manifest: Manifest, repository: Repository) -> RemoteImage:
    """Image, manifest and evidence. What the registry has already is not sent again."""
    image, trouble = published(repository, manifest)
    if not image:
        try:
            ensure_image(session, manifest)
        except EnvbuildError as error:
            error.message = f"{trouble}. {error.message}"
            raise
        name = repository.name.tagged(manifest.tag)
        with session.engine.temporary_tag(str(name)) if str(name) != manifest.image else nullcontext():
            session.engine.tag(manifest.image, str(name))
            with session.progress.task(f"pushing {name}"):
                session.engine.push(name)
        image, trouble = published(repository, manifest)
        if not image:
            raise Unavailable("registry-error", f"After the push, {trouble}.", "Check the registry's storage.")
    top = repository.get(manifest.tag)
    if top and top.digest != image.digest:
        # A registry's clean-up deletes the children of a tagged index, so the tag goes on the child.
        repository.put(manifest.tag, image)
    RemoteRecords(repository).publish(manifest, session.ledger.evidence(manifest.id))
    if str(repository.name) not in session.ledger.origins(manifest.id):
        session.ledger.add_origin(manifest.id, str(repository.name))
    return image


def fetch_records(session: Session, repository: Repository, manifest_id: str) -> Manifest:
    """Bring a manifest and its evidence from a registry into this home. No layer is pulled."""
    records, ledger = RemoteRecords(repository), session.ledger
    known = ledger.manifests(manifest_id)
    if len(known) == 1 and not records.has_manifest(manifest_id):
        return known[0]
    manifest = known[0] if len(known) == 1 else records.manifest(manifest_id)
    evidence = records.evidence(manifest.id, ledger.evidence(manifest.id))
    with ledger.db.transaction():
        ledger.add_manifest(manifest)
        ledger.add_evidence(evidence)
        ledger.add_origin(manifest.id, str(repository.name))
    return manifest


def pinned_name(repository: Repository, image: RemoteImage) -> ImageName:
    return replace(repository.name, digest=image.digest)
