"""Sends an export's images to the site's registry byte for byte, so that they keep their digests."""

import json
from collections.abc import Sequence
from contextlib import suppress

from envbuild.errors import Refused
from envbuild.model.image import Image
from envbuild.model.manifest import Manifest
from envbuild.places.blobs import OCI_MANIFEST, Blob, Descriptor
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import RemoteImage, Repository
from envbuild.places.store import stored_blob
from envbuild.releases import copies, exact_image
from envbuild.releases.signing.verifier import Verifier
from envbuild.session import Session
from envbuild.tasks import in_parallel
from envbuild.workflows.importing.contents import Contents
from envbuild.workflows.importing.storing import store_files

_BLOBS_AT_ONCE = 4


class SiteImages:
    def __init__(self, session: Session, contents: Contents, repository: Repository) -> None:
        self._session = session
        self._contents = contents
        self._file = contents.file
        self.repository = repository
        # By manifest id, the OCI manifest of each exported image.
        self._exported = {manifest.id: self._read_oci_manifest(manifest) for manifest in contents.with_images}
        # By manifest id, the digest of each image that is already complete in the repository.
        self._digests_at_site: dict[str, str] = {}
        for manifest in contents.with_images:
            if digest := self._find_digest_at_site(manifest):
                self._digests_at_site[manifest.id] = digest

    def _read_oci_manifest(self, manifest: Manifest) -> RemoteImage:
        sha256 = self._file.bundle.published.get(manifest.id)
        if not sha256:
            # Formats 1 and 2 have no OCI manifest, and format 1 has no compressed layers. The store makes both.
            store_files(self._session, self._contents, [manifest.content])
            return exact_image.from_store(self._session, manifest).remote

        raw = self._file.small_blob(sha256)
        # JSON of the wrong shape raises one of these errors.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            image = RemoteImage(raw, json.loads(raw).get("mediaType", OCI_MANIFEST))
            # This raises unless the OCI manifest lists one blob for each layer.
            exact_image.listed_layers(image, manifest.content)
            config = self._file.small_blob(Descriptor.from_json(image.data["config"]).sha256)
            if Image.of_config(config) == manifest.content:
                return image
        raise self._file.refusal("an image in it is not what its record says")

    def _find_digest_at_site(self, manifest: Manifest) -> str | None:
        try:
            image = copies.check_published(self.repository, manifest).image
        except Blocked:
            # The image is there, but cannot be read until it is signed or scanned. It is taken to be the exported one.
            return self._exported[manifest.id].digest
        return image.digest if image else None

    def keeps_digest(self, manifest: Manifest) -> bool:
        """False if the repository already has the same image in other bytes."""
        if manifest.id not in self._digests_at_site:
            return True
        return self._digests_at_site[manifest.id] == self._exported[manifest.id].digest

    def _blobs_to_send(self, manifest: Manifest) -> list[Descriptor]:
        if manifest.id in self._digests_at_site:
            return []
        oci_manifest = self._exported[manifest.id].data
        entries = [oci_manifest["config"], *oci_manifest["layers"]]
        distinct = dict.fromkeys(Descriptor.from_json(entry) for entry in entries)
        return [descriptor for descriptor in distinct if not self.repository.has_blob(descriptor.digest)]

    def _local_blob(self, descriptor: Descriptor) -> Blob | None:
        """The blob from the export, or else from the store. None if neither has it."""
        if self._file.bundle.blobs.get(descriptor.sha256) == descriptor.size:
            return Blob(descriptor, self._file.blob(descriptor.sha256).open)
        if self._session.store.is_intact(descriptor.sha256):
            return stored_blob(self._session.store, descriptor)
        return None

    def count_missing_blobs(self, manifest: Manifest) -> int:
        """How many of the image's blobs are not in the repository, the export or the store."""
        missing = [descriptor for descriptor in self._blobs_to_send(manifest) if not self._local_blob(descriptor)]
        return len(missing)

    def check(self, manifests: Sequence[Manifest], verifier: Verifier | None) -> None:
        """Checks that each blob to send holds its layer.

        A registry accepts any blob as a layer, and a wrong one would be found only when a node pulls the image.
        """
        layers_and_blobs = set()
        for manifest in manifests:
            to_send = self._blobs_to_send(manifest)
            for layer, descriptor in exact_image.listed_layers(self._exported[manifest.id], manifest.content):
                if descriptor in to_send:
                    layers_and_blobs.add((layer, descriptor))
            if not self.keeps_digest(manifest):
                self._check_other_digest(manifest, verifier)
        with self._session.progress.task("checking the layers"):
            matches = in_parallel(lambda pair: self._holds_layer(*pair), layers_and_blobs, _BLOBS_AT_ONCE)
            if not all(matches):
                raise self._file.refusal("a layer in it is not what its record says")

    def _holds_layer(self, layer: str, descriptor: Descriptor) -> bool:
        blob = self._local_blob(descriptor)
        return blob is not None and exact_image.holds_layer(blob, layer)

    def _check_other_digest(self, manifest: Manifest, verifier: Verifier | None) -> None:
        """The image in the repository is not replaced, because workloads at the site may be pinned to its digest."""
        name = self.repository.name.tagged(manifest.tag)
        digest = self._digests_at_site[manifest.id]
        problem = f"{name} already exists with another digest, for which the export's signatures are not valid."
        hint = "To replace it, delete that tag and import again."
        if verifier and not verifier.has_signed_digest(self.repository, digest, manifest.id):
            raise Refused("unsigned-image", f"{problem} Nothing was imported.", hint)
        self._session.progress.warn(f"{problem} Names with the export's digest will not work either. {hint}")

    def send(self, manifest: Manifest) -> str:
        """Returns the image's digest in the repository."""
        if manifest.id in self._digests_at_site:
            return self._digests_at_site[manifest.id]
        image = self._exported[manifest.id]
        with self._session.progress.task(f"pushing {self.repository.name.tagged(manifest.tag)}"):
            blobs = [self._local_blob(descriptor) for descriptor in self._blobs_to_send(manifest)]
            in_parallel(self.repository.upload, [blob for blob in blobs if blob], _BLOBS_AT_ONCE)
            self.repository.put_permanent(manifest.tag, image)
        return image.digest
