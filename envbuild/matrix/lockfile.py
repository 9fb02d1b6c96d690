"""Reads, writes and compares lock files. A lock is JSON with one line for each pinned file, to suit code review."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from envbuild import files
from envbuild.documents.text import read_text
from envbuild.model.difference import Change, changes_between
from envbuild.model.document import parse_stored
from envbuild.model.lock import Lock, LockedCell, LockedFile, LockedWheel

_MAX_BYTES = 64 << 20


def read_lock(path: Path) -> Lock:
    if not path.exists():
        return Lock()
    return parse_stored(Lock, read_text(path, _MAX_BYTES), str(path))


def write_lock(path: Path, cells: dict[str, LockedCell]) -> None:
    files.write_text(path, _dump(Lock.of(cells).compact()) + "\n", durable=True)


def _dump(data: object, indent: str = "") -> str:
    """Write JSON with one line for each key of a mapping, and one line for each whole item of a list."""
    inner = indent + "  "
    if isinstance(data, dict) and data:
        lines = (f"{inner}{json.dumps(key, ensure_ascii=False)}: {_dump(value, inner)}" for key, value in data.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(data, list) and data:
        lines = (inner + json.dumps(item, ensure_ascii=False) for item in data)
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    return json.dumps(data, ensure_ascii=False)


def lock_changes(old: LockedCell, new: LockedCell) -> list[Change]:
    return [
        *changes_between("base", _base(old), _base(new)),
        *_file_changes("system", old.foundation.system, new.foundation.system),
        *_file_changes("archive", old.foundation.archives, new.foundation.archives),
        *_file_changes("package", old.wheels, new.wheels),
    ]


def _base(cell: LockedCell) -> dict[str, str]:
    base = cell.foundation.base
    return {base.image: base.content[:12]}


def _file_changes(kind: str, old_files: Sequence[LockedFile], new_files: Sequence[LockedFile]) -> Iterator[Change]:
    old_by_name = {file.name: file for file in old_files}
    new_by_name = {file.name: file for file in new_files}
    for name in sorted(old_by_name.keys() | new_by_name.keys()):
        old, new = old_by_name.get(name), new_by_name.get(name)
        if old is None:
            yield Change(kind, name, None, _version(new_by_name[name]))
        elif new is None:
            yield Change(kind, name, _version(old), None)
        elif old.version != new.version:
            yield Change(kind, name, _version(old), _version(new))
        elif _version_and_hash(old) != _version_and_hash(new):
            yield Change(kind, name, _version_and_hash(old), _version_and_hash(new))


def _version_and_hash(file: LockedFile) -> str:
    text = f"{_version(file)} sha256:{file.sha256}"
    if isinstance(file, LockedWheel) and file.editable:
        return f"{text}, built source sha256:{file.editable.archive.sha256}"
    return text


def _version(file: LockedFile) -> str:
    if isinstance(file, LockedWheel) and file.built_from and file.built_from.git:
        return f"{file.version} (commit {file.built_from.git.commit[:12]})"
    return file.version or file.file
