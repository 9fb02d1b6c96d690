"""The lock as a file: JSON with one line per pinned file, for code review."""

import json
from collections.abc import Iterator
from pathlib import Path

from envbuild import files
from envbuild.documents.text import read_text
from envbuild.model.difference import Change, changes_between
from envbuild.model.document import parse_stored
from envbuild.model.lock import Lock, LockedCell, LockedFile, LockedWheel

_MOST_BYTES = 64 << 20


def read_lock(path: Path) -> Lock:
    return parse_stored(Lock, read_text(path, _MOST_BYTES), str(path)) if path.exists() else Lock()


def write_lock(path: Path, cells: dict[str, LockedCell]) -> None:
    files.write_text(path, _dump(Lock.of(cells).compact()) + "\n", durable=True)


def _dump(data: object, indent: str = "") -> str:
    inner = indent + "  "
    if isinstance(data, dict) and data:
        lines = (f"{inner}{json.dumps(key, ensure_ascii=False)}: {_dump(value, inner)}" for key, value in data.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(data, list) and data:
        return "[\n" + ",\n".join(inner + json.dumps(item, ensure_ascii=False) for item in data) + f"\n{indent}]"
    return json.dumps(data, ensure_ascii=False)


def lock_changes(old: LockedCell, new: LockedCell) -> list[Change]:
    bases = [{cell.foundation.base.image: cell.foundation.base.content[:12]} for cell in (old, new)]
    return [
        *changes_between("base", *bases),
        *_file_changes("system", list(old.foundation.system), list(new.foundation.system)),
        *_file_changes("archive", old.foundation.archives, new.foundation.archives),
        *_file_changes("package", list(old.wheels), list(new.wheels)),
    ]


def _file_changes(kind: str, old: list[LockedFile], new: list[LockedFile]) -> Iterator[Change]:
    before, after = ({file.name: file for file in side} for side in (old, new))
    for name in sorted(before.keys() | after.keys()):
        was, now = before.get(name), after.get(name)
        if was and now and was.version == now.version:
            if _exactly(was) != _exactly(now):
                yield Change(kind, name, _exactly(was), _exactly(now))
        else:
            yield Change(kind, name, _version(was) if was else None, _version(now) if now else None)


def _exactly(file: LockedFile) -> str:
    text = f"{_version(file)} sha256:{file.sha256}"
    if isinstance(file, LockedWheel) and file.editable:
        return f"{text}, built source sha256:{file.editable.archive.sha256}"
    return text


def _version(file: LockedFile) -> str:
    if isinstance(file, LockedWheel) and file.built_from and file.built_from.git:
        return f"{file.version} (commit {file.built_from.git.commit[:12]})"
    return file.version or file.file
