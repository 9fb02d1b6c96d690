"""Blobs, which are the bytes of an image's parts, and the OCI or Docker manifests that list them."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from envbuild import files, places, tarstream
from envbuild.model.image import Image

Compression = Literal["none", "gzip", "zstd"]

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
OCI_CONFIG = "application/vnd.oci.image.config.v1+json"
_CONFIG_TYPES = {
    OCI_MANIFEST: OCI_CONFIG,
    DOCKER_MANIFEST: "application/vnd.docker.container.image.v1+json",
}
_LAYER_TYPES = {
    (OCI_MANIFEST, "none"): "application/vnd.oci.image.layer.v1.tar",
    (OCI_MANIFEST, "gzip"): "application/vnd.oci.image.layer.v1.tar+gzip",
    (OCI_MANIFEST, "zstd"): "application/vnd.oci.image.layer.v1.tar+zstd",
    (DOCKER_MANIFEST, "gzip"): "application/vnd.docker.image.rootfs.diff.tar.gzip",
}
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


@dataclass(frozen=True)
class Descriptor:
    """The hash and size of a part as it is stored. Each way to compress a layer gives another descriptor."""

    sha256: str
    size: int
    compression: Compression

    @property
    def digest(self) -> str:
        return f"sha256:{self.sha256}"

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Descriptor":
        compression: Compression = "none"
        if entry["mediaType"].endswith("gzip"):
            compression = "gzip"
        elif entry["mediaType"].endswith("zstd"):
            compression = "zstd"
        return cls(entry["digest"].removeprefix("sha256:"), entry["size"], compression)

    def as_json(self, media_type: str) -> dict[str, object]:
        return {"mediaType": media_type, "size": self.size, "digest": self.digest}


@dataclass(frozen=True)
class Blob:
    """Bytes that are read only when `open` is called. Each call starts again from the first byte."""

    descriptor: Descriptor
    open: Callable[[], Iterable[bytes]]
    # The size after decompression, or 0 if that is not known.
    unpacked_size: int = 0

    @classmethod
    def of(cls, data: bytes, compression: Compression = "none") -> "Blob":
        descriptor = Descriptor(hashlib.sha256(data).hexdigest(), len(data), compression)
        return cls(descriptor, lambda: [data])


def manifest_of(image: Image, descriptors: Mapping[str, Descriptor], media_type: str = OCI_MANIFEST) -> bytes:
    """The image's OCI or Docker manifest. `descriptors` has an entry for each part."""
    layers = [descriptors[layer] for layer in image.layers]
    manifest = {
        "schemaVersion": 2,
        "mediaType": media_type,
        "config": descriptors[image.id].as_json(_CONFIG_TYPES[media_type]),
        "layers": [layer.as_json(_LAYER_TYPES[media_type, layer.compression]) for layer in layers],
    }
    return json.dumps(manifest).encode()


def descriptors_in(manifest: Mapping[str, Any], image: Image) -> dict[str, Descriptor]:
    """The descriptor of each part of the image, read from the image's OCI or Docker manifest."""
    descriptors = {image.id: Descriptor.from_json(manifest["config"])}
    for layer, entry in zip(image.layers, manifest["layers"], strict=False):
        descriptors[layer] = Descriptor.from_json(entry)
    return descriptors


def is_config_of(config: bytes, image: Image) -> bool:
    described = Image.of_config(config)
    return described is not None and described.id == image.id


def compression_of(head: bytes) -> Compression:
    """Tells the compression from a file's first four bytes. `docker save` gives the files before their manifest."""
    if head.startswith(_GZIP_MAGIC):
        return "gzip"
    if head.startswith(_ZSTD_MAGIC):
        return "zstd"
    return "none"


def decompressed(data: Iterable[bytes], compression: Compression) -> Iterator[bytes]:
    """The uncompressed chunks. Reading them raises ValueError if the data is damaged."""
    if compression == "gzip":
        return places.compressors.from_gzip(data)
    if compression == "zstd":
        return places.compressors.from_zstd(data)
    return files.chunks(tarstream.reader(data))
