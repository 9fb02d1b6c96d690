"""The export file: an OCI archive that begins with envbuild's records, and ends with the SHA-256 of all before."""

import hashlib
import itertools
import json
import os
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

from envbuild import files, tarstream
from envbuild.errors import BadInput, Refused
from envbuild.model.document import Document, Sha256, load_stored, validate_stored
from envbuild.model.evidence import Evidence
from envbuild.model.release import Release
from envbuild.places.archive import ArchivePlace
from envbuild.places.blobs import Blob, Descriptor, compression_of
from envbuild.places.oci_layout import BLOBS, LISTINGS, Layout
from envbuild.places.store import Copy, Hasher
from envbuild.progress import Advance

_INDEX = "envbuild-export.json"
_TRAILER = b"envbuild-export sha256:"
_TRAILER_SIZE = len(_TRAILER) + 65
FORMAT: Literal[3] = 3
MOST_BYTES = 1 << 40
MOST_INDEX_BYTES = 16 << 20


class ChannelHistory(Document):
    # With no registry's host.
    name: str
    # Oldest first.
    releases: list[Release]


class Bundle(Document):
    format: Literal[1, 2, 3] = 1
    # Those that were asked for come first.
    manifests: list[dict[str, Any]] = []
    asked: list[Sha256] = []
    evidence: list[Evidence] = []
    channels: list[ChannelHistory] = []
    # The one channel of formats 1 and 2.
    channel: str | None = None
    releases: list[Release] = []
    # By manifest id: the blob that is its image's manifest in a registry, and the blobs that are signatures.
    published: dict[Sha256, Sha256] = {}
    signatures: dict[Sha256, list[Sha256]] = {}
    # The manifests whose layers the site is taken to have, and the file lacks.
    without: list[Sha256] = []
    copies: list[Copy] = []
    # Hash to size, in the file's order.
    blobs: dict[Sha256, int] = {}
    # Which blob holds each part of an image, and which blobs are locked files.
    parts: dict[Sha256, Sha256] = {}
    inputs: list[Sha256] = []


def _from_format_1(bundle: Bundle) -> Bundle:
    """Its layers are uncompressed, and so lie under their own digests. Every other blob is a locked file."""
    parts = {layer: layer for copy in bundle.copies for layer in copy.layers}
    parts |= {copy.content: copy.config for copy in bundle.copies}
    inputs = sorted(bundle.blobs.keys() - parts.values())
    return bundle.model_copy(update={"parts": parts, "inputs": inputs})


def _from_format_2(bundle: Bundle) -> Bundle:
    channels = [ChannelHistory(name=bundle.channel, releases=bundle.releases)] if bundle.channel else []
    asked = [str(manifest.get("id")) for manifest in bundle.manifests[:1]]
    return bundle.model_copy(update={"channels": channels, "asked": asked})


def write_export(path: Path, bundle: Bundle, layout: Layout, advance: Advance) -> None:
    index = json.dumps(bundle.compact()).encode()
    if len(index) > MOST_INDEX_BYTES:
        hint = "Export a manifest instead of its channel."
        raise BadInput("export-too-large", f"The records take over {MOST_INDEX_BYTES >> 20} MiB.", hint)
    for blob in list(layout.blobs.values()):
        layout.add(Blob(blob.descriptor, partial(_checked, blob)))

    digest = hashlib.sha256()
    with files.replacing(path) as stream:
        for chunk in itertools.chain(tarstream.member(_INDEX, len(index), [index]), layout.tar()):
            digest.update(chunk)
            stream.write(chunk)
            advance(len(chunk))
        # Readers of tar archives stop before this line.
        stream.write(_TRAILER + digest.hexdigest().encode() + b"\n")


def _checked(blob: Blob) -> Iterator[bytes]:
    """Damage must show here, and not on the other side of the air gap."""
    hasher = Hasher()
    yield from hasher.passing(blob.open())
    if hasher.sha256 != blob.descriptor.sha256:
        hint = "Run `envbuild verify`, which marks it, and export again."
        raise Refused("damaged-file", f"The stored file {blob.descriptor.sha256} is damaged.", hint)


class ExportFile:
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
            origin = str(self._path)
            bundle = validate_stored(Bundle, load_stored(stream.read(index.size), origin, FORMAT), origin)
            folder, listings = ("blobs/", ()) if bundle.format == 1 else (BLOBS, LISTINGS)
            places = {}
            for sha256, size in bundle.blobs.items():
                places[sha256] = self._skip(stream, folder + sha256, size)
            for name in listings:
                self._skip(stream, name)
            if stream.tell() + -stream.tell() % tarfile.BLOCKSIZE + len(tarstream.END) + _TRAILER_SIZE != self.size:
                raise self.refusal("it holds more or less than its index lists")
        for upgrade in (_from_format_1, _from_format_2)[bundle.format - 1 :]:
            bundle = upgrade(bundle)
        return bundle, places

    def _skip(self, stream: IO[bytes], name: str, size: int | None = None) -> int:
        """Goes past the next member, which must be this one. Returns where its content begins."""
        member = self._header(stream)
        if member.name != name or size not in (None, member.size):
            raise self.refusal(f"it holds {member.name[:200]!r}, which its index does not list")
        start = stream.tell()
        stream.seek(member.size, os.SEEK_CUR)
        return start

    def _header(self, stream: IO[bytes]) -> tarfile.TarInfo:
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

    def blob(self, sha256: str) -> Blob:
        start, size = self._places[sha256], self.bundle.blobs[sha256]
        compression = compression_of(b"".join(self._bytes(start, min(size, 4))))
        return Blob(Descriptor(sha256, size, compression), partial(self._bytes, start, size))

    def small_blob(self, sha256: str) -> bytes:
        if not 0 <= self.bundle.blobs.get(sha256, -1) <= MOST_INDEX_BYTES:
            raise self.refusal("it lacks a record that it lists")
        return b"".join(self.blob(sha256).open())

    def place(self) -> ArchivePlace:
        held = {part: sha256 for part, sha256 in self.bundle.parts.items() if sha256 in self.bundle.blobs}
        return ArchivePlace({part: self.blob(sha256) for part, sha256 in held.items()})
