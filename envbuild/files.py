"""Reads files in chunks, writes files so that a crash leaves no partial file, and marks output folders."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Protocol

CHUNK = 1 << 20
BAKE_FILE = "docker-bake.json"
_OUTPUT_MARK = ".envbuild-output"


class Readable(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


def chunks(stream: Readable) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        yield from chunks(stream)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    for chunk in file_chunks(path):
        digest.update(chunk)
    return digest.hexdigest()


def unique() -> str:
    """Return random text for a name that must not clash with any other."""
    return os.urandom(8).hex()


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all. With `durable`, its data is on the disk before it appears."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{unique()}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        # The error should name the user's file, and not the temporary file.
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, durable: bool = False) -> None:
    """A file that already has this text is not written again, so its modification time shows real changes only."""
    data = text.encode(errors="replace")
    if not path.is_file() or path.read_bytes() != data:
        with replacing(path, durable=durable) as stream:
            stream.write(data)


def append_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8", errors="replace") as stream:
        stream.write(text)


def mark_as_output(folder: Path) -> None:
    write_text(folder / _OUTPUT_MARK, "")


def output_among(folder: str | Path, names: list[str]) -> set[str]:
    """Return the names in a folder that a render wrote. They must not become inputs of the next render."""
    marked = {name for name in names if os.path.exists(os.path.join(folder, name, _OUTPUT_MARK))}
    if not marked:
        return set()
    # A render writes the bake file next to the marked folders.
    return marked | {BAKE_FILE}
