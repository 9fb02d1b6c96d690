"""An OCI archive as a place."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from envbuild.model.image import Image
from envbuild.places.blobs import Blob
from envbuild.places.oci_layout import Layout


@dataclass
class ArchivePlace:
    """Collects blobs without reading them. The archive itself is written later, in one pass, from `layout`."""

    parts: dict[str, Blob] = field(default_factory=dict)

    def missing(self, image: Image) -> set[str]:
        return set(image.parts) - self.parts.keys()

    def read(self, image: Image, parts: Collection[str]) -> dict[str, Blob]:
        return {part: self.parts[part] for part in parts}

    def write(self, image: Image, blobs: Mapping[str, Blob]) -> None:
        self.parts.update(blobs)

    def layout(self, listed: Mapping[str, Image]) -> Layout:
        """A layout that holds every part. Its index lists the images of `listed`, each under its name."""
        layout = Layout()
        for blob in self.parts.values():
            layout.add(blob)
        descriptors = {part: blob.descriptor for part, blob in self.parts.items()}
        for name, image in listed.items():
            layout.list_image(image, descriptors, name)
        return layout
