"""Holds a rendered Dockerfile with its context, and writes the Dockerfile to disk."""

import os
from dataclasses import dataclass
from pathlib import Path

from envbuild import files
from envbuild.buildkit.context import Context
from envbuild.model.document import digest_of
from envbuild.model.lock import LockedBase
from envbuild.tarstream import FIXED_TIME


@dataclass(frozen=True)
class Rendered:
    text: str
    context: Context
    base: LockedBase

    @property
    def instructions(self) -> list[str]:
        return [line for line in self.text.splitlines() if line and not line.startswith("#")]

    @property
    def key(self) -> str:
        """Two Dockerfiles with the same key build the same image."""
        return digest_of([self.base.content, self.instructions])


def write_dockerfile(path: Path, text: str) -> None:
    """Gives the file a modification time that is computed from its text.

    Docker 20.10 builds the previous Dockerfile again if the new one has the same size and time.
    """
    mtime = FIXED_TIME + int(digest_of(text)[:8], 16) % 2**30
    if path.is_file() and path.stat().st_mtime != mtime:
        # Only a file's owner may set its time, and this file may belong to another user.
        path.unlink()
    files.write_text(path, text)
    if path.stat().st_mtime != mtime:
        os.utime(path, (mtime, mtime))
