"""A tag on Podman as a place."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from envbuild.engine.podman import PodmanEngine
from envbuild.model.image import Image
from envbuild.places.blobs import DOCKER_MANIFEST, Blob, Descriptor, decompressed, manifest_of
from envbuild.places.engine import EnginePlace

_VERSION = "Directory Transport Version: 1.1\n"


class PodmanPlace(EnginePlace[PodmanEngine]):
    def _send(self, image: Image, held: Mapping[str, Descriptor], blobs: Mapping[str, Blob]) -> str:
        """As a folder, since Podman would first copy an archive, and then unpack it into one."""
        with self.images.spool.store.scratch() as folder:
            descriptors = {**held, **{part: self._put(image, part, blob, folder) for part, blob in blobs.items()}}
            (folder / "manifest.json").write_bytes(_manifest(image, descriptors))
            (folder / "version").write_text(_VERSION, encoding="utf-8")
            return self.images.engine.load(folder)

    def _put(self, image: Image, part: str, blob: Blob, folder: Path) -> Descriptor:
        """Podman checks a file against its name, and not against the layer that the configuration lists."""
        spool, descriptor = self.images.spool, blob.descriptor
        if descriptor == spool.descriptor(part) and descriptor.compression != "zstd":
            # The store has checked which part this file holds.
            (folder / descriptor.sha256).symlink_to(spool.store.path(descriptor.sha256).absolute())
            return descriptor
        # Any other layer is unpacked, and goes by its own digest.
        path = folder / (descriptor.sha256 if part == image.id else part)
        with path.open("wb") as stream:
            stream.writelines(decompressed(blob.open(), descriptor.compression))
        return Descriptor(path.name, path.stat().st_size, "none")

    def _save(self, holder: str, image: Image, *, may_skip: bool) -> None:
        # From an image in OCI's format, `podman save` drops HEALTHCHECK, SHELL and ONBUILD.
        self.images.spool.add_config(image, self.images.engine.config(holder))
        if self.images.spool.damage(image.layers):
            super()._save(holder, image, may_skip=may_skip)


def _manifest(image: Image, descriptors: Mapping[str, Descriptor]) -> bytes:
    """In Docker's format, since in OCI's a build would ignore SHELL and ONBUILD."""
    # That format has one type of layer. Podman tells by the first bytes whether it is compressed.
    listed = {part: replace(descriptor, compression="gzip") for part, descriptor in descriptors.items()}
    return manifest_of(image, listed, DOCKER_MANIFEST)
