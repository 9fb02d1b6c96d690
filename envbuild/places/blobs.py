"""The bytes of an image's parts, and the manifests that list them."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from envbuild import files, tarstream
from envbuild.model.image import Image

Compression = Literal["none", "gzip", "zstd"]

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
_CONFIG_TYPES = {
    OCI_MANIFEST: "application/vnd.oci.image.config.v1+json",
    DOCKER_MANIFEST: "application/vnd.docker.container.image.v1+json",
}
_LAYER_TYPES = {
    (OCI_MANIFEST, "none"): "application/vnd.oci.image.layer.v1.tar",
    (OCI_MANIFEST, "gzip"): "application/vnd.oci.image.layer.v1.tar+gzip",
    (OCI_MANIFEST, "zstd"): "application/vnd.oci.image.layer.v1.tar+zstd",
    (DOCKER_MANIFEST, "gzip"): "application/vnd.docker.image.rootfs.diff.tar.gzip",
}


@dataclass(frozen=True)
class Descriptor:
    """Names a part as it is stored. One layer has as many descriptors as there are ways to compress it."""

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
    """Nothing is read until `open` is called, and each call starts again from the first byte."""

    descriptor: Descriptor
    open: Callable[[], Iterable[bytes]]
    # 0 where it is not known.
    unpacked_size: int = 0

    @classmethod
    def of(cls, data: bytes, compression: Compression = "none") -> "Blob":
        return cls(Descriptor(hashlib.sha256(data).hexdigest(), len(data), compression), lambda: [data])


def manifest_of(image: Image, descriptors: Mapping[str, Descriptor], media_type: str = OCI_MANIFEST) -> bytes:
    layers = [descriptors[layer] for layer in image.layers]
    manifest = {
        "schemaVersion": 2,
        "mediaType": media_type,
        "config": descriptors[image.id].as_json(_CONFIG_TYPES[media_type]),
        "layers": [layer.as_json(_LAYER_TYPES[media_type, layer.compression]) for layer in layers],
    }
    return json.dumps(manifest).encode()


def descriptors_in(manifest: Mapping[str, Any], image: Image) -> dict[str, Descriptor]:
    """By part, from the manifest whose configuration gave `image`."""
    layers = zip(image.layers, map(Descriptor.from_json, manifest["layers"]), strict=False)
    return {image.id: Descriptor.from_json(manifest["config"]), **dict(layers)}


def compression_of(head: bytes) -> Compression:
    """For `docker save`, whose files come before the manifest that describes them."""
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        return "zstd"
    return "none"


def decompressed(data: Iterable[bytes], compression: Compression) -> Iterator[bytes]:
    """Raises ValueError for data that is damaged."""
    import zstandard
    from isal import igzip, isal_zlib

    stream: files.Readable = tarstream.reader(data)
    if compression == "gzip":
        stream = igzip.IGzipFile(fileobj=tarstream.reader(data), mode="rb")
    elif compression == "zstd":
        stream = zstandard.ZstdDecompressor().stream_reader(tarstream.reader(data), read_across_frames=True)
    try:
        yield from files.chunks(stream)
    except (EOFError, igzip.BadGzipFile, isal_zlib.error, zstandard.ZstdError) as error:  # type: ignore[misc]
        raise ValueError(str(error)) from None
