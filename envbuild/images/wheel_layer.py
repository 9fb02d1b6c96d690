"""Writes wheels into a gzip layer. Their zip entries are copied still compressed, with tar headers between them."""

import struct
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO

from envbuild import tarstream
from envbuild.files import CHUNK
from envbuild.foundation.file_tree import parents
from envbuild.images.bytecode import BytecodeSource
from envbuild.images.installed_wheel import InstalledWheel
from envbuild.images.spliced_gzip import SplicedGzip
from envbuild.images.wheel_layout import Member, WheelLayout, raw_bytes
from envbuild.places.store import Hasher


class WheelLayerWriter:
    """Writes one layer.

    Every folder belongs to root and has mode 755, so that the layer has the same digest on every base.
    The top layer restores the base's own owners and modes.
    """

    def __init__(self, moved: Mapping[str, str], bytecode: BytecodeSource) -> None:
        """`moved` maps a wheel's folder to its real path, where the base's symbolic links make the two differ."""
        self._moved = moved
        self._bytecode = bytecode
        self._written_paths: set[str] = set()
        self._gzip = SplicedGzip()

    @property
    def tar(self) -> Hasher:
        """The hash and size of the uncompressed layer. They are complete when `gzip` has been read to its end."""
        return self._gzip.uncompressed

    def gzip(self, wheels: Sequence[InstalledWheel]) -> Iterator[bytes]:
        return _join_small_chunks(self._write_layer(wheels))

    def _write_layer(self, wheels: Sequence[InstalledWheel]) -> Iterator[bytes]:
        # The wheels' own files go first, while the bytecode is still being compiled.
        for wheel in wheels:
            members = [member for member in _sorted_members(wheel) if not member.path.endswith(".pyc")]
            yield from self._write_members(wheel.layout, members)
        for wheel in wheels:
            yield from self._write_bytecode_and_record(wheel)
        yield from self._gzip.add_plain([tarstream.END])
        yield from self._gzip.finish()

    def _write_bytecode_and_record(self, wheel: InstalledWheel) -> Iterator[bytes]:
        bytecode_paths = []
        for compiled in self._bytecode(wheel):
            bytecode_paths.append(compiled.path)
            if headers := self._tar_headers(compiled.path, compiled.size, 0o644):
                yield from self._write_deflated(headers, [compiled.deflated], compiled.crc, compiled.size)
        # A path is written only once, so new bytecode wins over a .pyc file that the wheel ships.
        shipped = [member for member in _sorted_members(wheel) if member.path.endswith(".pyc")]
        yield from self._write_members(wheel.layout, [*shipped, wheel.layout.record(bytecode_paths)])

    def _write_members(self, layout: WheelLayout, members: Iterable[Member]) -> Iterator[bytes]:
        with layout.file.open("rb") as zip_file:
            for member in members:
                yield from self._write_member(layout, zip_file, member)

    def _write_member(self, layout: WheelLayout, zip_file: IO[bytes], member: Member) -> Iterator[bytes]:
        headers = self._tar_headers(member.path, member.size, member.mode)
        if not headers:
            return
        entry = member.deflated_entry
        if not entry:
            yield from self._write_plain(headers, layout, member)
            return
        try:
            yield from self._write_deflated(headers, raw_bytes(zip_file, entry), entry.CRC, entry.file_size)
        except (ValueError, struct.error) as error:
            raise layout.refusal(f"{entry.filename} is damaged ({error})") from None

    def _write_plain(self, headers: bytes, layout: WheelLayout, member: Member) -> Iterator[bytes]:
        content = Hasher()
        yield from self._gzip.add_plain([headers])
        yield from self._gzip.add_plain(content.passing(layout.read(member)))
        if content.size != member.size:
            raise layout.refusal(f"{member.path} has {content.size} bytes instead of {member.size}")
        yield from self._gzip.add_plain([tarstream.padding(member.size)])

    def _write_deflated(self, headers: bytes, deflated: Iterable[bytes], crc: int, size: int) -> Iterator[bytes]:
        yield from self._gzip.add_plain([headers])
        yield from self._gzip.add_deflated(deflated, crc, size)
        yield from self._gzip.add_plain([tarstream.padding(size)])

    def _tar_headers(self, path: str, size: int, mode: int) -> bytes:
        """Return the headers of a file and of its new folders.

        They are empty if the layer has the path already, because Docker refuses a layer that has a path twice.
        """
        path = _real_path(path, self._moved)
        if path in self._written_paths:
            return b""
        self._written_paths.add(path)
        headers = [tarstream.header(path[1:], size, mode)]
        for folder in parents(path):
            if folder in self._written_paths:
                break
            self._written_paths.add(folder)
            headers.append(tarstream.header(folder[1:], mode=0o755, kind=tarfile.DIRTYPE))
        return b"".join(reversed(headers))


def _sorted_members(wheel: InstalledWheel) -> list[Member]:
    members = wheel.layout.members
    return [members[path] for path in sorted(members)]


def _real_path(path: str, moved: Mapping[str, str]) -> str:
    folder, _, name = path.rpartition("/")
    if folder in moved:
        return f"{moved[folder]}/{name}"
    # `moved` does not list the folders of bytecode. Each goes where its parent goes.
    if folder.endswith("/__pycache__"):
        return f"{_real_path(folder, moved)}/{name}"
    return path


def _join_small_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The store hashes and writes each chunk, and must wait for the GIL each time. So a few large ones are faster."""
    pending = []
    pending_size = 0
    for chunk in chunks:
        pending.append(chunk)
        pending_size += len(chunk)
        if pending_size >= CHUNK:
            yield b"".join(pending)
            pending = []
            pending_size = 0
    yield b"".join(pending)
