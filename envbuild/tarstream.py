"""Tar archives written and read as streams, in constant memory."""

import io
import itertools
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from envbuild.files import file_chunks

END = bytes(2 * tarfile.BLOCKSIZE)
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
    entry.size, entry.mode, entry.mtime = size, mode, FIXED_TIME
    entry.type, entry.linkname = kind, link
    entry.uid, entry.gid = owner
    # The GNU form holds sizes over 8 GiB in the plain header.
    return entry.tobuf(tarfile.GNU_FORMAT, "utf-8")


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def member(name: str, size: int, data: Iterable[bytes], mode: int = 0o644) -> Iterator[bytes]:
    # An empty chunk would end a chunked upload.
    return filter(None, itertools.chain([header(name, size, mode)], data, [padding(size)]))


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


def read_files(data: Iterable[bytes]) -> Iterator[tuple[tarfile.TarInfo, io.BufferedReader]]:
    """Each regular file; it must be read before the next is asked for."""
    with tarfile.open(fileobj=reader(data), mode="r|", bufsize=1 << 18) as tar:
        for entry in tar:
            if entry.isfile() and isinstance(stream := tar.extractfile(entry), io.BufferedReader):
                yield entry, stream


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
