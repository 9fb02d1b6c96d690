"""What pip makes of one wheel: where each file goes, the commands, and the RECORD."""

import configparser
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
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from envbuild import files
from envbuild.errors import Refused
from envbuild.foundation.descriptions import Python
from envbuild.foundation.probes.inventory import digest_of_files, is_content, record_hash
from envbuild.model.lock import LockedWheel
from envbuild.model.names import package_name

# In a layer, a file with this prefix deletes its namesake.
WHITEOUT = ".wh."

_ZIP_HEADER = struct.Struct("<26xHH")
_ENTRY_POINT = re.compile(r"([\w.]+)\s*:\s*((\w+)[\w.]*)\s*(\[.*\])?")
# Byte for byte what pip writes, since a command's hash is in the RECORD.
_COMMAND = r"""#!{python}
# -*- coding: utf-8 -*-
import re
import sys
from {module} import {name}
if __name__ == '__main__':
    sys.argv[0] = re.sub(r'(-script\.pyw|\.exe)?$', '', sys.argv[0])
    sys.exit({function}())
"""


@dataclass(frozen=True)
class Destination:
    """All that a wheel's installed files depend on, beside the wheel."""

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
        return cls(**{name: getattr(python, name) for name in cls.__dataclass_fields__})


@dataclass(frozen=True)
class Member:
    """One installed file: `text`, followed by the wheel's `entry` from `start` on."""

    path: str
    mode: int = 0o644
    text: bytes = b""
    entry: zipfile.ZipInfo | None = None
    start: int = 0

    @property
    def deflated(self) -> zipfile.ZipInfo | None:
        """The wheel's entry, if its deflate stream is this very file."""
        entry = self.entry
        if entry and entry.compress_type == zipfile.ZIP_DEFLATED and entry.file_size and not self.text:
            return entry
        return None

    @property
    def size(self) -> int:
        return len(self.text) + (self.entry.file_size - self.start if self.entry else 0)


def _seek_to_data(wheel: IO[bytes], entry: zipfile.ZipInfo) -> None:
    """Past the entry's own header, which ends with a name and an extra field."""
    wheel.seek(entry.header_offset)
    wheel.seek(sum(_ZIP_HEADER.unpack(wheel.read(_ZIP_HEADER.size))), os.SEEK_CUR)


def raw_bytes(wheel: IO[bytes], entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """As they lie in the zip."""
    _seek_to_data(wheel, entry)
    left = entry.compress_size
    while left and (chunk := wheel.read(min(left, files.CHUNK))):
        left -= len(chunk)
        yield chunk


class WheelLayout:
    def __init__(self, path: Path, wheel: LockedWheel, destination: Destination) -> None:
        self.wheel, self.file, self._destination = wheel, path, destination
        with zipfile.ZipFile(path) as archive:
            self._zip_entries = {entry.filename: entry for entry in archive.infolist()}
        self._info = self._info_folder()
        self.metadata = email.parser.HeaderParser().parsestr(self._text("METADATA"))
        is_pure = email.parser.HeaderParser().parsestr(self._text("WHEEL")).get("Root-Is-Purelib", "")
        self.site = destination.scheme["purelib" if is_pure.strip().lower() == "true" else "platlib"]
        self.record_path = f"{self.site}/{self._info}/RECORD"

        entry_points = self._entry_points()
        # By their names in the wheel.
        self._copied = {entry.filename: one for entry, one in self._entries(entry_points)}
        self._generated = [
            *self._commands(entry_points),
            Member(f"{self.site}/{self._info}/INSTALLER", text=b"pip\n"),
            Member(f"{self.site}/{self._info}/REQUESTED"),
        ]
        # By path, without the bytecode and the RECORD.
        self.members = {member.path: member for member in (*self._copied.values(), *self._generated)}
        self.members.pop(self.record_path, None)

    def refusal(self, why: str) -> Refused:
        hint = "Replace it in its source, or exclude that version."
        return Refused("bad-wheel", f"{self.wheel.file} cannot be installed: {why}.", hint)

    def _info_folder(self) -> str:
        folders = sorted({name.partition("/")[0] for name in self._zip_entries if ".dist-info/" in name})
        for folder in folders:
            if folder.endswith(".dist-info") and package_name(folder).startswith(f"{self.wheel.name}-"):
                return folder
        raise self.refusal(f"it has no .dist-info folder for {self.wheel.name}")

    def _text(self, name: str) -> str:
        entry = self._zip_entries.get(f"{self._info}/{name}")
        return b"".join(self.read(Member("", entry=entry))).decode(errors="replace")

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

    def _entries(self, commands: Collection[str]) -> Iterator[tuple[zipfile.ZipInfo, Member]]:
        for entry in self._zip_entries.values():
            if entry.is_dir():
                continue
            kind, path = self._place(entry.filename)
            unix_mode = entry.external_attr >> 16
            mode = 0o755 if stat.S_ISREG(unix_mode) and unix_mode & 0o111 else 0o644
            member = Member(path, mode, entry=entry)
            if kind != "scripts":
                yield entry, member
            elif re.sub(r"(\.exe|-script\.py|\.pya)$", "", posixpath.basename(path)) not in commands:
                yield entry, self._with_shebang(member)

    def _place(self, name: str) -> tuple[str, str]:
        """The kind of file, and its path in the image."""
        kind, folder, inner = "", self.site, name
        if name.partition("/")[0].endswith(".data"):
            kind, _, inner = name.partition("/")[2].partition("/")
            if kind not in self._destination.scheme or not inner:
                raise self.refusal(f"{name} is in no folder that pip knows")
            folder = self._destination.scheme[kind] + (f"/{self.wheel.name}" if kind == "headers" else "")
        path = posixpath.normpath(f"{folder}/{inner}")
        if inner.startswith("/") or not path.startswith(f"{folder}/"):
            raise self.refusal(f"{name} leads out of {folder}")
        if f"/{WHITEOUT}" in path:
            raise self.refusal(f"no image can hold {name}, since a name that begins with {WHITEOUT} deletes a file")
        return kind, path

    def _with_shebang(self, script: Member) -> Member:
        content = self.read(script)
        head = next(filter(None, content), b"")
        if not head.startswith(b"#!python"):
            return script
        first_line = b"".join(head.partition(b"\n")[:2])
        shebang = f"#!{self._destination.executable}\n".encode()
        return Member(script.path, script.mode, shebang, script.entry, len(first_line))

    def _entry_points(self) -> dict[str, str]:
        parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
        parser.optionxform = str  # type: ignore[assignment, method-assign]
        try:
            parser.read_file(line.strip() for line in self._text("entry_points.txt").splitlines())
        except configparser.Error as error:
            raise self.refusal(f"its entry_points.txt cannot be read ({error.message})") from None
        sections = filter(parser.has_section, ("console_scripts", "gui_scripts"))
        return {name: target for section in sections for name, target in parser.items(section)}

    def _commands(self, entry_points: Mapping[str, str]) -> Iterator[Member]:
        for name, target in _with_this_pythons_version(entry_points, self._destination.minor_version).items():
            found = _ENTRY_POINT.fullmatch(target)
            if not found or "/" in name or name.startswith((WHITEOUT, "..")):
                raise self.refusal(f"its command `{name} = {target}` is not NAME = MODULE:FUNCTION")
            parts = {"module": found[1], "function": found[2], "name": found[3]}
            text = _COMMAND.format(python=self._destination.executable, **parts)
            yield Member(f"{self._destination.scheme['scripts']}/{name}", 0o755, text.encode())

    def relative(self, path: str) -> str:
        """As the RECORD names it."""
        if path.startswith(f"{self.site}/"):
            return path[len(self.site) + 1 :]
        return posixpath.relpath(path, self.site)

    @cached_property
    def _rows(self) -> list[tuple[str, str, str]]:
        """pip keeps the wheel's own claims, true or not, but for the files that it writes itself."""
        unlisted = dict(self._copied)
        rows = []
        for row in filter(None, csv.reader(self._text("RECORD").splitlines())):
            name, recorded, size = [*row, "", ""][:3]
            member = unlisted.pop(name, None)
            if member and member.text:
                rows.append(self._true_row(member))
            else:
                rows.append((self.relative(member.path) if member else name, recorded, size))
        rows += map(self._true_row, self._generated)
        return rows + [(self.relative(member.path), "", "") for member in unlisted.values()]

    def _true_row(self, member: Member) -> tuple[str, str, str]:
        return self.relative(member.path), record_hash(self.read(member)), str(member.size)

    def record(self, bytecode: Collection[str]) -> Member:
        text = io.StringIO()
        csv.writer(text).writerows(sorted([*self._rows, *((self.relative(path), "", "") for path in bytecode)]))
        return Member(self.record_path, text=text.getvalue().encode())

    def hashes(self) -> dict[str, str]:
        """By path. As in an inventory, the RECORD's word is taken for a file that has its recorded size."""
        claims = {name: (recorded, size) for name, recorded, size in self._rows}
        hashes = {}
        for path, member in self.members.items():
            recorded, size = claims[self.relative(path)]
            hashes[path] = recorded if recorded and size == str(member.size) else record_hash(self.read(member))
        return hashes

    def files_digest(self, hashes: Mapping[str, str]) -> str:
        """What an inventory says of the package, if its files have these hashes."""
        by_name = {self.relative(path): value for path, value in hashes.items()}
        names = (name for name, _, _ in self._rows if is_content(name))
        return digest_of_files((name, by_name.get(name, "unreadable")) for name in names)


def _with_this_pythons_version(entry_points: Mapping[str, str], version: str) -> dict[str, str]:
    """The wheels of pip and setuptools name some commands after the Python that built them, and pip corrects that."""
    commands = dict(entry_points)
    for tool, pattern, names in (
        ("pip", r"pip[\d.]+", ["pip3", f"pip{version}"]),
        ("easy_install", r"easy_install-\d+\.\d+", [f"easy_install-{version}"]),
    ):
        if tool in commands:
            commands = {name: target for name, target in commands.items() if not re.fullmatch(pattern, name)}
            commands |= dict.fromkeys(names, commands[tool])
    return commands
