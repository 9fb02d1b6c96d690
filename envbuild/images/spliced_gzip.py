"""Joins plain bytes and ready deflate streams into one gzip file, without compressing anything.

A gzip file may have many members. Each deflate stream becomes a member as it is, and the plain bytes between the
streams become members with one stored (uncompressed) block each. So no byte depends on the version of a library.
"""

import struct
from collections.abc import Iterable, Iterator

from isal import isal_zlib

from envbuild.files import CHUNK
from envbuild.places.store import Hasher

# The magic number, the method "deflate", no flags, no time, and an unknown OS.
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(6) + b"\xff"
_LARGEST_STORED_BLOCK = 0xFFFF
# The first byte of a deflate block that is stored, and is the last of its stream.
_FINAL_STORED_BLOCK = 1
_RAW_DEFLATE = -15
# Shorter pieces are collected before they are hashed.
_HASH_DIRECTLY_BYTES = 64 << 10


class SplicedGzip:
    """Each method yields the next bytes of the gzip file."""

    def __init__(self) -> None:
        # The hash and size of the uncompressed data. They are complete after `finish`.
        self.uncompressed = Hasher()
        self._pending = bytearray()
        self._unhashed = bytearray()

    def add_plain(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._hash(chunk)
            self._pending += chunk
            while len(self._pending) >= _LARGEST_STORED_BLOCK:
                yield from self._flush_block()

    def add_deflated(self, deflated: Iterable[bytes], crc: int, size: int) -> Iterator[bytes]:
        """Copy a raw deflate stream. It is inflated only to hash it, and to raise ValueError if it is damaged."""
        yield from self._flush_block()
        yield _GZIP_HEADER
        inflater = isal_zlib.decompressobj(_RAW_DEFLATE)
        actual_crc = 0
        actual_size = 0
        for chunk in deflated:
            yield chunk
            for data in _inflate(inflater, chunk):
                actual_crc = isal_zlib.crc32(data, actual_crc)
                actual_size += len(data)
                self._hash(data)
        ends_exactly = inflater.eof and not inflater.unused_data
        if actual_crc != crc or actual_size != size or not ends_exactly:
            raise ValueError("its CRC or size is not what the zip says")
        yield _gzip_trailer(crc, size)

    def finish(self) -> Iterator[bytes]:
        yield from self._flush_block()
        self._flush_unhashed()

    def _flush_block(self) -> Iterator[bytes]:
        """Write pending plain bytes, as many as fit in one stored block."""
        block = bytes(self._pending[:_LARGEST_STORED_BLOCK])
        del self._pending[:_LARGEST_STORED_BLOCK]
        if block:
            # Deflate wants the length twice, the second time with every bit inverted.
            block_header = struct.pack("<BHH", _FINAL_STORED_BLOCK, len(block), len(block) ^ 0xFFFF)
            yield _GZIP_HEADER + block_header + block + _gzip_trailer(isal_zlib.crc32(block), len(block))

    def _hash(self, data: bytes) -> None:
        """Hash in large pieces, because other threads can run while a large piece is hashed."""
        if len(data) >= _HASH_DIRECTLY_BYTES:
            self._flush_unhashed()
            self.uncompressed.update(data)
            return
        self._unhashed += data
        if len(self._unhashed) >= CHUNK:
            self._flush_unhashed()

    def _flush_unhashed(self) -> None:
        self.uncompressed.update(self._unhashed)
        self._unhashed.clear()


def _gzip_trailer(crc: int, size: int) -> bytes:
    return struct.pack("<II", crc, size & 0xFFFFFFFF)


def _inflate(inflater: "isal_zlib.Decompress", chunk: bytes) -> Iterator[bytes]:
    """Inflate in pieces of limited size, because one compressed megabyte can hold a gigabyte."""
    try:
        while data := inflater.decompress(chunk, CHUNK):
            yield data
            if inflater.eof:
                return
            chunk = inflater.unconsumed_tail
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ValueError(str(error)) from None
