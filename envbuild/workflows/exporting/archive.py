"""Writes the OCI archive of `export`: images, records, signatures and the inputs of a build."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from envbuild import files
from envbuild.errors import Refused, Unavailable, overall_error
from envbuild.matrix.load import load_matrix
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.places.blobs import Blob, Descriptor
from envbuild.places.oci_layout import Layout
from envbuild.places.place import copy
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import RemoteImage, Repository
from envbuild.places.store import Copy
from envbuild.releases import copies, exact_image
from envbuild.releases.exact_image import ExactImage
from envbuild.releases.export_file import FORMAT, Bundle, ChannelHistory, write_export
from envbuild.session import Session
from envbuild.workflows.exporting.selection import Selection, name_at_site, select
from envbuild.workflows.exporting.signatures import signatures_to_carry
from envbuild.workflows.lock import LockOptions, lock_cells
from envbuild.workflows.reading.refs import in_registry
from envbuild.workflows.rendering.outcome import outcomes_for


def export_archive(
    session: Session,
    refs: Sequence[str],
    path: Path,
    *,
    evidence_only: bool,
    inputs: Path | None,
    without: Sequence[str],
    keep: int | None,
) -> Bundle:
    """`keep` limits how many rollback targets of a channel have their image carried."""
    with session.using_store():
        selection = select(session, refs, without, evidence_only=evidence_only, keep=keep)
        at_site = selection.at_site
        registries = _Registries(session, selection.repositories)
        for manifest in selection.manifests.values():
            # Its signatures come from there, and name that evidence.
            if repository := registries.of(manifest):
                copies.fetch_evidence(session, repository, manifest)
        images = _images(session, selection, registries)
        left_out = {blob for one, manifest in at_site.items() for blob in registries.layer_blobs(one, manifest)}
        bases, locked_files = _inputs(session, inputs) if inputs else ({}, [])

        packer = _Packer(left_out)
        for manifest_id, image in images.items():
            manifest = selection.manifests[manifest_id]
            packer.add_image(manifest.content, image.blobs, manifest.image if manifest_id in selection.asked else None)
        for tag, base in bases.items():
            # Other tools take an archive of several images only with a name, so they are shown what was asked for.
            packer.add_image(base, session.images.read(base, base.parts), None if images else tag)
        for sha256 in locked_files:
            packer.layout.add(_stored_file(session, sha256))
        signatures = signatures_to_carry(session, selection, registries.of, images)

        bundle = Bundle(
            format=FORMAT,
            manifests=[manifest.stored() for manifest in selection.manifests.values()],
            asked=selection.asked,
            evidence=[record for manifest_id in selection.manifests for record in session.ledger.evidence(manifest_id)],
            channels=[
                ChannelHistory(name=name_at_site(channel), releases=releases)
                for channel, releases in selection.histories.items()
            ],
            published={manifest_id: packer.add(image.remote.raw) for manifest_id, image in images.items()},
            signatures={
                manifest_id: [packer.add(json.dumps(one.compact()).encode()) for one in of_manifest]
                for manifest_id, of_manifest in signatures.items()
            },
            without=[manifest.id for manifest in at_site.values()],
            copies=list(packer.copies.values()),
            parts=packer.parts,
            inputs=locked_files,
            blobs={sha256: blob.descriptor.size for sha256, blob in packer.layout.blobs.items()},
        )
        with session.progress.task(f"writing {path}", sum(bundle.blobs.values())) as advance:
            write_export(path, bundle, packer.layout, advance)
    return bundle


class _Registries:
    """An image is carried in the bytes that its registry has, so that signatures and pins hold at the site."""

    def __init__(self, session: Session, named: Mapping[str, Repository]) -> None:
        self._session, self._named = session, named

    def of(self, manifest: Manifest) -> Repository | None:
        """One that no REF has named may be down, and then costs a warning."""
        if manifest.id in self._named:
            return self._named[manifest.id]
        origin = copies.origin(self._session, manifest)
        if origin and self._session.once.do(("answers", origin.name), partial(self._answers, origin)):
            return origin
        return None

    def _answers(self, repository: Repository) -> bool:
        probe = Repository(repository.name, self._session.progress)
        probe.be_brief()
        try:
            probe.has_tag("envbuild-ping")
        except Unavailable as error:
            what = f"The export may lack the digests and the signatures that {repository.name} has."
            self._session.progress.warn(f"{what} {error.message}")
            return False
        return True

    def _published(self, manifest: Manifest, repository: Repository | None) -> RemoteImage | None:
        if not repository:
            return None
        try:
            image, trouble = copies.published(repository, manifest)
        except Blocked as error:
            image, trouble = None, f"{manifest.label} cannot be pulled: {error.message.rstrip('.')}"
        if not image:
            self._session.progress.warn(f"{trouble}. A copy from elsewhere may have another digest.")
        return image

    def image(self, manifest: Manifest) -> ExactImage:
        stored = None if manifest.id in self._named else exact_image.from_store(self._session, manifest)
        repository = self.of(manifest)
        remote = self._published(manifest, repository)
        if not (repository and remote):
            return stored or exact_image.from_store(self._session, manifest)
        # A channel on an engine is signed for the store's bytes.
        if stored and self._is_signed_here(manifest, stored.remote) and not self._is_signed_here(manifest, remote):
            return stored
        return exact_image.from_registry(self._session, manifest, repository, remote)

    def _is_signed_here(self, manifest: Manifest, image: RemoteImage) -> bool:
        return any(one.is_about(image.digest) for one in self._session.ledger.signatures("image", manifest.id))

    def layer_blobs(self, ref: str, manifest: Manifest) -> set[str]:
        """The hashes of the layers as an earlier export has carried them."""
        name = in_registry(ref, manifest)
        remote = self._published(manifest, self._session.repository(name) if name else self.of(manifest))
        if remote:
            return {descriptor.sha256 for _, descriptor in exact_image.listed_layers(remote, manifest.content)}
        # The image itself may be long gone. A layer that the store lacks is in no image that is exported from it.
        stored = map(self._session.images.descriptor, manifest.layers)
        return {descriptor.sha256 for descriptor in stored if descriptor}


def _images(session: Session, selection: Selection, registries: _Registries) -> dict[str, ExactImage]:
    images = {}
    for manifest_id, manifest in selection.manifests.items():
        if manifest_id in selection.required:
            copies.keep_copy(session, manifest)
            images[manifest_id] = registries.image(manifest)
        elif manifest_id in selection.wanted:
            try:
                images[manifest_id] = registries.image(manifest)
            except (Refused, Unavailable) as error:
                if error.code != "missing-image":
                    raise
                session.progress.warn(f"The site will not be able to roll back to {manifest.label}. {error.message}")
    return images


class _Packer:
    """Holds each blob once, and none that is left out."""

    def __init__(self, left_out: set[str]) -> None:
        self._left_out = left_out
        self.layout = Layout()
        self.parts: dict[str, str] = {}
        self.copies: dict[str, Copy] = {}

    def add(self, data: bytes) -> str:
        blob = Blob.of(data)
        self.layout.add(blob)
        return blob.descriptor.sha256

    def add_image(self, image: Image, blobs: Mapping[str, Blob], name: str | None) -> None:
        """With a name, other tools see it too."""
        carried = {part: blob for part, blob in blobs.items() if blob.descriptor.sha256 not in self._left_out}
        for part, blob in carried.items():
            self.layout.add(blob)
            self.parts[part] = blob.descriptor.sha256
        self.copies[image.id] = Copy(content=image.id, config=self.parts[image.id], layers=image.layers)
        if name and len(carried) == len(blobs):
            self.layout.list_image(image, {part: blob.descriptor for part, blob in blobs.items()}, name)


def _stored_file(session: Session, sha256: str) -> Blob:
    descriptor = Descriptor(sha256, session.store.size(sha256), "none")
    return Blob(descriptor, partial(files.file_chunks, session.store.path(sha256)))


def _inputs(session: Session, matrix_path: Path) -> tuple[dict[str, Image], list[str]]:
    """The bases by their tags, and the hashes of the files, that an offline rebuild needs."""
    matrix = load_matrix(matrix_path)
    outcomes = outcomes_for(matrix, only=())
    lock_cells(session, matrix, outcomes, LockOptions(locked=True))
    if error := overall_error([(outcome.cell.name, outcome.error) for outcome in outcomes]):
        raise error
    cells = [outcome.locked for outcome in outcomes if outcome.locked]

    bases = {}
    for tag in sorted({cell.foundation.base.local_tag for cell in cells}):
        if found := session.engine.inspect(tag):
            shown = session.progress.task(f"keeping a backup of {tag}")
            copy(found.content, [session.runner.place(tag)], session.images, shown)
            bases[tag] = found.content
    return bases, sorted({file.sha256 for cell in cells for file in cell.files})
