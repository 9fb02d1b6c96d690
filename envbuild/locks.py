"""Locks on a file or a folder, between commands. The operating system releases a lock when its process dies."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from envbuild import tasks
from envbuild.errors import BadInput, Unavailable
from envbuild.progress import Progress

# Windows has no fcntl. Only the commands that take no lock run there.
if sys.platform != "win32":
    import fcntl

# The default wait is long, because another command may hold a lock while it builds from source, or trains.
HOURS_OF_WORK = 12 * 3600.0
_POLL_SECONDS = 0.05
_REMINDER_SECONDS = 60


@contextmanager
def hold(
    path: Path, waiting_for: str, progress: Progress, *, shared: bool = False, seconds: float = HOURS_OF_WORK
) -> Iterator[None]:
    """Hold the lock during the block. `waiting_for` tells the user who else may have it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT
    descriptor = os.open(path, flags, 0o666)
    try:
        if not _try_lock(descriptor, shared):
            _wait(descriptor, shared, waiting_for, progress, _timeout(seconds))
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, shared: bool) -> bool:
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _timeout(default: float) -> float:
    chosen = os.environ.get("ENVBUILD_LOCK_TIMEOUT")
    if not chosen:
        return default
    if not chosen.isdecimal():
        raise BadInput("usage", f"ENVBUILD_LOCK_TIMEOUT is '{chosen}'.", "Set it to a whole number of seconds.")
    return int(chosen)


def _wait(descriptor: int, shared: bool, waiting_for: str, progress: Progress, limit: float) -> None:
    deadline = time.monotonic() + limit
    next_reminder = time.monotonic()
    while not _try_lock(descriptor, shared):
        left = deadline - time.monotonic()
        if left <= 0:
            hint = "Let that command finish or stop it, then try again. ENVBUILD_LOCK_TIMEOUT sets how long to wait."
            raise Unavailable("busy", f"Gave up waiting for {waiting_for} after {limit:g} s.", hint)
        if time.monotonic() >= next_reminder:
            progress.say(f"waiting for {waiting_for}, for up to {left / 60:.0f} min")
            next_reminder += _REMINDER_SECONDS
        tasks.pause(_POLL_SECONDS)
