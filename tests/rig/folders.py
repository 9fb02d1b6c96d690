"""Folders outside pytest's own, which an ordinary user cannot enter and which is too long for a socket's path."""

import os
import tempfile
from pathlib import Path

_DISK = "/var/tmp"


def new_folder(*, on_disk=False):
    """It is in memory if scripts/test has mounted a tmpfs. A few large files are better `on_disk`."""
    parent = _DISK if on_disk else os.environ.get("RIG_SCRATCH", _DISK)
    folder = Path(tempfile.mkdtemp(prefix="eb-", dir=parent))
    folder.chmod(0o755)
    return folder


def new_private_folder():
    """For an engine or a cluster, whose sockets and keys only root may reach."""
    folder = new_folder()
    folder.chmod(0o700)
    return folder
