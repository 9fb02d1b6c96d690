"""Writes an OCI image layout as a tar stream, with the manifest.json that older versions of Docker look for."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from envbuild import tarstream
from envbuild.model.image import Image
from envbuild.model.names import ImageName
from envbuild.places.blobs import OCI_MANIFEST, Blob, Descriptor, manifest_of

BLOBS = "blobs/sha256/"
# The files that follow the blobs, in their order.
LISTINGS = ("oci-layout", "index.json", "manifest.json")


@dataclass
class Layout:
    # The key is the SHA-256 of the blob as it is stored.
    blobs: dict[str, Blob] = field(default_factory=dict)
    _oci_entries: list[dict[str, object]] = field(default_factory=list)
    _docker_entries: list[dict[str, object]] = field(default_factory=list)

    def add(self, blob: Blob) -> None:
        self.blobs[blob.descriptor.sha256] = blob

    def list_image(self, image: Image, descriptors: Mapping[str, Descriptor], name: str | None = None) -> None:
        """Adds the image to the index. A blob may be left out: an engine never opens a layer that it already has."""
        manifest = Blob.of(manifest_of(image, descriptors))
        self.add(manifest)
        entry = manifest.descriptor.as_json(OCI_MANIFEST)
        if name:
            in_full = str(ImageName.parse(name).in_full())
            entry["annotations"] = {"org.opencontainers.image.ref.name": name, "io.containerd.image.name": in_full}
        self._oci_entries.append(entry)
        self._docker_entries.append(
            {
                "Config": BLOBS + descriptors[image.id].sha256,
                "RepoTags": [name] if name else None,
                "Layers": [BLOBS + descriptors[layer].sha256 for layer in image.layers],
            }
        )

    def tar(self) -> Iterator[bytes]:
        for sha256, blob in self.blobs.items():
            yield from tarstream.member(BLOBS + sha256, blob.descriptor.size, blob.open())
        version = {"imageLayoutVersion": "1.0.0"}
        index = {"schemaVersion": 2, "manifests": self._oci_entries}
        texts = [json.dumps(listing).encode() for listing in (version, index, self._docker_entries)]
        yield from tarstream.archive(dict(zip(LISTINGS, texts, strict=True)))
