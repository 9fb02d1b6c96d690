"""gzip and zstd for streams of chunks.

Most commands move no layer, so other modules reach this one as `places.compressors`, which loads it on first use.
"""

from collections.abc import Iterable, Iterator

import zstandard
from isal import igzip, isal_zlib

from envbuild import files, tarstream

# zlib's code for the largest window (15), with a gzip header and trailer (+16).
_GZIP_WINDOW = 31


def to_gzip(data: Iterable[bytes]) -> Iterator[bytes]:
    compressor = isal_zlib.compressobj(wbits=_GZIP_WINDOW)
    for chunk in data:
        yield compressor.compress(chunk)
    yield compressor.flush()


def from_gzip(data: Iterable[bytes]) -> Iterator[bytes]:
    """Raises ValueError if the data is damaged."""
    stream = igzip.IGzipFile(fileobj=tarstream.reader(data), mode="rb")
    try:
        yield from files.chunks(stream)
    except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise ValueError(str(error)) from None


def from_zstd(data: Iterable[bytes]) -> Iterator[bytes]:
    """Raises ValueError if the data is damaged."""
    stream = zstandard.ZstdDecompressor().stream_reader(tarstream.reader(data), read_across_frames=True)
    try:
        yield from files.chunks(stream)
    except (EOFError, zstandard.ZstdError) as error:
        raise ValueError(str(error)) from None
