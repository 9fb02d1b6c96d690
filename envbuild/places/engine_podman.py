"""A tag on Podman as a place."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from envbuild.engine.podman import PodmanEngine
from envbuild.model.image import Image
from envbuild.places.blobs import DOCKER_MANIFEST, Blob, Descriptor, decompressed, manifest_of
from envbuild.places.engine import EnginePlace

# The file `version` marks a folder as an image in Podman's "dir" format.
_VERSION = "Directory Transport Version: 1.1\n"


class PodmanPlace(EnginePlace[PodmanEngine]):
    def _send(self, image: Image, present: Mapping[str, Descriptor], blobs: Mapping[str, Blob]) -> str:
        """Sends the image as a folder. Given an archive, Podman would copy it and then unpack it into a folder."""
        with self.images.home.store.scratch() as folder:
            descriptors = dict(present)
            for part, blob in blobs.items():
                descriptors[part] = self._add_to_folder(image, part, blob, folder)
            (folder / "manifest.json").write_bytes(_docker_manifest(image, descriptors))
            (folder / "version").write_text(_VERSION, encoding="utf-8")
            return self.images.engine.load(folder)

    def _add_to_folder(self, image: Image, part: str, blob: Blob, folder: Path) -> Descriptor:
        """Podman checks a file's hash only against the file's name, and not against the layers in the configuration."""
        home = self.images.home
        descriptor = blob.descriptor
        if descriptor == home.descriptor(part) and descriptor.compression != "zstd":
            # The store has already checked that this file holds this part.
            (folder / descriptor.sha256).symlink_to(home.store.path(descriptor.sha256).absolute())
            return descriptor

        # Any other layer is decompressed and named by the digest that it should have, so that Podman checks that.
        name = descriptor.sha256 if part == image.id else part
        path = folder / name
        with path.open("wb") as stream:
            stream.writelines(decompressed(blob.open(), descriptor.compression))
        return Descriptor(name, path.stat().st_size, "none")

    def _save(self, engine_id: str, image: Image, *, skip_known_sizes: bool) -> None:
        # The configuration is read separately: `podman save` drops HEALTHCHECK, SHELL and ONBUILD from an OCI image.
        self.images.home.add_config(image, self.images.engine.config(engine_id))
        if self.images.home.missing_or_damaged(image.layers):
            super()._save(engine_id, image, skip_known_sizes=skip_known_sizes)


def _docker_manifest(image: Image, descriptors: Mapping[str, Descriptor]) -> bytes:
    """Docker's format is used because a build on an OCI image would ignore SHELL and ONBUILD."""
    # That format calls every layer gzip. Podman tells by the first bytes whether a layer really is compressed.
    as_gzip = {part: replace(descriptor, compression="gzip") for part, descriptor in descriptors.items()}
    return manifest_of(image, as_gzip, DOCKER_MANIFEST)
