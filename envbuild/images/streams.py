"""Reads a part of a stream in chunks."""

from collections.abc import Iterator
from typing import IO

from envbuild.files import CHUNK


def next_bytes(stream: IO[bytes], count: int) -> Iterator[bytes]:
    """Read `count` bytes from the stream's position, or fewer if the stream ends first."""
    while count:
        chunk = stream.read(min(count, CHUNK))
        if not chunk:
            return
        count -= len(chunk)
        yield chunk
