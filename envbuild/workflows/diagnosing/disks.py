"""Findings about free disk space, for the home and for the engine."""

import shutil
from pathlib import Path

from envbuild.engine.client import Engine
from envbuild.results import Finding

_GIB = 1 << 30
_WARN_BELOW = 30 * _GIB
_FAIL_BELOW = 1 * _GIB


def check_disks(home: Path, engine: Engine | None) -> list[Finding]:
    """`engine` is None if the engine does not answer. A disk that cannot be read has no finding."""
    findings = [_check_disk("disk", home, engine)]
    if engine and engine.is_local:
        findings.append(_check_disk("engine disk", engine.describe().storage, engine))
    return [finding for finding in findings if finding]


def _check_disk(name: str, path: Path, engine: Engine | None) -> Finding | None:
    try:
        free = shutil.disk_usage(_nearest_existing(path)).free
    except OSError:
        return None
    message = f"{free / _GIB:.1f} GiB free for {path}"
    if free >= _WARN_BELOW:
        return Finding(name, "ok", message)

    commands = "`envbuild gc`"
    if engine:
        commands += f" and `{engine.describe().prune_command}`"
    remedy = f"One SDK image takes 15 GiB or more. Run {commands}."
    return Finding(name, "failed" if free < _FAIL_BELOW else "warning", message, remedy)


def _nearest_existing(path: Path) -> Path:
    """A home does not exist before its first use."""
    for folder in (path, *path.parents):
        if folder.exists():
            return folder
    return path
