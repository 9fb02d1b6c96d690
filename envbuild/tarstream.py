"""Writes and reads tar archives as streams of chunks, in constant memory."""

import io
import itertools
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from envbuild.files import file_chunks

# Two empty blocks end an archive.
END = bytes(2 * tarfile.BLOCKSIZE)
# 1980-01-01. Every entry has this time, so that equal files give equal archives.
FIXED_TIME = 315532800


def header(
    name: str,
    size: int = 0,
    mode: int = 0o644,
    *,
    kind: bytes = tarfile.REGTYPE,
    link: str = "",
    owner: tuple[int, int] = (0, 0),
) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.size = size
    entry.mode = mode
    entry.mtime = FIXED_TIME
    entry.type = kind
    entry.linkname = link
    entry.uid, entry.gid = owner
    # The GNU form holds sizes over 8 GiB in the plain header.
    return entry.tobuf(tarfile.GNU_FORMAT, "utf-8")


def padding(size: int) -> bytes:
    """Return the zeros that fill the last block of a file of this size."""
    return bytes(-size % tarfile.BLOCKSIZE)


def member(name: str, size: int, data: Iterable[bytes], mode: int = 0o644) -> Iterator[bytes]:
    chunks = itertools.chain([header(name, size, mode)], data, [padding(size)])
    # Empty chunks are dropped, because an empty chunk ends a chunked HTTP upload.
    return filter(None, chunks)


def archive(files: Mapping[str, bytes | Path]) -> Iterator[bytes]:
    for name, content in files.items():
        if isinstance(content, Path):
            status = content.stat()
            executable_bits = status.st_mode & 0o111
            yield from member(name, status.st_size, file_chunks(content), 0o644 | executable_bits)
        else:
            yield from member(name, len(content), [content])
    yield END


def reader(data: Iterable[bytes]) -> io.BufferedReader:
    """Wrap chunks as a file that can be read."""
    return io.BufferedReader(_Chunks(iter(data)), 1 << 20)


def read_files(data: Iterable[bytes]) -> Iterator[tuple[tarfile.TarInfo, io.BufferedReader]]:
    """Yield each regular file in an archive. The caller must read a file before it asks for the next."""
    with tarfile.open(fileobj=reader(data), mode="r|", bufsize=1 << 18) as tar:
        for entry in tar:
            stream = tar.extractfile(entry) if entry.isfile() else None
            if isinstance(stream, io.BufferedReader):
                yield entry, stream


class _Chunks(io.RawIOBase):
    def __init__(self, data: Iterator[bytes]) -> None:
        self._data = filter(None, data)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if not self._rest:
            self._rest = memoryview(next(self._data, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count
