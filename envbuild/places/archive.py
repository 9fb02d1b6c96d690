"""The export file: a tar archive of an index and blobs, followed by a line with the SHA-256 of all before it."""

import hashlib
import json
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envbuild import files, tarstream
from envbuild.errors import BadInput
from envbuild.home.store import Store
from envbuild.model.document import Document, Format, Sha256, parse_stored
from envbuild.model.evidence import Evidence
from envbuild.model.release import Release
from envbuild.places.store import Copy
from envbuild.progress import Advance

_INDEX = "envbuild-export.json"
_TRAILER = b"envbuild-export sha256:"
_TRAILER_SIZE = len(_TRAILER) + 65
MOST_BYTES = 1 << 40
MOST_INDEX_BYTES = 16 << 20


class Bundle(Document):
    format: Format = 1
    # The first is the one that was asked for.
    manifests: list[dict[str, Any]] = []
    evidence: list[Evidence] = []
    channel: str | None = None
    releases: list[Release] = []
    copies: list[Copy] = []
    # Hash to size.
    blobs: dict[Sha256, int] = {}


def write_bundle(path: Path, bundle: Bundle, store: Store, advance: Advance) -> None:
    index = json.dumps(bundle.compact()).encode()
    if len(index) > MOST_INDEX_BYTES:
        hint = "Export a manifest instead of its channel."
        raise BadInput("export-too-large", f"The records take over {MOST_INDEX_BYTES >> 20} MiB.", hint)

    def archive() -> Iterator[bytes]:
        yield from tarstream.member(_INDEX, len(index), [index])
        for sha256, size in bundle.blobs.items():
            yield from tarstream.member(f"blobs/{sha256}", size, store.read(sha256))
        yield tarstream.END

    digest = hashlib.sha256()
    with files.replacing(path) as stream:
        for chunk in archive():
            digest.update(chunk)
            stream.write(chunk)
            advance(len(chunk))
        stream.write(_TRAILER + digest.hexdigest().encode() + b"\n")


class BundleFile:
    """Nothing is taken from the file until all of it has been found whole."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise BadInput("unreadable-file", f"{path} is not a file.", "Check the path.")
        self._path, self.size = path, path.stat().st_size
        if self.size > MOST_BYTES:
            raise self.refusal("it is over 1 TiB")
        with path.open("rb") as stream:
            stream.seek(max(0, self.size - _TRAILER_SIZE))
            self._trailer = stream.read()
        if not self._trailer.startswith(_TRAILER):
            raise self.refusal("it is cut short, or is not an export of envbuild's")
        try:
            self.bundle, self._places = self._read_index()
        except (tarfile.TarError, ValueError, RecursionError):
            raise self.refusal("it is damaged") from None

    def refusal(self, why: str) -> BadInput:
        return BadInput(
            "bad-export", f"{self._path} is refused: {why}. Nothing was imported.", "Copy or export it again."
        )

    def _read_index(self) -> tuple[Bundle, dict[str, int]]:
        with self._path.open("rb") as stream:
            index = self._header(stream)
            if index.name != _INDEX or index.size > MOST_INDEX_BYTES:
                raise self.refusal(f"it does not begin with an index of at most {MOST_INDEX_BYTES >> 20} MiB")
            bundle = parse_stored(Bundle, stream.read(index.size), str(self._path))
            places = {}
            for sha256, size in bundle.blobs.items():
                blob = self._header(stream)
                if (blob.name, blob.size) != (f"blobs/{sha256}", size):
                    raise self.refusal(f"it holds {blob.name[:200]!r}, which its index does not list")
                places[sha256] = stream.tell()
                stream.seek(size, os.SEEK_CUR)
            if stream.tell() + -stream.tell() % tarfile.BLOCKSIZE + len(tarstream.END) + _TRAILER_SIZE != self.size:
                raise self.refusal("it holds more or less than its index lists")
        return bundle, places

    def _header(self, stream: Any) -> tarfile.TarInfo:
        """Plain files only. The tarfile module would follow extended headers of any size."""
        stream.seek(-stream.tell() % tarfile.BLOCKSIZE, os.SEEK_CUR)
        header = tarfile.TarInfo.frombuf(stream.read(tarfile.BLOCKSIZE), "utf-8", "replace")
        if not header.isreg():
            raise self.refusal(f"{header.name[:200]!r} in it is not a plain file")
        return header

    def _bytes(self, start: int, count: int) -> Iterator[bytes]:
        with self._path.open("rb") as stream:
            stream.seek(start)
            while count and (chunk := stream.read(min(count, files.CHUNK))):
                count -= len(chunk)
                yield chunk

    def verify(self, advance: Advance) -> None:
        whole, position = hashlib.sha256(), 0

        def hash_up_to(end: int) -> str:
            nonlocal position
            part = hashlib.sha256()
            for chunk in self._bytes(position, end - position):
                whole.update(chunk)
                part.update(chunk)
                advance(len(chunk))
            position = end
            return part.hexdigest()

        for sha256, size in self.bundle.blobs.items():
            hash_up_to(self._places[sha256])
            if hash_up_to(position + size) != sha256:
                raise self.refusal(f"its blob {sha256[:12]} was altered or damaged")
        hash_up_to(self.size - _TRAILER_SIZE)
        if self._trailer != _TRAILER + whole.hexdigest().encode() + b"\n":
            raise self.refusal("its checksum does not match, so it was altered or damaged")

    def head_of(self, sha256: str, most: int) -> bytes:
        return b"".join(self._bytes(self._places[sha256], min(most, self.bundle.blobs[sha256])))

    def unpack(self, store: Store, advance: Advance) -> None:
        for sha256, size in self.bundle.blobs.items():
            if not store.is_intact(sha256, reread=True):
                data = self._bytes(self._places[sha256], size)
                if store.add(data, lambda found, _, wanted=sha256: found == wanted) != sha256:  # type: ignore[misc]
                    raise self.refusal("it changed while it was read")
            advance(size)
