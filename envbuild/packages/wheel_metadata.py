"""Reads a wheel's METADATA file."""

import email.parser
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from envbuild.errors import Refused
from envbuild.model.names import package_name


@dataclass(frozen=True)
class WheelInfo:
    name: str
    version: str
    requires: list[str]
    requires_python: str | None
    extras: list[str] = field(default_factory=list)


def read_wheel(file: Path | IO[bytes], name: str) -> WheelInfo:
    """`name` is the file's name, for the error message."""
    try:
        with zipfile.ZipFile(file) as wheel:
            info = _read_dist_info(wheel)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        info = None
    if info is None:
        message = f"{name} is not a valid wheel: it is not a zip file, or it lacks its METADATA or RECORD."
        raise Refused("bad-wheel", message, "Replace the file in its source, or exclude that version.")
    return info


def _read_dist_info(wheel: zipfile.ZipFile) -> WheelInfo | None:
    paths = wheel.namelist()
    for path in paths:
        # A .dist-info folder further down belongs to a package that the wheel bundles.
        if path.endswith(".dist-info/METADATA") and path.count("/") == 1:
            has_record = path.replace("METADATA", "RECORD") in paths
            return read_metadata(wheel.read(path)) if has_record else None
    return None


def read_metadata(data: bytes) -> WheelInfo | None:
    # The description follows the first empty line. It is most of the file, and is not needed.
    text = data.partition(b"\n\n")[0].decode(errors="replace")
    headers = email.parser.HeaderParser().parsestr(text)
    if not headers["Name"] or not headers["Version"]:
        return None
    return WheelInfo(
        name=package_name(headers["Name"]),
        version=headers["Version"].strip(),
        requires=headers.get_all("Requires-Dist", []),
        requires_python=headers["Requires-Python"],
        extras=headers.get_all("Provides-Extra", []),
    )
