"""Reads a text file in any of the encodings that editors save."""

import re
from contextlib import suppress
from pathlib import Path

from envbuild import documents
from envbuild.errors import BadInput, InvalidFile, Problem

MAX_BYTES = 1 << 20
_MAX_LINES = 50_000

_BYTE_ORDER_MARK = "\ufeff"
_REPLACEMENT_CHARACTER = "\ufffd"
_DOS_END_OF_FILE = "\x1a"


def read_text(path: Path, most_bytes: int = MAX_BYTES) -> str:
    """Return the file's text, with plain newlines and no byte order marks."""
    data = _read_bytes(path, most_bytes)
    text = _decode(data)
    if text is None:
        readable, _, _ = data.decode(errors="replace").partition(_REPLACEMENT_CHARACTER)
        line = readable.count("\n") + 1
        raise _invalid(path, line, "the file is not UTF-8, UTF-16 or GB18030 text", "Save it as UTF-8")

    text = text.replace(_BYTE_ORDER_MARK, "").removesuffix(_DOS_END_OF_FILE)
    # A file whose line endings were converted more than once has several \r before each \n.
    text = re.sub("\r{1,3}\n|\r", "\n", text)

    # A caller with its own limit reads a file that a program wrote, such as a lock, which may have more lines.
    if most_bytes == MAX_BYTES and text.count("\n") > _MAX_LINES:
        raise _invalid(path, 1, f"the file has over {_MAX_LINES:,} lines", "Split it")
    _refuse_merge_conflict(path, text)
    return text


def _read_bytes(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(most_bytes + 1)
    except OSError as error:
        raise BadInput("unreadable-file", f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(data) > most_bytes:
        raise _invalid(path, 1, f"the file is over {most_bytes >> 20} MiB", "Split it")
    return data


def _decode(data: bytes) -> str | None:
    if b"\0" not in data:
        # UTF-8 is tried first, because guessing can go wrong on a short text.
        with suppress(UnicodeDecodeError):
            return data.decode()
    return documents.guess_encoding.decode(data)


def _refuse_merge_conflict(path: Path, text: str) -> None:
    marker = re.search(r"^<{7}( |$)", text, re.MULTILINE)
    if marker:
        line = text.count("\n", 0, marker.start()) + 1
        fix = "Keep one side, then run `envbuild lock`" if path.suffix == ".lock" else "Keep one side"
        raise _invalid(path, line, "an unresolved merge conflict", fix)


def _invalid(path: Path, line: int, cause: str, fix: str) -> InvalidFile:
    return InvalidFile([Problem(str(path), line, cause, fix)])
