"""Decides whether each image of an export is read from the store or from a registry.

An image that was pushed is exported in the bytes that its registry has. Its digest is then the same at the receiving
site, so signatures and names with a digest stay valid there.
"""

from functools import partial

from envbuild.errors import Refused, Unavailable
from envbuild.model.manifest import Manifest
from envbuild.places.registry_errors import Blocked
from envbuild.places.repository import RemoteImage, Repository
from envbuild.releases import copies, exact_image
from envbuild.releases.exact_image import ExactImage
from envbuild.session import Session
from envbuild.workflows.exporting.selection import Selection
from envbuild.workflows.reading.refs import in_registry


class ImageSources:
    def __init__(self, session: Session, selection: Selection) -> None:
        self._session = session
        self._selection = selection

    def repository_of(self, manifest: Manifest) -> Repository | None:
        """The repository that a REF has named. Otherwise, the last one known to have the image, unless it is down."""
        if manifest.id in self._selection.repositories:
            return self._selection.repositories[manifest.id]
        origin = copies.origin(self._session, manifest)
        if not origin:
            return None
        is_reachable = self._session.once.do(("answers", origin.name), partial(self._is_reachable, origin))
        return origin if is_reachable else None

    def _is_reachable(self, repository: Repository) -> bool:
        # A separate client is used, so that the shared one keeps its long timeouts.
        probe = Repository(repository.name, self._session.progress)
        probe.be_brief()
        try:
            probe.has_tag("envbuild-ping")
        except Unavailable as error:
            message = f"The export may lack the digests and the signatures that {repository.name} has."
            self._session.progress.warn(f"{message} {error.message}")
            return False
        finally:
            probe.close()
        return True

    def images(self) -> dict[str, ExactImage]:
        """The images to export, by manifest id."""
        images = {}
        for manifest_id, manifest in self._selection.manifests.items():
            if manifest_id in self._selection.required_images:
                copies.make_backup(self._session, manifest)
                images[manifest_id] = self._image(manifest)
            elif manifest_id in self._selection.optional_images:
                image = self._image_unless_lost(manifest)
                if image:
                    images[manifest_id] = image
        return images

    def _image_unless_lost(self, manifest: Manifest) -> ExactImage | None:
        try:
            return self._image(manifest)
        except (Refused, Unavailable) as error:
            if error.code != "missing-image":
                raise
            self._session.progress.warn(f"The site will not be able to roll back to {manifest.label}. {error.message}")
            return None

    def _image(self, manifest: Manifest) -> ExactImage:
        stored = None
        if manifest.id not in self._selection.repositories:
            stored = exact_image.from_store(self._session, manifest)
        repository = self.repository_of(manifest)
        remote = self._published(manifest, repository)
        if not repository or not remote:
            return stored or exact_image.from_store(self._session, manifest)
        # The signatures of a channel on an engine name the store's bytes, which may differ from the registry's.
        if stored and self._is_signed_here(manifest, stored.remote) and not self._is_signed_here(manifest, remote):
            return stored
        return exact_image.from_registry(self._session, manifest, repository, remote)

    def _published(self, manifest: Manifest, repository: Repository | None) -> RemoteImage | None:
        """The image as the repository has it. If the repository cannot give it, the user is warned."""
        if not repository:
            return None
        try:
            image, status = copies.check_published(repository, manifest)
        except Blocked as error:
            image = None
            status = f"{manifest.label} cannot be pulled: {error.message.rstrip('.')}"
        if not image:
            self._session.progress.warn(f"{status}. A copy from elsewhere may have another digest.")
        return image

    def _is_signed_here(self, manifest: Manifest, image: RemoteImage) -> bool:
        signatures = self._session.ledger.signatures("image", manifest.id)
        return any(signature.is_about(image.digest) for signature in signatures)

    def blobs_at_site(self) -> set[str]:
        """The hashes of the layer blobs that --without leaves out, because an earlier export has brought them."""
        hashes = set()
        for ref, manifest in self._selection.at_site.items():
            hashes |= self._layer_blobs(ref, manifest)
        return hashes

    def _layer_blobs(self, ref: str, manifest: Manifest) -> set[str]:
        name = in_registry(ref, manifest)
        repository = self._session.repository(name) if name else self.repository_of(manifest)
        if remote := self._published(manifest, repository):
            return {descriptor.sha256 for _, descriptor in exact_image.listed_layers(remote, manifest.content)}
        # The store may have lost some of these layers. That does no harm: no image from the store can contain them.
        descriptors = [self._session.images.descriptor(layer) for layer in manifest.layers]
        return {descriptor.sha256 for descriptor in descriptors if descriptor}
