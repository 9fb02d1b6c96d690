"""Writes the OCI archive of `export`: images, records, signatures and the inputs of a build."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from envbuild.model.evidence import Evidence
from envbuild.model.image import Image
from envbuild.model.signature import Signature
from envbuild.places.blobs import Blob, Descriptor
from envbuild.places.oci_layout import Layout
from envbuild.places.store import Copy, stored_blob
from envbuild.releases import copies
from envbuild.releases.exact_image import ExactImage
from envbuild.releases.export_file import FORMAT, Bundle, ChannelHistory, write_export
from envbuild.session import Session
from envbuild.workflows.exporting.image_sources import ImageSources
from envbuild.workflows.exporting.inputs import BuildInputs, store_build_inputs
from envbuild.workflows.exporting.selection import Selection, name_at_site
from envbuild.workflows.exporting.signatures import signatures_to_export


def export_archive(session: Session, selection: Selection, matrix_path: Path | None, path: Path) -> Bundle:
    """Writes the file, and returns its index. With `matrix_path`, the file also holds the inputs of that matrix."""
    sources = ImageSources(session, selection)
    for manifest in selection.manifests.values():
        # The signatures will come from the registry, and they name the evidence there.
        if repository := sources.repository_of(manifest):
            copies.fetch_evidence(session, repository, manifest)
    images = sources.images()
    packer = _Packer(left_out=sources.blobs_at_site())
    inputs = store_build_inputs(session, matrix_path) if matrix_path else BuildInputs()

    _pack_images(packer, selection, images)
    # Other tools need a name to choose among several images, so a base is listed only if there is no environment.
    _pack_inputs(session, packer, inputs, list_bases=not images)
    signatures = signatures_to_export(session, selection, sources, images)
    evidence = _all_evidence(session, selection)
    registry_manifests = {manifest_id: packer.add_bytes(image.remote.raw) for manifest_id, image in images.items()}
    signature_blobs = {manifest_id: packer.add_signatures(found) for manifest_id, found in signatures.items()}

    bundle = Bundle(
        format=FORMAT,
        manifests=[manifest.stored() for manifest in selection.manifests.values()],
        asked=selection.asked,
        evidence=evidence,
        channels=[
            ChannelHistory(name=name_at_site(channel), releases=releases)
            for channel, releases in selection.histories.items()
        ],
        published=registry_manifests,
        signatures=signature_blobs,
        without=[manifest.id for manifest in selection.at_site.values()],
        copies=list(packer.copies.values()),
        parts=packer.parts,
        inputs=inputs.locked_files,
        blobs={sha256: blob.descriptor.size for sha256, blob in packer.layout.blobs.items()},
    )
    with session.progress.task(f"writing {path}", sum(bundle.blobs.values())) as advance:
        write_export(path, bundle, packer.layout, advance)
    return bundle


class _Packer:
    """Collects the blobs of the archive, each once."""

    def __init__(self, left_out: set[str]) -> None:
        # The hashes of the blobs that the receiving site already has.
        self._left_out = left_out
        self.layout = Layout()
        # For each part of an image, the hash of the blob that holds it.
        self.parts: dict[str, str] = {}
        # By image id.
        self.copies: dict[str, Copy] = {}

    def add_bytes(self, data: bytes) -> str:
        """Returns the hash of the new blob."""
        blob = Blob.of(data)
        self.layout.add(blob)
        return blob.descriptor.sha256

    def add_signatures(self, signatures: Sequence[Signature]) -> list[str]:
        return [self.add_bytes(json.dumps(signature.compact()).encode()) for signature in signatures]

    def add_image(self, image: Image, blobs: Mapping[str, Blob], *, list_as: str | None) -> None:
        """With `list_as`, other tools can load the image under that name, unless some of its blobs are left out."""
        included = {part: blob for part, blob in blobs.items() if blob.descriptor.sha256 not in self._left_out}
        for part, blob in included.items():
            self.layout.add(blob)
            self.parts[part] = blob.descriptor.sha256
        self.copies[image.id] = Copy(content=image.id, config=self.parts[image.id], layers=image.layers)
        if list_as and len(included) == len(blobs):
            descriptors = {part: blob.descriptor for part, blob in blobs.items()}
            self.layout.list_image(image, descriptors, list_as)


def _pack_images(packer: _Packer, selection: Selection, images: Mapping[str, ExactImage]) -> None:
    for manifest_id, image in images.items():
        manifest = selection.manifests[manifest_id]
        name = manifest.image if manifest_id in selection.asked else None
        packer.add_image(manifest.content, image.blobs, list_as=name)


def _pack_inputs(session: Session, packer: _Packer, inputs: BuildInputs, *, list_bases: bool) -> None:
    for tag, base in inputs.bases.items():
        packer.add_image(base, session.images.read(base, base.parts), list_as=tag if list_bases else None)
    for sha256 in inputs.locked_files:
        descriptor = Descriptor(sha256, session.store.size(sha256), "none")
        packer.layout.add(stored_blob(session.store, descriptor))


def _all_evidence(session: Session, selection: Selection) -> list[Evidence]:
    evidence = []
    for manifest_id in selection.manifests:
        evidence += session.ledger.evidence(manifest_id)
    return evidence
