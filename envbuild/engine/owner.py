"""The label that says which process a container belongs to."""

import os
import socket
from pathlib import Path

OWNER_LABEL = "envbuild.owner"


def owner_label() -> dict[str, str]:
    return {OWNER_LABEL: f"{_machine()}:{os.getpid()}"}


def is_orphan(owner: str) -> bool:
    machine, _, process = owner.rpartition(":")
    return machine == _machine() and not _is_running(int(process))


def _machine() -> str:
    """Process ids mean something only within one host and one PID namespace."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}/{namespace.stat().st_ino if namespace.exists() else 0}"


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
