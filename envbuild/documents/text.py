"""Text files in the encodings that editors save."""

import codecs
import re
from pathlib import Path

from envbuild.errors import BadInput, InvalidFile, Problem

MOST_BYTES = 1 << 20
_MOST_LINES = 50_000

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# Left as text: wide ranges take milliseconds to compile, and most commands read no file.
_CHINESE = "[\u4e00-\u9fff]"
# Two bytes of GB18030 can be valid UTF-8 for these letters and signs, which no such file is written in.
_MISREAD_GB18030 = "[\u0100-\u07ff][\u0080-\u07ff]|[\u0080-\u07ff][\u0100-\u07ff]"
_REAL_WORDS = "[\u0370-\u052f]{3}|[a-zA-Z][\u00c0-\u017f]{2}"


def read_text(path: Path, most_bytes: int = MOST_BYTES) -> str:
    """The text with plain newlines and no byte order marks."""
    try:
        with path.open("rb") as stream:
            data = stream.read(most_bytes + 1)
    except OSError as error:
        raise BadInput("unreadable-file", f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(data) > most_bytes:
        raise InvalidFile([Problem(str(path), 1, f"the file is over {most_bytes >> 20} MiB", "Split it")])
    try:
        text = _decode(data)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        cause = "the file is not UTF-8, UTF-16 or GB18030 text"
        raise InvalidFile([Problem(str(path), line, cause, "Save it as UTF-8")]) from None
    text = re.sub("\r{1,3}\n|\r", "\n", text.replace("\ufeff", "")).removesuffix("\x1a")
    if most_bytes == MOST_BYTES and text.count("\n") > _MOST_LINES:
        raise InvalidFile([Problem(str(path), 1, f"the file has over {_MOST_LINES:,} lines", "Split it")])
    if conflict := re.search(r"^<{7}( |$)", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        fix = "Keep one side" + (", then run `envbuild lock`" if path.suffix == ".lock" else "")
        raise InvalidFile([Problem(str(path), line, "an unresolved merge conflict", fix)])
    return text


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if b"\0" in data:
        return data.decode("utf-16-be" if data[0::2].count(0) > data[1::2].count(0) else "utf-16-le")
    try:
        text = data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("gb18030")
    if re.search(_MISREAD_GB18030, text) and not re.search(_CHINESE, text) and not re.search(_REAL_WORDS, text):
        # The common characters only: rare ones are likelier to be UTF-8 after all.
        other = data.decode("gb2312", errors="replace")
        if "\ufffd" not in other:
            return other
    return text
