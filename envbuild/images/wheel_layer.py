"""Writes wheels into a gzip layer without compressing anything.

A gzip file may have many members, and a zip entry is a deflate stream with its CRC and size at hand. So each entry
becomes a member as it is, and the tar headers go between them in stored blocks. No byte depends on a library's version.
"""

import struct
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO

from isal import isal_zlib

from envbuild import tarstream
from envbuild.files import CHUNK
from envbuild.foundation.file_tree import parents
from envbuild.images.bytecode import Compiled
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.wheel_layout import Member, WheelLayout, raw_bytes
from envbuild.places.store import Hasher

_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(6) + b"\xff"
_LARGEST_STORED_BLOCK = 0xFFFF
_RAW_DEFLATE = -15
_LARGE_BYTES = 64 << 10


class WheelLayerWriter:
    """Every folder is root's, with mode 755, so that the digest is the same on every base. The top layer mends that."""

    def __init__(self, moved: Mapping[str, str], bytecode: Callable[[InstalledWheel], Iterable[Compiled]]) -> None:
        """`moved` says where the base's links lead a folder."""
        self._moved, self._bytecode = moved, bytecode
        self._written: set[str] = set()
        self._plain = bytearray()
        self._unhashed = bytearray()
        # Of the uncompressed layer, once `gzip` has ended.
        self.tar = Hasher()

    def gzip(self, wheels: Sequence[InstalledWheel]) -> Iterator[bytes]:
        return _in_large_pieces(self._pieces(wheels))

    def _pieces(self, wheels: Sequence[InstalledWheel]) -> Iterator[bytes]:
        # The files go first, while the bytecode is still being compiled.
        for wheel in wheels:
            members = sorted(wheel.layout.members.items())
            yield from self._members(wheel.layout, [member for path, member in members if not path.endswith(".pyc")])
        for wheel in wheels:
            yield from self._bytecode_and_record(wheel)
        yield from self._add_plain([tarstream.END])
        yield from self._flush_plain()
        self.tar.update(self._unhashed)

    def _bytecode_and_record(self, wheel: InstalledWheel) -> Iterator[bytes]:
        paths = []
        for compiled in self._bytecode(wheel):
            paths.append(compiled.path)
            if headers := self._headers(compiled.path, compiled.size, 0o644):
                yield from self._deflated(headers, [compiled.deflated], compiled.crc, compiled.size)
        shipped = [member for path, member in sorted(wheel.layout.members.items()) if path.endswith(".pyc")]
        yield from self._members(wheel.layout, [*shipped, wheel.layout.record(paths)])

    def _headers(self, path: str, size: int, mode: int) -> bytes:
        """Of the file and its new folders. Empty for a path that is in the layer already, which Docker would refuse."""
        path = real_path(path, self._moved)
        if path in self._written:
            return b""
        headers = [tarstream.header(path[1:], size, mode)]
        self._written.add(path)
        for folder in parents(path):
            if folder in self._written:
                break
            self._written.add(folder)
            headers.append(tarstream.header(folder[1:], mode=0o755, kind=tarfile.DIRTYPE))
        return b"".join(reversed(headers))

    def _members(self, layout: WheelLayout, members: Iterable[Member]) -> Iterator[bytes]:
        with layout.file.open("rb") as file:
            for member in members:
                yield from self._member(layout, file, member)

    def _member(self, layout: WheelLayout, file: IO[bytes], member: Member) -> Iterator[bytes]:
        headers, entry = self._headers(member.path, member.size, member.mode), member.deflated
        if not headers:
            return
        if entry:
            try:
                yield from self._deflated(headers, raw_bytes(file, entry), entry.CRC, entry.file_size)
            except (ValueError, struct.error) as error:
                raise layout.refusal(f"{entry.filename} is damaged ({error})") from None
            return
        content = Hasher()
        yield from self._add_plain([headers])
        yield from self._add_plain(content.passing(layout.read(member)))
        if content.size != member.size:
            raise layout.refusal(f"{member.path} has {content.size} bytes, and not {member.size}")
        yield from self._add_plain([tarstream.padding(member.size)])

    def _deflated(self, headers: bytes, deflated: Iterable[bytes], crc: int, size: int) -> Iterator[bytes]:
        """The stream is inflated only to be hashed, and because a zip's CRC and size are mere claims."""
        yield from self._add_plain([headers])
        yield from self._flush_plain()
        yield _GZIP_HEADER
        inflater = isal_zlib.decompressobj(_RAW_DEFLATE)
        found_crc = found_size = 0
        for chunk in deflated:
            yield chunk
            for data in _inflated(inflater, chunk):
                found_crc, found_size = isal_zlib.crc32(data, found_crc), found_size + len(data)
                self._hash(data)
        if (found_crc, found_size) != (crc, size) or not inflater.eof or inflater.unused_data:
            raise ValueError("its CRC or size is not what the zip says")
        yield _gzip_trailer(crc, size)
        yield from self._add_plain([tarstream.padding(size)])

    def _add_plain(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._hash(chunk)
            self._plain += chunk
            while len(self._plain) >= _LARGEST_STORED_BLOCK:
                yield from self._flush_plain()

    def _flush_plain(self) -> Iterator[bytes]:
        block = bytes(self._plain[:_LARGEST_STORED_BLOCK])
        del self._plain[:_LARGEST_STORED_BLOCK]
        if block:
            last_stored_block = struct.pack("<BHH", 1, len(block), len(block) ^ 0xFFFF)
            yield _GZIP_HEADER + last_stored_block + block + _gzip_trailer(isal_zlib.crc32(block), len(block))

    def _hash(self, data: bytes) -> None:
        """In large pieces, during which other threads can run."""
        if len(data) < _LARGE_BYTES:
            self._unhashed += data
        if len(data) >= _LARGE_BYTES or len(self._unhashed) >= CHUNK:
            self.tar.update(self._unhashed)
            self._unhashed.clear()
        if len(data) >= _LARGE_BYTES:
            self.tar.update(data)


def real_path(path: str, moved: Mapping[str, str]) -> str:
    folder, _, name = path.rpartition("/")
    if folder in moved:
        return f"{moved[folder]}/{name}"
    if folder.endswith("/__pycache__"):
        return f"{real_path(folder, moved)}/{name}"
    return path


def _gzip_trailer(crc: int, size: int) -> bytes:
    return struct.pack("<II", crc, size & 0xFFFFFFFF)


def _inflated(inflater: "isal_zlib.Decompress", chunk: bytes) -> Iterator[bytes]:
    """In bounded pieces: one megabyte may stand for a thousand."""
    try:
        while data := inflater.decompress(chunk, CHUNK):
            yield data
            if inflater.eof:
                return
            chunk = inflater.unconsumed_tail
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ValueError(str(error)) from None


def _in_large_pieces(data: Iterable[bytes]) -> Iterator[bytes]:
    """Each piece that is hashed and written costs a turn at the interpreter's lock."""
    pieces, size = [], 0
    for chunk in data:
        pieces.append(chunk)
        size += len(chunk)
        if size >= CHUNK:
            yield b"".join(pieces)
            pieces, size = [], 0
    yield b"".join(pieces)
