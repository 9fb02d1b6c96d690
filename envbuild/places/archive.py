"""An OCI archive as a place."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from envbuild.model.image import Image
from envbuild.places.blobs import Blob
from envbuild.places.oci_layout import Layout


@dataclass
class ArchivePlace:
    """An archive is written in one pass, so until then this only notes where each part is to come from."""

    parts: dict[str, Blob] = field(default_factory=dict)

    def missing(self, image: Image) -> set[str]:
        return set(image.parts) - self.parts.keys()

    def read(self, image: Image, parts: Collection[str]) -> dict[str, Blob]:
        return {part: self.parts[part] for part in parts}

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        self.parts.update(blobs)

    def layout(self, listed: Mapping[str, Image]) -> Layout:
        """With every part, and with these images, by name, in its index."""
        layout = Layout()
        for blob in self.parts.values():
            layout.add(blob)
        descriptors = {part: blob.descriptor for part, blob in self.parts.items()}
        for name, image in listed.items():
            layout.list_image(image, descriptors, name)
        return layout
