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
    """Make a folder that names this process as its owner, and remove it when the block ends."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        (folder / "owner").write_text(owner_label()[OWNER_LABEL])
        yield folder
    finally:
        _remove(folder)


def remove_orphaned_folders(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        # Another process may be creating or removing the folder at this moment.
        with suppress(OSError, ValueError):
            is_own = folder.stat().st_uid == os.getuid()
            if is_own and is_orphan((folder / "owner").read_text()):
                _remove(folder)


def write_files(work: Path, contents: Mapping[str, bytes | Path]) -> None:
    """Write files into `work`, which is the folder that the container sees as WORK."""
    _host_path(work, INBOX).mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        with files.replacing(_host_path(work, path), durable=False) as stream:
            if isinstance(content, Path):
                stream.writelines(files.file_chunks(content))
            else:
                stream.write(content)


def _host_path(work: Path, container_path: str) -> Path:
    return work / PurePosixPath(container_path).relative_to(WORK)


def _remove(folder: Path) -> None:
    # A container may leave folders that their owner cannot write to.
    for parent, subfolders, _ in os.walk(folder):
        for name in subfolders:
            path = Path(parent, name)
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
