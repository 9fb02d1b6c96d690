"""What this Python has installed. It reads metadata and imports none of it."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
import platform
import re
import sys
from typing import Any, Iterable, Iterator

# These differ between two installs of one wheel.
_NOT_CONTENT = re.compile(r"\.pyc$|^\.\./|\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)$")
# Wheels ship these by mistake, and nothing imports them.
STRAYS = ("test", "tests", "doc", "docs", "example", "examples", "benchmarks", "scripts", "tools")
_MODULE_FILE = re.compile(r"(\w+)(/__init__)?(\.py|(\.[\w-]+)?\.so)")


class Distribution:
    """importlib.metadata would take longer to import than this takes to run."""

    def __init__(self, info: str) -> None:
        self.info, self.site = info, os.path.dirname(info)
        self._fields = _headers(info)
        self.name = re.sub(r"[-_.]+", "-", self._fields.get("name", [""])[0]).lower()
        self.version = self._fields.get("version", [""])[0]
        self.requires = self._fields.get("requires-dist", [])

    def lines(self, file: str) -> list[str]:
        try:
            with open(os.path.join(self.info, file), encoding="utf-8", errors="replace") as stream:
                return stream.read().splitlines()
        except OSError:
            return []

    def record(self) -> list[list[str]]:
        """Path from the site folder, hash and size."""
        return [row for row in csv.reader(self.lines("RECORD")) if len(row) == 3]


def _headers(info: str) -> dict[str, list[str]]:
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


def distributions() -> Iterator[Distribution]:
    """In the order of the search path."""
    for folder in filter(os.path.isdir, dict.fromkeys(map(os.path.realpath, sys.path))):
        for entry in sorted(os.listdir(folder)):
            if entry.endswith((".dist-info", ".egg-info")) or entry == "EGG-INFO":
                distribution = Distribution(os.path.join(folder, entry))
                if distribution.name and distribution.version:
                    yield distribution


def live_distributions() -> list[Distribution]:
    """Of two with one name, the first on the path hides the other."""
    first: dict[str, Distribution] = {}
    for distribution in distributions():
        first.setdefault(distribution.name, distribution)
    return list(first.values())


def modules_in(paths: Iterable[str]) -> dict[str, str]:
    """The top-level modules among a site folder's files, each with its file. A namespace package is not one."""
    shallow = (path for path in paths if path.count("/") < 2)
    return {found[1]: found[0] for found in map(_MODULE_FILE.fullmatch, sorted(shallow)) if found}


def main_modules(name: str, modules: Iterable[str]) -> list[str]:
    """Those that people mean when they name the package."""
    public = [module for module in modules if module not in STRAYS and not module.startswith("_")]
    namesakes = [module for module in public if module.lower().replace("_", "-") == name]
    return namesakes or public


def is_namespace_stub(text: bytes) -> bool:
    """An old kind of __init__.py, which every package of a namespace brings along."""
    return len(text) < 2000 and (b"extend_path" in text or b"declare_namespace" in text)


def record_hash(chunks: Iterable[bytes]) -> str:
    """As a RECORD writes it."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")


def is_content(path: str) -> bool:
    return not _NOT_CONTENT.search(path)


def digest_of_files(hashes: Iterable[tuple[str, str]]) -> str:
    """One hash for a package, over its files' paths and hashes."""
    return hashlib.sha256("".join(f"{path} {value}\n" for path, value in sorted(hashes)).encode()).hexdigest()


def _hashes(distribution: Distribution, thorough: bool) -> Iterator[tuple[str, str]]:
    """RECORD's word is taken for a file that has its recorded size, and is no newer than RECORD."""
    rows = [row for row in distribution.record() if is_content(row[0])]
    installed = os.stat(os.path.join(distribution.info, "RECORD")).st_mtime if rows else 0
    for name, recorded, size in rows:
        path = f"{distribution.site}/{name}"
        try:
            status = os.stat(path)
            if thorough or not recorded or str(status.st_size) != size or status.st_mtime > installed:
                with open(path, "rb") as stream:
                    recorded = record_hash(iter(lambda: stream.read(1 << 20), b""))
        except PermissionError:
            raise
        except OSError:
            recorded = "unreadable"
        yield name, recorded


def installed(given: dict[str, Any]) -> dict[str, Any]:
    found = live_distributions()
    package_files = {}
    for distribution in found:
        try:
            hashes = list(_hashes(distribution, given.get("thorough", False)))
        except PermissionError:
            # The image's user may not read all that root can, and then nothing is claimed.
            continue
        if hashes:
            package_files[distribution.name] = digest_of_files(hashes)
    return {
        "python": platform.python_version(),
        "packages": {distribution.name: distribution.version for distribution in found},
        "package_files": package_files,
    }
