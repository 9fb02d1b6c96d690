"""Collects a container's output, up to a limit."""

_LIMIT_BYTES = 32 << 20


class OutputBuffer:
    """If the output grows too long, a part from its middle is dropped. Its beginning and its end are kept."""

    def __init__(self) -> None:
        self._data = bytearray()

    def append(self, chunk: bytes) -> None:
        self._data += chunk
        if len(self._data) > _LIMIT_BYTES:
            del self._data[_LIMIT_BYTES // 4 : _LIMIT_BYTES // 2]

    def __contains__(self, text: str) -> bool:
        return text.encode() in self._data

    @property
    def text(self) -> str:
        return self._data.decode(errors="replace")
