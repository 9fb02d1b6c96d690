"""The folders that hold a job's files while it runs."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from envbuild import files
from envbuild.engine.owner import OWNER_LABEL, is_orphan, owner_label
from envbuild.runners.runner import INBOX, WORK

_PREFIX = "envbuild-job-"


@contextmanager
def job_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        (folder / "owner").write_text(owner_label()[OWNER_LABEL])
        yield folder
    finally:
        _remove(folder)


def remove_orphaned_folders(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        # Other users' folders cannot be read.
        with suppress(OSError, ValueError):
            if folder.stat().st_uid == os.getuid() and is_orphan((folder / "owner").read_text()):
                _remove(folder)


def write_files(work: Path, contents: Mapping[str, bytes | Path]) -> None:
    """Into the folder that a container sees as WORK."""
    _on_host(work, INBOX).mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        with files.replacing(_on_host(work, path), durable=False) as stream:
            stream.writelines(files.file_chunks(content) if isinstance(content, Path) else [content])


def _on_host(work: Path, path: str) -> Path:
    return work / PurePosixPath(path).relative_to(WORK)


def _remove(folder: Path) -> None:
    # A container may leave folders that their owner cannot write to.
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
