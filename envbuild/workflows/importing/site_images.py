"""An export's images on their way into a registry, byte for byte."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from envbuild import files
from envbuild.errors import Refused
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.places.blobs import OCI_MANIFEST, Blob, Descriptor
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import RemoteImage, Repository
from envbuild.releases import copies, exact_image
from envbuild.releases.signing.verifier import Verifier
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.importing import into_home as import_home
from envbuild.workflows.importing.contents import Contents

_BLOBS_AT_ONCE = 4


class SiteImages:
    def __init__(self, session: Session, contents: Contents, repository: Repository) -> None:
        self._session, self._contents, self._file, self._repository = session, contents, contents.file, repository
        # Both by manifest id: as the export has them, and the digests of those that are whole at the site already.
        self._exported = {manifest.id: self._as_exported(manifest) for manifest in contents.with_images}
        self._at_site = {one.id: digest for one in contents.with_images if (digest := self._digest_at_site(one))}

    def _as_exported(self, manifest: Manifest) -> RemoteImage:
        sha256 = self._file.bundle.published.get(manifest.id)
        if not sha256:
            # Formats 1 and 2 have no registry's manifest, and format 1 has no compressed layers.
            import_home.unpack(self._session, self._contents, [manifest.content])
            return exact_image.from_store(self._session, manifest).remote
        raw = self._file.small_blob(sha256)
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            image = RemoteImage(raw, json.loads(raw).get("mediaType", OCI_MANIFEST))
            exact_image.listed_layers(image, manifest.content)
            config = self._file.small_blob(Descriptor.from_json(image.data["config"]).sha256)
            if Image.of_config(config) == manifest.content:
                return image
        raise self._file.refusal("an image in it is not what its record says")

    def _digest_at_site(self, manifest: Manifest) -> str | None:
        try:
            image, _ = copies.published(self._repository, manifest)
        except Blocked:
            # It waits to be signed or scanned, and cannot be compared.
            return self._exported[manifest.id].digest
        return image.digest if image else None

    def is_as_exported(self, manifest: Manifest) -> bool:
        return self._at_site.get(manifest.id) in (None, self._exported[manifest.id].digest)

    def _unsent(self, manifest: Manifest) -> list[Descriptor]:
        if manifest.id in self._at_site:
            return []
        data = self._exported[manifest.id].data
        descriptors = dict.fromkeys(map(Descriptor.from_json, (data["config"], *data["layers"])))
        return [descriptor for descriptor in descriptors if not self._repository.has_blob(descriptor.digest)]

    def _blob(self, descriptor: Descriptor) -> Blob | None:
        store = self._session.store
        if self._file.bundle.blobs.get(descriptor.sha256) == descriptor.size:
            return Blob(descriptor, self._file.blob(descriptor.sha256).open)
        if store.is_intact(descriptor.sha256):
            return Blob(descriptor, partial(files.file_chunks, store.path(descriptor.sha256)))
        return None

    def lacking(self, manifest: Manifest) -> int:
        return sum(not self._blob(descriptor) for descriptor in self._unsent(manifest))

    def check(self, manifests: Sequence[Manifest], verifier: Verifier | None) -> None:
        """A registry takes any blob for a layer, and the mistake would show only when a node pulls it."""
        layers = set()
        for manifest in manifests:
            unsent = self._unsent(manifest)
            listed = exact_image.listed_layers(self._exported[manifest.id], manifest.content)
            layers |= {(layer, descriptor) for layer, descriptor in listed if descriptor in unsent}
            if not self.is_as_exported(manifest):
                self._allow_other_digest(manifest, verifier)
        with self._session.progress.task("checking the layers"):
            if not all(in_parallel(lambda entry: self._is_true(*entry), layers, _BLOBS_AT_ONCE)):
                raise self._file.refusal("a layer in it is not what its record says")

    def _is_true(self, layer: str, descriptor: Descriptor) -> bool:
        blob = self._blob(descriptor)
        return blob is not None and exact_image.holds_layer(blob, layer)

    def _allow_other_digest(self, manifest: Manifest, verifier: Verifier | None) -> None:
        """Workloads at the site may be pinned to the digest that is there."""
        name, digest = self._repository.name.tagged(manifest.tag), self._at_site[manifest.id]
        trouble = f"{name} is there with another digest, for which the export's signatures and pins do not hold."
        hint = "To replace it, delete that tag and import again."
        if verifier and not verifier.has_signed_digest(self._repository, digest, manifest.id):
            raise Refused("unsigned-image", f"{trouble} Nothing was imported.", hint)
        self._session.progress.warn(f"{trouble} {hint}")

    def send(self, manifest: Manifest) -> str:
        """Returns its digest at the site."""
        if manifest.id in self._at_site:
            return self._at_site[manifest.id]
        image = self._exported[manifest.id]
        with self._session.progress.task(f"pushing {self._repository.name.tagged(manifest.tag)}"):
            in_parallel(self._repository.upload, filter(None, map(self._blob, self._unsent(manifest))), _BLOBS_AT_ONCE)
            self._repository.put_permanent(manifest.tag, image)
        return image.digest
