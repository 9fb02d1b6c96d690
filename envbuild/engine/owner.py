"""The label that names the process which created a container, so that orphans can be found and removed."""

import os
import socket
from pathlib import Path

OWNER_LABEL = "envbuild.owner"


def owner_label() -> dict[str, str]:
    return {OWNER_LABEL: f"{_machine()}:{os.getpid()}"}


def is_orphan(owner: str) -> bool:
    """True if the label's value names a process of this machine that has ended."""
    machine, _, pid = owner.rpartition(":")
    return machine == _machine() and not _is_running(int(pid))


def _machine() -> str:
    """Process ids mean something only within one host and one PID namespace."""
    namespace = Path("/proc/self/ns/pid")
    namespace_id = namespace.stat().st_ino if namespace.exists() else 0
    return f"{socket.gethostname()}/{namespace_id}"


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except PermissionError:
        # The process exists, and belongs to another user.
        return True
    except OSError:
        return False
    return True
