"""Runs in an image, and prints as JSON what is at every path: kind, mode, owner and content."""

import hashlib
import importlib.util
import json
import marshal
import operator
import os
import stat
import types

# The engine's own.
SKIPPED = {"/proc", "/sys", "/dev", "/.dockerenv", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/mtab"}
# Every field of a code object but its constants, which may hold more code. Methods are no fields.
_NAMES = [name for name in dir(types.CodeType) if name.startswith("co_") and name not in ("co_consts", "co_lnotab")]
_FIELDS = operator.attrgetter(*(name for name in _NAMES if not callable(getattr(types.CodeType, name))))


def plain(value):
    """Marshal writes equal code in different ways, so the code is compared and not its bytes."""
    if isinstance(value, types.CodeType):
        return [_FIELDS(value), plain(value.co_consts)]
    if isinstance(value, frozenset):
        return sorted(map(ascii, value))
    return tuple(map(plain, value)) if isinstance(value, tuple) else value


def content(path):
    with open(path, "rb") as stream:
        data = stream.read()
    if "/__pycache__/" in path and data.startswith(importlib.util.MAGIC_NUMBER) and not path.startswith("/usr/lib/"):
        data = ascii([is_current(path, data), plain(marshal.loads(data[16:]))]).encode()
    return hashlib.sha256(data).hexdigest()


def is_current(path, data):
    """Would Python use this bytecode, or compile its source again?"""
    try:
        source = os.stat(importlib.util.source_from_cache(path))
    except (OSError, ValueError):
        return None
    return data[8:16] == int(source.st_mtime).to_bytes(4, "little") + source.st_size.to_bytes(4, "little")


def describe(folder):
    for entry in os.scandir(folder):
        if entry.path in SKIPPED:
            continue
        status = entry.stat(follow_symlinks=False)
        facts = [stat.filemode(status.st_mode), status.st_uid, status.st_gid]
        if entry.is_symlink():
            facts.append(os.readlink(entry.path))
        elif entry.is_file():
            facts.append(content(entry.path))
        elif entry.is_dir():
            yield from describe(entry.path)
        yield entry.path, facts


print(json.dumps(dict(describe("/"))))
