"""Reads the archive that holds the built source of an editable install.

The project's own build code wrote the archive, so every entry is checked before any is used.
"""

import posixpath
import stat
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from envbuild import tarstream
from envbuild.errors import Refused
from envbuild.foundation.file_tree import FOLDER, Node, link_to, parents
from envbuild.images.plain_layer import tar_header
from envbuild.images.streams import next_bytes
from envbuild.images.whiteouts import WHY_RESERVED, has_whiteout


@dataclass(frozen=True)
class SourceEntry:
    node: Node
    # The position of a file's bytes in the archive.
    offset: int = 0
    size: int = 0


class SourceArchive:
    def __init__(self, path: Path, package: str) -> None:
        self._path = path
        self._package = package
        # The paths are relative to the project's folder. Every parent folder has an entry too.
        self.entries: dict[str, SourceEntry] = {}
        try:
            with tarfile.open(path, "r:", encoding="utf-8") as archive:
                for member in archive:
                    self._add(member)
        except tarfile.TarError as error:
            raise self._refusal(f"its archive cannot be read ({error})") from None
        self._add_folders()

    def _add(self, member: tarfile.TarInfo) -> None:
        path = PurePosixPath(member.name)
        if path.is_absolute() or ".." in path.parts:
            raise self._refusal(f"{member.name} leads out of its folder")
        if has_whiteout(member.name):
            raise self._refusal(f"no image can hold {path}, because {WHY_RESERVED}")
        # The entry `.`, for the project's folder itself, has no parts and is skipped.
        if path.parts:
            self.entries[str(path)] = self._entry(member)

    def _entry(self, member: tarfile.TarInfo) -> SourceEntry:
        if member.isdir():
            return SourceEntry(Node("folder", _for_every_user(member.mode | stat.S_IXUSR)))
        if member.issym():
            return SourceEntry(link_to(member.linkname))
        if member.isfile() and not member.issparse():
            return SourceEntry(Node("file", _for_every_user(member.mode)), member.offset_data, member.size)
        # cargo leaves hard links. Each becomes a copy of its file.
        original = self.entries.get(posixpath.normpath(member.linkname))
        if member.islnk() and original and original.node.kind == "file":
            return original
        raise self._refusal(f"{member.name} is not a file, a folder or a symbolic link")

    def _add_folders(self) -> None:
        for path in list(self.entries):
            for folder in parents(path):
                parent = self.entries.setdefault(folder, SourceEntry(FOLDER))
                if parent.node.kind != "folder":
                    raise self._refusal(f"{path} would be written through the {parent.node.kind} {folder}")

    def _refusal(self, why: str) -> Refused:
        hint = "Remove that entry from the project or from what its build writes, or do not use `editable`."
        return Refused("bad-editable", f"The built source of {self._package} cannot be installed: {why}.", hint)

    def read(self, entry: SourceEntry) -> Iterator[bytes]:
        with self._path.open("rb") as stream:
            stream.seek(entry.offset)
            yield from next_bytes(stream, entry.size)

    def tar(self) -> Iterator[bytes]:
        """Write the checked entries as a new archive, with the owner, modes and time that they have in the image."""
        for path, entry in sorted(self.entries.items()):
            yield tar_header(path, entry.node, entry.size)
            yield from self.read(entry)
            yield tarstream.padding(entry.size)
        yield tarstream.END


def _for_every_user(mode: int) -> int:
    """Drop the setuid bits, let everyone read the file, and let everyone run it if its owner can."""
    mode = (mode & 0o777) | 0o444
    if mode & stat.S_IXUSR:
        mode |= 0o111
    return mode
