"""Tar archives written and read as streams, in constant memory."""

import io
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from envbuild.files import file_chunks

END = bytes(2 * tarfile.BLOCKSIZE)
FIXED_TIME = 315532800


def member(name: str, size: int, data: Iterable[bytes], mode: int = 0o644) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size, header.mode, header.mtime = size, mode, FIXED_TIME
    # The GNU form holds sizes over 8 GiB in the plain header.
    yield header.tobuf(tarfile.GNU_FORMAT)
    # An empty chunk would end a chunked upload.
    yield from filter(None, data)
    if padding := -size % tarfile.BLOCKSIZE:
        yield bytes(padding)


def archive(files: Mapping[str, bytes | Path]) -> Iterator[bytes]:
    for name, content in files.items():
        if isinstance(content, Path):
            status = content.stat()
            yield from member(name, status.st_size, file_chunks(content), status.st_mode & 0o111 | 0o644)
        else:
            yield from member(name, len(content), [content])
    yield END


def reader(data: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(iter(data)), 1 << 20)


def read_files(data: Iterable[bytes]) -> Iterator[tuple[str, io.BufferedReader]]:
    """Each regular file; it must be read before the next is asked for."""
    with tarfile.open(fileobj=reader(data), mode="r|", bufsize=1 << 18) as tar:
        for entry in tar:
            if entry.isfile() and isinstance(stream := tar.extractfile(entry), io.BufferedReader):
                yield entry.name, stream


class _Chunks(io.RawIOBase):
    def __init__(self, data: Iterator[bytes]) -> None:
        self._data = filter(None, data)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(self._data, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
