"""A tag in a registry as a place."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from envbuild.model.image import Image
from envbuild.places.blobs import DOCKER_MANIFEST, OCI_MANIFEST, Blob, Descriptor, descriptors_in, manifest_of
from envbuild.places.repository import RemoteImage, Repository
from envbuild.places.store import StorePlace
from envbuild.tasks import in_parallel

# A repository of the same registry, and a tag or digest in it.
Relative = tuple[Repository, str]

_UPLOADS_AT_ONCE = 4


@dataclass
class RegistryPlace:
    repository: Repository
    tag: str
    spool: StorePlace
    # A registry knows a layer only by its compressed digest. These images may show it for layers that others pushed.
    relatives: Callable[[], Iterable[Relative]] = tuple
    # What `missing` has seen: the parts under the tag, and where each part is.
    _listed: dict[str, Descriptor] = field(default_factory=dict)
    _found: dict[str, tuple[Repository, Descriptor]] = field(default_factory=dict)

    def missing(self, image: Image) -> set[str]:
        self._found, self._listed = {}, self._under_the_tag(image)
        for part, descriptor in self._listed.items():
            self._consider(part, self.repository, descriptor)
        for layer in image.layers:
            if (stored := self.spool.descriptor(layer)) and stored.compression == "gzip":
                self._consider(layer, self.repository, stored)
        if not self._found.keys() >= set(image.layers):
            self._ask_relatives(image)
        return set(image.parts) - self._found.keys()

    def _under_the_tag(self, image: Image) -> dict[str, Descriptor]:
        """Empty unless it names this image."""
        remote = self.repository.for_platform(self.tag, image.platform)
        described = remote and self.repository.content(remote)
        if remote and described and described.id == image.id:
            return descriptors_in(remote.data, image)
        return {}

    def _consider(self, part: str, repository: Repository, descriptor: Descriptor) -> None:
        if part not in self._found and repository.has_blob(descriptor.digest):
            self._found[part] = (repository, descriptor)

    def _ask_relatives(self, image: Image) -> None:
        for repository, reference in self.relatives():
            for layer, descriptor in repository.layers_of(reference, image.platform).items():
                if layer in image.layers and descriptor.compression == "gzip":
                    self._consider(layer, self.repository, descriptor)
                    self._consider(layer, repository, descriptor)
            if self._found.keys() >= set(image.layers):
                return

    def read(self, image: Image, parts: Collection[str]) -> dict[str, Blob]:
        found = {part: self._found[part] for part in parts}
        return {part: repository.blob(descriptor) for part, (repository, descriptor) in found.items()}

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        descriptors = in_parallel(lambda part: self._send(image, part, blobs), image.parts, _UPLOADS_AT_ONCE)
        sent = dict(zip(image.parts, descriptors, strict=True))
        if sent != self._listed:
            manifest = registry_manifest(image, sent)
            self.repository.put_permanent(self.tag, manifest)
            self.spool.store.remember(self._memo, [manifest.raw.decode(), manifest.media_type])
            return
        top, own = self.repository.get(self.tag), self.repository.for_platform(self.tag, image.platform)
        if own and own != top:
            # A registry's clean-up deletes the children of a tagged index, so the tag goes on the child.
            self.repository.put(self.tag, own)

    @property
    def _memo(self) -> list[str]:
        return ["sent", str(self.repository.name), self.tag]

    def as_sent(self) -> RemoteImage | None:
        """For an image that a policy keeps from being read back. None unless this home has sent it."""
        known = self.spool.store.recall(self._memo)
        return RemoteImage(known[0].encode(), known[1]) if known else None

    def _send(self, image: Image, part: str, blobs: Mapping[str, Blob]) -> Descriptor:
        if part in self._found:
            holder, descriptor = self._found[part]
            self.repository.upload(holder.blob(descriptor), mount_from=holder)
            return descriptor
        blob = blobs[part] if part == image.id else self.spool.gzipped(part, blobs[part])
        self.repository.upload(blob)
        return blob.descriptor


def registry_manifest(image: Image, descriptors: Mapping[str, Descriptor]) -> RemoteImage:
    """Docker's own form, which every registry takes, unless a layer that was already there needs OCI's."""
    is_all_gzip = all(descriptors[layer].compression == "gzip" for layer in image.layers)
    media_type = DOCKER_MANIFEST if is_all_gzip else OCI_MANIFEST
    return RemoteImage(manifest_of(image, descriptors, media_type), media_type)
