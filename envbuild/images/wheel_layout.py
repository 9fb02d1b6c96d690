"""Works out what pip would install from one wheel: the path of each file, and the RECORD."""

import csv
import email.parser
import io
import os
import posixpath
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from email.message import Message
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from envbuild import files
from envbuild.errors import Refused
from envbuild.foundation.descriptions import Python
from envbuild.foundation.probes.inventory import digest_of_files, is_content, record_hash
from envbuild.images.entry_points import BadEntryPoints, command_scripts, parse_entry_points
from envbuild.images.streams import next_bytes
from envbuild.images.whiteouts import WHY_RESERVED, has_whiteout
from envbuild.model.lock import LockedWheel
from envbuild.model.names import package_name

# A zip entry's local header ends with two lengths: that of the name, and that of the extra field.
_ZIP_HEADER = struct.Struct("<26xHH")
# setuptools gives these endings to the scripts that it generates for Windows.
_WRAPPER_ENDING = re.compile(r"(\.exe|-script\.py|\.pya)$")


@dataclass(frozen=True)
class Destination:
    """The facts about a Python that decide what a wheel installs there. The fields are part of cache keys."""

    scheme: Mapping[str, str]
    executable: str
    minor_version: str
    build: str
    machine: str
    bytecode_suffix: str
    bytecode_magic: str
    optimize: int

    @classmethod
    def of(cls, python: Python) -> "Destination":
        return cls(**{field.name: getattr(python, field.name) for field in fields(cls)})


@dataclass(frozen=True)
class Member:
    """One installed file. Its content is `text`, followed by the zip's `entry` from the offset `start`.

    A file that pip copies has only an entry, and a file that pip generates has only a text.
    A script whose first line pip replaces has both.
    """

    path: str
    mode: int = 0o644
    text: bytes = b""
    entry: zipfile.ZipInfo | None = None
    start: int = 0

    @property
    def deflated_entry(self) -> zipfile.ZipInfo | None:
        """The zip's entry, if its deflate stream holds exactly this file and so can be copied as it is."""
        if self.text or not self.entry:
            return None
        if self.entry.compress_type != zipfile.ZIP_DEFLATED or self.entry.file_size == 0:
            return None
        return self.entry

    @property
    def size(self) -> int:
        if not self.entry:
            return len(self.text)
        return len(self.text) + self.entry.file_size - self.start


class _RecordRow(NamedTuple):
    # The path is relative to the site folder.
    path: str
    hash: str = ""
    size: str = ""


def _seek_to_data(wheel: IO[bytes], entry: zipfile.ZipInfo) -> None:
    wheel.seek(entry.header_offset)
    name_length, extra_length = _ZIP_HEADER.unpack(wheel.read(_ZIP_HEADER.size))
    wheel.seek(name_length + extra_length, os.SEEK_CUR)


def raw_bytes(wheel: IO[bytes], entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """Read an entry's data as it is stored in the zip, still compressed."""
    _seek_to_data(wheel, entry)
    yield from next_bytes(wheel, entry.compress_size)


class WheelLayout:
    """The files that one wheel installs into one Python."""

    def __init__(self, path: Path, wheel: LockedWheel, destination: Destination) -> None:
        self.file = path
        self.wheel = wheel
        self._destination = destination
        with zipfile.ZipFile(path) as archive:
            self._zip_entries = {entry.filename: entry for entry in archive.infolist()}
        self._dist_info = self._find_dist_info()
        self.metadata = self._read_headers("METADATA")
        self.site = self._site_folder()
        self.record_path = f"{self.site}/{self._dist_info}/RECORD"

        try:
            entry_points = parse_entry_points(self._read_text("entry_points.txt"))
            self._copied = self._copied_members(entry_points)
            self._generated = self._generated_members(entry_points)
        except BadEntryPoints as error:
            raise self.refusal(str(error)) from None
        # Every installed file by its path, except the bytecode and the RECORD, which are made later.
        self.members = {member.path: member for member in (*self._copied.values(), *self._generated)}
        self.members.pop(self.record_path, None)

    def refusal(self, why: str) -> Refused:
        hint = "Replace the wheel in its source, or exclude that version."
        return Refused("bad-wheel", f"{self.wheel.file} cannot be installed: {why}.", hint)

    def read(self, member: Member) -> Iterator[bytes]:
        yield member.text
        if not member.entry:
            return
        try:
            with self.file.open("rb") as file:
                _seek_to_data(file, member.entry)
                # ZipFile.open would need the whole directory read again, or a file kept open for every wheel.
                stream = zipfile.ZipExtFile(file, "r", member.entry)
                stream.read(member.start)
                yield from files.chunks(stream)
        except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError) as error:
            raise self.refusal(f"{member.entry.filename} cannot be read ({error})") from None

    def relative(self, path: str) -> str:
        """Return the path relative to the site folder, as the RECORD writes it."""
        # `relpath` is slow, and nearly every file is in the site folder.
        if path.startswith(f"{self.site}/"):
            return path[len(self.site) + 1 :]
        return posixpath.relpath(path, self.site)

    def record(self, bytecode_paths: Collection[str]) -> Member:
        """Make the installed RECORD, which also lists the compiled files."""
        bytecode_rows = [_RecordRow(self.relative(path)) for path in bytecode_paths]
        text = io.StringIO()
        csv.writer(text).writerows(sorted(self._record_rows + bytecode_rows))
        return Member(self.record_path, text=text.getvalue().encode())

    def hashes(self) -> dict[str, str]:
        """Map each file's path to its hash. Like an inventory, this trusts the RECORD where the size is right."""
        rows = {row.path: row for row in self._record_rows}
        hashes = {}
        for path, member in self.members.items():
            row = rows[self.relative(path)]
            if row.hash and row.size == str(member.size):
                hashes[path] = row.hash
            else:
                hashes[path] = record_hash(self.read(member))
        return hashes

    def files_digest(self, hashes: Mapping[str, str]) -> str:
        """Return the digest that an inventory gives this package when its files have these hashes."""
        relative_hashes = {self.relative(path): file_hash for path, file_hash in hashes.items()}
        paths = [row.path for row in self._record_rows if is_content(row.path)]
        return digest_of_files((path, relative_hashes.get(path, "unreadable")) for path in paths)

    def _find_dist_info(self) -> str:
        folders = {name.partition("/")[0] for name in self._zip_entries if ".dist-info/" in name}
        for folder in sorted(folders):
            if folder.endswith(".dist-info") and package_name(folder).startswith(f"{self.wheel.name}-"):
                return folder
        raise self.refusal(f"it has no .dist-info folder for {self.wheel.name}")

    def _read_text(self, name: str) -> str:
        """Read a file of the .dist-info folder. A missing file gives an empty string."""
        entry = self._zip_entries.get(f"{self._dist_info}/{name}")
        return b"".join(self.read(Member("", entry=entry))).decode(errors="replace")

    def _read_headers(self, name: str) -> Message:
        return email.parser.HeaderParser().parsestr(self._read_text(name))

    def _site_folder(self) -> str:
        is_pure = self._read_headers("WHEEL").get("Root-Is-Purelib", "").strip().lower() == "true"
        return self._destination.scheme["purelib" if is_pure else "platlib"]

    def _copied_members(self, commands: Collection[str]) -> dict[str, Member]:
        """Return the files that pip copies out of the wheel, by their names in the zip."""
        members = {}
        for name, entry in self._zip_entries.items():
            if entry.is_dir():
                continue
            scheme_key, path = self._installed_path(name)
            member = Member(path, _installed_mode(entry), entry=entry)
            if scheme_key == "scripts":
                # pip drops a script if it generates a command of the same name.
                if _WRAPPER_ENDING.sub("", posixpath.basename(path)) in commands:
                    continue
                member = self._with_shebang(member)
            members[name] = member
        return members

    def _generated_members(self, entry_points: Mapping[str, str]) -> list[Member]:
        python = self._destination
        scripts = command_scripts(entry_points, python.executable, python.minor_version)
        commands = [Member(f"{python.scheme['scripts']}/{name}", 0o755, text) for name, text in scripts.items()]
        return [
            *commands,
            Member(f"{self.site}/{self._dist_info}/INSTALLER", text=b"pip\n"),
            Member(f"{self.site}/{self._dist_info}/REQUESTED"),
        ]

    def _installed_path(self, name: str) -> tuple[str | None, str]:
        """Return a zip entry's key in the scheme, and its path in the image.

        Only the files under NAME.data/KEY/ have a key. All others go to the site folder.
        """
        top_folder, _, rest = name.partition("/")
        if not top_folder.endswith(".data"):
            return None, self._join_safely(self.site, name, name)

        scheme_key, _, relative_path = rest.partition("/")
        if scheme_key not in self._destination.scheme or not relative_path:
            raise self.refusal(f"{name} is in no folder that pip knows")
        folder = self._destination.scheme[scheme_key]
        if scheme_key == "headers":
            folder = f"{folder}/{self.wheel.name}"
        return scheme_key, self._join_safely(folder, relative_path, name)

    def _join_safely(self, folder: str, relative_path: str, zip_name: str) -> str:
        path = posixpath.normpath(f"{folder}/{relative_path}")
        if relative_path.startswith("/") or not path.startswith(f"{folder}/"):
            raise self.refusal(f"{zip_name} leads out of {folder}")
        if has_whiteout(path):
            raise self.refusal(f"no image can hold {zip_name}, because {WHY_RESERVED}")
        return path

    def _with_shebang(self, script: Member) -> Member:
        """Replace a first line of `#!python` with the path of the image's Python."""
        head = self._first_chunk(script)
        if not head.startswith(b"#!python"):
            return script
        first_line, newline, _ = head.partition(b"\n")
        shebang = f"#!{self._destination.executable}\n".encode()
        return replace(script, text=shebang, start=len(first_line + newline))

    def _first_chunk(self, member: Member) -> bytes:
        for chunk in self.read(member):
            if chunk:
                return chunk
        return b""

    @cached_property
    def _record_rows(self) -> list[_RecordRow]:
        """pip keeps the wheel's own rows, even wrong ones. It hashes only the files that it changes or generates."""
        unlisted = dict(self._copied)
        rows = []
        for row in self._rows_in_wheel():
            member = unlisted.pop(row.path, None)
            if not member:
                rows.append(row)
            elif member.text:
                rows.append(self._hashed_row(member))
            else:
                rows.append(_RecordRow(self.relative(member.path), row.hash, row.size))
        rows += [self._hashed_row(member) for member in self._generated]
        rows += [_RecordRow(self.relative(member.path)) for member in unlisted.values()]
        return rows

    def _rows_in_wheel(self) -> Iterator[_RecordRow]:
        for columns in csv.reader(self._read_text("RECORD").splitlines()):
            if columns:
                yield _RecordRow(*columns[:3])

    def _hashed_row(self, member: Member) -> _RecordRow:
        return _RecordRow(self.relative(member.path), record_hash(self.read(member)), str(member.size))


def _installed_mode(entry: zipfile.ZipInfo) -> int:
    """pip keeps nothing of an entry's mode except whether the file is executable."""
    unix_mode = entry.external_attr >> 16
    if stat.S_ISREG(unix_mode) and unix_mode & 0o111:
        return 0o755
    return 0o644
