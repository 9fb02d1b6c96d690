"""Reads a file on a server in pieces, with range requests."""

import io
from collections.abc import Callable

# For most wheels, the last piece of this size holds both the zip's table of contents and the metadata.
PIECE_BYTES = 32 << 10


class RangeNotServed(Exception):
    """The server did not send the piece that was asked for."""


class RemoteFile(io.BufferedIOBase):
    def __init__(self, size: int, last_piece: bytes, fetch_piece: Callable[[int, int], bytes]) -> None:
        """`fetch_piece` takes the positions of a piece's first and last byte."""
        self._size = size
        self._fetch_piece = fetch_piece
        # The pieces fetched so far, by the position of their first byte.
        self._pieces = {size - len(last_piece): last_piece}
        self._position = 0

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        self._position = min(max(origin + offset, 0), self._size)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self._size
        if size is not None and size >= 0:
            end = min(start + size, self._size)
        self._position = end

        for piece_start, piece in self._pieces.items():
            if piece_start <= start and end <= piece_start + len(piece):
                return piece[start - piece_start : end - piece_start]

        # zipfile makes many small reads, so at least a whole piece is fetched.
        piece_end = min(max(end, start + PIECE_BYTES), self._size)
        piece = self._fetch_piece(start, piece_end - 1)
        self._pieces[start] = piece
        return piece[: end - start]
