"""A tag in a registry as a place."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from envbuild.model.image import Image
from envbuild.places.blobs import DOCKER_MANIFEST, OCI_MANIFEST, Blob, Descriptor, descriptors_in, manifest_of
from envbuild.places.repository import RemoteImage, Repository
from envbuild.places.store import StorePlace
from envbuild.tasks import in_parallel

# An image that may share layers with the one being pushed: a repository of the same registry, and a tag or a digest.
Relative = tuple[Repository, str]

_UPLOADS_AT_ONCE = 4


class _Location(NamedTuple):
    """Where in the registry a part is."""

    repository: Repository
    descriptor: Descriptor


@dataclass
class RegistryPlace:
    repository: Repository
    tag: str
    # Layers that are not gzip are compressed again in the home's store.
    home: StorePlace
    # A registry knows a layer only by its compressed digest. These images may show it for layers that others pushed.
    relatives: Callable[[], Iterable[Relative]] = tuple
    # `missing` fills these two, for `read` and `write`: what the tag's manifest lists, and where each part is.
    _under_tag: dict[str, Descriptor] = field(default_factory=dict)
    _locations: dict[str, _Location] = field(default_factory=dict)

    def missing(self, image: Image) -> set[str]:
        self._under_tag = self._descriptors_under_tag(image)
        self._locations = {}
        for part, descriptor in self._under_tag.items():
            self._look_for(part, self.repository, descriptor)
        # An earlier push of another image may have sent the home's own file for a layer.
        for layer in image.layers:
            stored = self.home.descriptor(layer)
            if stored and stored.compression == "gzip":
                self._look_for(layer, self.repository, stored)
        if not self._has_found_every_layer(image):
            self._look_in_relatives(image)
        return set(image.parts) - self._locations.keys()

    def _descriptors_under_tag(self, image: Image) -> dict[str, Descriptor]:
        """Empty if the tag does not exist, or names another image."""
        remote = self.repository.for_platform(self.tag, image.platform)
        if not remote:
            return {}
        tagged = self.repository.content(remote)
        if not tagged or tagged.id != image.id:
            return {}
        return descriptors_in(remote.data, image)

    def _look_for(self, part: str, repository: Repository, descriptor: Descriptor) -> None:
        if part not in self._locations and repository.has_blob(descriptor.digest):
            self._locations[part] = _Location(repository, descriptor)

    def _has_found_every_layer(self, image: Image) -> bool:
        return all(layer in self._locations for layer in image.layers)

    def _look_in_relatives(self, image: Image) -> None:
        for repository, reference in self.relatives():
            for layer, descriptor in repository.layers_of(reference, image.platform).items():
                if layer in image.layers and descriptor.compression == "gzip":
                    # This repository comes first, because a blob in the other one has to be mounted.
                    self._look_for(layer, self.repository, descriptor)
                    self._look_for(layer, repository, descriptor)
            if self._has_found_every_layer(image):
                return

    def read(self, image: Image, parts: Collection[str]) -> dict[str, Blob]:
        blobs = {}
        for part in parts:
            repository, descriptor = self._locations[part]
            blobs[part] = repository.blob(descriptor)
        return blobs

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        uploaded = in_parallel(lambda part: self._upload(image, part, blobs), image.parts, _UPLOADS_AT_ONCE)
        descriptors = dict(zip(image.parts, uploaded, strict=True))
        if descriptors == self._under_tag:
            self._move_tag_off_index(image)
            return
        manifest = registry_manifest(image, descriptors)
        self.repository.put_permanent(self.tag, manifest)
        self.home.store.remember(self._memo_key, [manifest.raw.decode(), manifest.media_type])

    def _upload(self, image: Image, part: str, blobs: Mapping[str, Blob]) -> Descriptor:
        if part in self._locations:
            repository, descriptor = self._locations[part]
            self.repository.upload(repository.blob(descriptor), mount_from=repository)
            return descriptor
        blob = blobs[part]
        if part != image.id:
            blob = self.home.gzipped(part, blob)
        self.repository.upload(blob)
        return blob.descriptor

    def _move_tag_off_index(self, image: Image) -> None:
        """If the tag names an index, moves it to the platform's manifest.

        A registry's clean-up deletes a manifest that has no tag, even if an index lists it.
        """
        tagged = self.repository.get(self.tag)
        of_platform = self.repository.for_platform(self.tag, image.platform)
        if of_platform and of_platform != tagged:
            self.repository.put(self.tag, of_platform)

    @property
    def _memo_key(self) -> list[str]:
        return ["sent", str(self.repository.name), self.tag]

    def as_sent(self) -> RemoteImage | None:
        """The manifest that this home pushed to the tag, if any. A policy may forbid reading it from the registry."""
        memo = self.home.store.recall(self._memo_key)
        if not memo:
            return None
        text, media_type = memo
        return RemoteImage(text.encode(), media_type)


def registry_manifest(image: Image, descriptors: Mapping[str, Descriptor]) -> RemoteImage:
    """Every registry accepts Docker's format. OCI's is used only if a layer in the registry is not gzip."""
    is_all_gzip = all(descriptors[layer].compression == "gzip" for layer in image.layers)
    media_type = DOCKER_MANIFEST if is_all_gzip else OCI_MANIFEST
    return RemoteImage(manifest_of(image, descriptors, media_type), media_type)
