"""Writes and reads the export file.

The file is an OCI archive with two additions. Its first member, the index, holds envbuild's records. After the end of
the archive comes a trailer: one line with the SHA-256 of everything before it.
"""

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
# The prefix is followed by 64 hexadecimal digits and a newline.
_TRAILER_SIZE = len(_TRAILER) + 64 + 1
FORMAT: Literal[3] = 3
MAX_BYTES = 1 << 40
MAX_INDEX_BYTES = 16 << 20


class ChannelHistory(Document):
    # The channel's name without the registry's host.
    name: str
    # Oldest first.
    releases: list[Release]


class Bundle(Document):
    """The index of an export."""

    format: Literal[1, 2, 3] = 1
    # The manifests that the user asked for come first, and `asked` has their ids.
    manifests: list[dict[str, Any]] = []
    asked: list[Sha256] = []
    evidence: list[Evidence] = []
    channels: list[ChannelHistory] = []
    # Formats 1 and 2 had only one channel, in these two fields.
    channel: str | None = None
    releases: list[Release] = []
    # For each manifest id, the blob that holds its image's manifest as a registry has it.
    published: dict[Sha256, Sha256] = {}
    # For each manifest id, the blobs that hold its signatures.
    signatures: dict[Sha256, list[Sha256]] = {}
    # The manifests whose layers are left out of the file, because the receiving site should have them.
    without: list[Sha256] = []
    copies: list[Copy] = []
    # The size of each blob, in the order of the file.
    blobs: dict[Sha256, int] = {}
    # For each part of an image, the blob that holds it.
    parts: dict[Sha256, Sha256] = {}
    # The blobs that are locked files.
    inputs: list[Sha256] = []


def _upgraded(bundle: Bundle) -> Bundle:
    """Fills in the fields that older formats did not have."""
    if bundle.format == 1:
        bundle = _from_format_1(bundle)
    if bundle.format <= 2:
        bundle = _from_format_2(bundle)
    return bundle


def _from_format_1(bundle: Bundle) -> Bundle:
    """In format 1 a layer is uncompressed, so its blob has the layer's own digest. Other blobs are locked files."""
    parts: dict[str, str] = {}
    for copy in bundle.copies:
        parts |= {layer: layer for layer in copy.layers}
    parts |= {copy.content: copy.config for copy in bundle.copies}
    inputs = sorted(bundle.blobs.keys() - parts.values())
    return bundle.model_copy(update={"parts": parts, "inputs": inputs})


def _from_format_2(bundle: Bundle) -> Bundle:
    """Format 2 has at most one channel, and only its first manifest was asked for."""
    channels = [ChannelHistory(name=bundle.channel, releases=bundle.releases)] if bundle.channel else []
    asked = [str(manifest.get("id")) for manifest in bundle.manifests[:1]]
    return bundle.model_copy(update={"channels": channels, "asked": asked})


def write_export(path: Path, bundle: Bundle, layout: Layout, advance: Advance) -> None:
    index = json.dumps(bundle.compact()).encode()
    if len(index) > MAX_INDEX_BYTES:
        hint = "Export a manifest instead of its channel."
        raise BadInput("export-too-large", f"The records take over {MAX_INDEX_BYTES >> 20} MiB.", hint)
    for blob in list(layout.blobs.values()):
        layout.add(Blob(blob.descriptor, partial(_read_and_verify, blob)))

    digest = hashlib.sha256()
    with files.replacing(path) as stream:
        for chunk in itertools.chain(tarstream.member(_INDEX, len(index), [index]), layout.tar()):
            digest.update(chunk)
            stream.write(chunk)
            advance(len(chunk))
        # Readers of tar archives stop before this line.
        stream.write(_trailer_for(digest.hexdigest()))


def _trailer_for(sha256: str) -> bytes:
    return _TRAILER + sha256.encode() + b"\n"


def _padding(position: int) -> int:
    """How many bytes are left until the next tar block begins."""
    return -position % tarfile.BLOCKSIZE


def _read_and_verify(blob: Blob) -> Iterator[bytes]:
    """Damage must be found during the export, and not after the file has been carried to an offline site."""
    hasher = Hasher()
    yield from hasher.passing(blob.open())
    if hasher.sha256 != blob.descriptor.sha256:
        hint = "Run `envbuild verify`, which marks the file as damaged, and export again."
        raise Refused("damaged-file", f"The stored file {blob.descriptor.sha256} is damaged.", hint)


class ExportFile:
    """An export to read. Opening it checks its structure. Call `verify` before using any of its content."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise BadInput("unreadable-file", f"{path} is not a file.", "Check the path.")
        self._path = path
        self.size = path.stat().st_size
        if self.size > MAX_BYTES:
            raise self.refusal("it is over 1 TiB")
        with path.open("rb") as stream:
            stream.seek(max(0, self.size - _TRAILER_SIZE))
            self._trailer = stream.read()
        if not self._trailer.startswith(_TRAILER):
            raise self.refusal("it is cut short, or is not an envbuild export")
        try:
            with path.open("rb") as stream:
                bundle = self._read_index(stream)
                self._offsets = self._locate_blobs(stream, bundle)
            self.bundle = _upgraded(bundle)
        except (tarfile.TarError, ValueError, RecursionError):
            raise self.refusal("it is damaged") from None

    def refusal(self, why: str) -> BadInput:
        message = f"{self._path} is refused: {why}. Nothing was imported."
        return BadInput("bad-export", message, "Copy or export it again.")

    def _read_index(self, stream: IO[bytes]) -> Bundle:
        header = self._read_header(stream)
        if header.name != _INDEX or header.size > MAX_INDEX_BYTES:
            raise self.refusal(f"it does not begin with an index of at most {MAX_INDEX_BYTES >> 20} MiB")
        origin = str(self._path)
        data = load_stored(stream.read(header.size), origin, FORMAT)
        return validate_stored(Bundle, data, origin)

    def _locate_blobs(self, stream: IO[bytes], bundle: Bundle) -> dict[str, int]:
        """The offset of each blob. The rest of the archive must be exactly what the index lists."""
        # Format 1 was not an OCI layout.
        is_oci = bundle.format > 1
        folder = BLOBS if is_oci else "blobs/"
        offsets = {}
        for sha256, size in bundle.blobs.items():
            offsets[sha256] = self._skip_member(stream, folder + sha256, size)
        if is_oci:
            for name in LISTINGS:
                self._skip_member(stream, name)

        end_of_members = stream.tell() + _padding(stream.tell())
        if end_of_members + len(tarstream.END) + _TRAILER_SIZE != self.size:
            raise self.refusal("it holds more or less than its index lists")
        return offsets

    def _skip_member(self, stream: IO[bytes], name: str, size: int | None = None) -> int:
        """Skips the next member, which must have this name and size. Returns the offset of its content."""
        member = self._read_header(stream)
        has_other_size = size is not None and member.size != size
        if member.name != name or has_other_size:
            raise self.refusal(f"it holds {member.name[:200]!r}, which its index does not list")
        offset = stream.tell()
        stream.seek(member.size, os.SEEK_CUR)
        return offset

    def _read_header(self, stream: IO[bytes]) -> tarfile.TarInfo:
        """Accepts only a plain file. `tarfile.open` is not used, because it reads extended headers of any size."""
        stream.seek(_padding(stream.tell()), os.SEEK_CUR)
        header = tarfile.TarInfo.frombuf(stream.read(tarfile.BLOCKSIZE), "utf-8", "replace")
        if not header.isreg():
            raise self.refusal(f"{header.name[:200]!r} in it is not a plain file")
        return header

    def _read_range(self, offset: int, size: int) -> Iterator[bytes]:
        with self._path.open("rb") as stream:
            stream.seek(offset)
            remaining = size
            while remaining:
                chunk = stream.read(min(remaining, files.CHUNK))
                if not chunk:
                    return
                remaining -= len(chunk)
                yield chunk

    def verify(self, advance: Advance) -> None:
        """Checks the hash of each blob and of the whole file, in one pass."""
        file_hash = hashlib.sha256()

        def hash_range(start: int, end: int) -> str:
            range_hash = hashlib.sha256()
            for chunk in self._read_range(start, end - start):
                file_hash.update(chunk)
                range_hash.update(chunk)
                advance(len(chunk))
            return range_hash.hexdigest()

        position = 0
        for sha256, size in self.bundle.blobs.items():
            start = self._offsets[sha256]
            # The bytes between two blobs count only for the hash of the whole file.
            hash_range(position, start)
            position = start + size
            if hash_range(start, position) != sha256:
                raise self.refusal(f"its blob {sha256[:12]} was altered or damaged")
        hash_range(position, self.size - _TRAILER_SIZE)
        if self._trailer != _trailer_for(file_hash.hexdigest()):
            raise self.refusal("its checksum does not match, so it was altered or damaged")

    def blob(self, sha256: str) -> Blob:
        offset = self._offsets[sha256]
        size = self.bundle.blobs[sha256]
        head = b"".join(self._read_range(offset, min(size, 4)))
        return Blob(Descriptor(sha256, size, compression_of(head)), partial(self._read_range, offset, size))

    def small_blob(self, sha256: str) -> bytes:
        """The whole blob in memory, for a record such as a signature."""
        size = self.bundle.blobs.get(sha256)
        if size is None or not 0 <= size <= MAX_INDEX_BYTES:
            raise self.refusal("it lacks a record that it lists")
        return b"".join(self.blob(sha256).open())

    def place(self) -> ArchivePlace:
        """The parts that the file contains, as a source to copy images from."""
        parts = self.bundle.parts
        return ArchivePlace({part: self.blob(sha256) for part, sha256 in parts.items() if sha256 in self.bundle.blobs})
