"""An image byte for byte as a registry holds it.

A signature or a pinned digest refers to these bytes. The same layers in another compression have another digest.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.places.blobs import Blob, Descriptor, decompressed, descriptors_in
from envbuild.places.registry import registry_manifest
from envbuild.places.repository import RemoteImage, Repository
from envbuild.places.store import Hasher, stored_blob
from envbuild.releases import copies
from envbuild.session import Session


@dataclass(frozen=True)
class ExactImage:
    remote: RemoteImage
    # The blob for each part of the image.
    blobs: Mapping[str, Blob]


def from_store(session: Session, manifest: Manifest) -> ExactImage:
    """The image as a push from this home would send it. This makes a backup of the image first."""
    image = manifest.content
    copies.make_backup(session, manifest)
    blobs = {}
    for part, blob in session.images.read(image, image.parts).items():
        is_config = part == image.id
        blobs[part] = blob if is_config else session.images.gzipped(part, blob)
    descriptors = {part: blob.descriptor for part, blob in blobs.items()}
    return ExactImage(registry_manifest(image, descriptors), blobs)


def from_registry(session: Session, manifest: Manifest, repository: Repository, remote: RemoteImage) -> ExactImage:
    """The image as the registry holds it. A blob that the store has too is read from the store."""

    def nearest(descriptor: Descriptor) -> Blob:
        if session.store.is_intact(descriptor.sha256):
            return stored_blob(session.store, descriptor)
        return repository.blob(descriptor)

    descriptors = descriptors_in(remote.data, manifest.content)
    return ExactImage(remote, {part: nearest(descriptor) for part, descriptor in descriptors.items()})


def listed_layers(remote: RemoteImage, image: Image) -> list[tuple[str, Descriptor]]:
    """Pairs each layer with the blob that `remote` lists for it. Raises ValueError if their numbers differ."""
    descriptors = [Descriptor.from_json(entry) for entry in remote.data["layers"]]
    return list(zip(image.layers, descriptors, strict=True))


def holds_layer(blob: Blob, layer: str) -> bool:
    """Whether the blob decompresses to that layer. This reads the whole blob."""
    tar = Hasher()
    try:
        for chunk in decompressed(blob.open(), blob.descriptor.compression):
            tar.update(chunk)
    except ValueError:
        return False
    return tar.sha256 == layer
