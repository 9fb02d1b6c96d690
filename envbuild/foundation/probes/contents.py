"""Every path in this image, and which Python package owns it."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import pwd
import stat
import sys
from typing import Any, Iterator

from .inventory import Distribution, distributions, is_namespace_stub

# The engine's, and the probes' own.
_NOT_THE_IMAGES = ("/proc", "/sys", "/dev", "/.envbuild")

# Each source has such a file, and listing them would double the answer.
_BYTECODE = f".{sys.implementation.cache_tag}.pyc"

_real_folder = functools.lru_cache(maxsize=None)(os.path.realpath)


def _folders() -> dict[str, list[Any]]:
    """Path to mode, uid, gid, folders, files and links. Names are joined by /, since vendors' images have a million."""
    listing: dict[str, list[Any]] = {}
    unvisited = ["/"]
    while unvisited:
        path = unvisited.pop()
        folders, files, links = [], [], {}
        for entry in () if path in _NOT_THE_IMAGES else os.scandir(path):
            if entry.is_symlink():
                links[entry.name] = os.readlink(entry.path)
            elif entry.is_dir():
                folders.append(entry.name)
                unvisited.append(entry.path)
            else:
                files.append(entry.name)
        status = os.lstat(path)
        listing[path] = [stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid]
        listing[path] += ["/".join(folders), "/".join(files), links]
    return listing


def _real(path: str) -> str:
    """A link is removed itself, so only the folders above it are followed."""
    folder, name = os.path.split(path)
    return os.path.join(_real_folder(folder), name)


def _described(distribution: Distribution) -> dict[str, Any]:
    listed = {f"{distribution.site}/{path}": recorded for path, recorded, _ in distribution.record()}
    has_record = bool(listed)
    for path in distribution.lines("installed-files.txt"):
        listed[f"{distribution.info}/{path}"] = ""
    return {
        "name": distribution.name,
        "version": distribution.version,
        "info": distribution.info,
        "installer": "".join(distribution.lines("INSTALLER")[:1]),
        "has_record": has_record,
        "files": {_real(path): recorded for path, recorded in listed.items() if not path.endswith(_BYTECODE)},
        "top_level": distribution.lines("top_level.txt"),
    }


def _namespace_stubs() -> Iterator[str]:
    for folder in sys.path:
        for path in glob.glob(f"{glob.escape(folder)}/*/__init__.py"):
            with contextlib.suppress(OSError), open(path, "rb") as stream:
                if is_namespace_stub(stream.read()):
                    yield os.path.realpath(path)


def contents(_: dict[str, Any]) -> dict[str, Any]:
    homes = {}
    for user in pwd.getpwall():
        homes[user.pw_name] = homes[str(user.pw_uid)] = user.pw_dir
    return {
        "folders": _folders(),
        "distributions": list(map(_described, distributions())),
        "namespace_stubs": sorted(_namespace_stubs()),
        "homes": homes,
    }
