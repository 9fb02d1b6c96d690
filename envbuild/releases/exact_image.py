"""An image byte for byte as a registry holds it. A signature or a pin names these bytes, and not the content."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from envbuild import files
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.places.blobs import Blob, Descriptor, decompressed, descriptors_in
from envbuild.places.registry import registry_manifest
from envbuild.places.repository import RemoteImage, Repository
from envbuild.places.store import Hasher
from envbuild.releases import copies
from envbuild.session import Session


@dataclass(frozen=True)
class ExactImage:
    remote: RemoteImage
    # By part.
    blobs: Mapping[str, Blob]


def from_store(session: Session, manifest: Manifest) -> ExactImage:
    """As a push from this home would send it. That makes a backup."""
    image, store = manifest.content, session.images
    copies.keep_copy(session, manifest)
    stored = store.read(image, image.parts)
    blobs = {part: blob if part == image.id else store.gzipped(part, blob) for part, blob in stored.items()}
    return ExactImage(registry_manifest(image, {part: blob.descriptor for part, blob in blobs.items()}), blobs)


def from_registry(session: Session, manifest: Manifest, repository: Repository, remote: RemoteImage) -> ExactImage:
    """What the store has in the same bytes is not downloaded."""

    def nearest(descriptor: Descriptor) -> Blob:
        if session.store.is_intact(descriptor.sha256):
            return Blob(descriptor, partial(files.file_chunks, session.store.path(descriptor.sha256)))
        return repository.blob(descriptor)

    descriptors = descriptors_in(remote.data, manifest.content)
    return ExactImage(remote, {part: nearest(descriptor) for part, descriptor in descriptors.items()})


def listed_layers(remote: RemoteImage, image: Image) -> list[tuple[str, Descriptor]]:
    """Each layer with the blob that is said to hold it. Raises ValueError unless there are as many of both."""
    return list(zip(image.layers, map(Descriptor.from_json, remote.data["layers"]), strict=True))


def holds_layer(blob: Blob, layer: str) -> bool:
    """It reads the whole blob."""
    tar = Hasher()
    with suppress(ValueError):
        for chunk in decompressed(blob.open(), blob.descriptor.compression):
            tar.update(chunk)
        return tar.sha256 == layer
    return False
