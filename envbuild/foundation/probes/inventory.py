"""What this Python has installed. It reads metadata and imports none of it."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
import platform
import re
import sys
import sysconfig
from collections import Counter
from typing import Any, Container, Iterator

# These differ between two installs of one wheel.
_NOT_CONTENT = re.compile(r"\.pyc$|^\.\./|\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)$")


def _headers(info: str) -> dict[str, list[str]]:
    """The metadata's fields. importlib.metadata would take longer to import than this takes to run."""
    paths = (os.path.join(info, "METADATA"), os.path.join(info, "PKG-INFO"), info)
    fields: dict[str, list[str]] = {}
    for path in list(filter(os.path.isfile, paths))[:1]:
        with open(path, encoding="utf-8", errors="replace") as stream:
            for line in iter(stream.readline, "\n"):
                if not line:
                    break
                name, _, value = line.partition(":")
                fields.setdefault(name.lower(), []).append(value.strip())
    return fields


def _live_distributions() -> Iterator[tuple[str, str, dict[str, list[str]]]]:
    """Name, metadata folder and fields. Of two with one name, the first on the path hides the other."""
    seen = set()
    for folder in filter(os.path.isdir, sys.path):
        for entry in sorted(os.listdir(folder)):
            if entry.endswith((".dist-info", ".egg-info")) or entry == "EGG-INFO":
                fields = _headers(os.path.join(folder, entry))
                name = re.sub(r"[-_.]+", "-", fields.get("name", [""])[0]).lower()
                if name and "version" in fields and name not in seen:
                    seen.add(name)
                    yield name, os.path.join(folder, entry), fields


def _record(info: str) -> list[list[str]]:
    try:
        with open(os.path.join(info, "RECORD"), newline="", encoding="utf-8", errors="replace") as stream:
            return [row for row in csv.reader(stream) if len(row) == 3 and not _NOT_CONTENT.search(row[0])]
    except OSError:
        return []


def _hash_file(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for chunk in iter(lambda: stream.read(1 << 20), b""):
            digest.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")


def _files_hash(info: str, rows: list[list[str]], untouched: Container[str], thorough: bool) -> str:
    """RECORD's word is taken for a file that is `untouched`, or has its recorded size and is no newer than RECORD."""
    site, installed = os.path.dirname(info), os.stat(os.path.join(info, "RECORD")).st_mtime
    digest = hashlib.sha256()
    for name, recorded, size in sorted(rows):
        try:
            if not (recorded and name in untouched):
                status = os.stat(f"{site}/{name}")
                if thorough or not recorded or str(status.st_size) != size or status.st_mtime > installed:
                    recorded = _hash_file(f"{site}/{name}")
        except OSError:
            recorded = "unreadable"
        digest.update(f"{name} {recorded}\n".encode())
    return digest.hexdigest()


def installed(given: dict[str, Any]) -> dict[str, Any]:
    """`unpacked` names packages that install_wheels.py wrote, and that only another wheel can have changed since."""
    found = list(_live_distributions())
    records = {name: _record(info) for name, info, _ in found}
    holders = Counter(row[0] for rows in records.values() for row in rows)
    untouched = {row[0] for name in given["unpacked"] for row in records.get(name, ()) if holders[row[0]] == 1}
    return {
        "python": platform.python_version(),
        "packages": {name: fields["version"][0] for name, _, fields in found},
        "package_files": {
            name: _files_hash(info, records[name], untouched, given["thorough"])
            for name, info, _ in found
            if records[name]
        },
    }


def for_resolving(_: dict[str, Any]) -> dict[str, Any]:
    """All that choosing wheels for this Python needs to know."""
    packages = {}
    for name, info, fields in _live_distributions():
        paths = [row[0] for row in _record(info) if "/" in row[0] and row[0].endswith((".py", ".so"))]
        tops = {path.partition("/")[0] for path in paths}
        site = os.path.dirname(info)
        packages[name] = {
            "version": fields["version"][0],
            "requires": fields.get("requires-dist", []),
            "folders": {top: os.path.isfile(f"{site}/{top}/__init__.py") for top in sorted(tops)},
        }
    library, version = platform.libc_ver()
    return {
        "version": platform.python_version(),
        "abi": "cp" + (sysconfig.get_config_var("SOABI") or "-").split("-")[1],
        "machine": platform.machine(),
        "glibc": version if library == "glibc" else None,
        "packages": packages,
    }
