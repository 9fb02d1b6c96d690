"""Takes `docker save` apart into layers by uncompressed digest, and puts them together for `docker load`."""

import gzip
import io
import json
from collections.abc import Iterable, Iterator, Sequence

from envbuild import tarstream
from envbuild.files import chunks

Blob = tuple[str, int, Iterable[bytes]]


def saved_files(archive: Iterable[bytes]) -> Iterator[tuple[bool, Iterator[bytes]]]:
    """Each file, uncompressed, and whether it is JSON. Both image stores' layouts hold the config and the layers."""
    for _, stream in tarstream.read_files(archive):
        head = stream.peek(4)[:4]
        yield head.startswith(b'{"'), _uncompressed(stream, head)


def _uncompressed(stream: io.BufferedReader, head: bytes) -> Iterator[bytes]:
    if head.startswith(b"\x1f\x8b"):
        return chunks(gzip.GzipFile(fileobj=stream))
    if head == b"\x28\xb5\x2f\xfd":
        import zstandard

        return chunks(zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True))
    return chunks(stream)


def loadable(config: Blob, layers: Sequence[Blob], tag: str) -> Iterator[bytes]:
    listing = [{"Config": f"{config[0]}.json", "RepoTags": [tag], "Layers": [f"{layer[0]}.tar" for layer in layers]}]
    yield from tarstream.member(f"{config[0]}.json", *config[1:])
    for sha256, size, data in {layer[0]: layer for layer in layers}.values():
        yield from tarstream.member(f"{sha256}.tar", size, data)
    yield from tarstream.archive({"manifest.json": json.dumps(listing).encode()})
