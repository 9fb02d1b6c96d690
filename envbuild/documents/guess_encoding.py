"""Decodes text that is not plain UTF-8. This module is slow to import, and few files need it."""

import math

from charset_normalizer import from_bytes

# Text with a zero byte is in one of the wide encodings, or damaged. `utf_16` and `utf_32` need a byte order mark.
_WITH_ZERO_BYTES = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WITHOUT_ZERO_BYTES = ["gb18030", "utf_16"]


def decode(data: bytes) -> str | None:
    encodings = _WITH_ZERO_BYTES if b"\0" in data else _WITHOUT_ZERO_BYTES
    # The threshold is off, because code is full of characters that would count as noise in prose.
    best = from_bytes(data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False).best()
    return None if best is None else str(best)
