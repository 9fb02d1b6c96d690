"""Writes a long build's output to a log, and shows its latest line from time to time."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from envbuild.progress import Progress, reminders

_TAIL_BYTES = 2000
_SHOWN_CHARACTERS = 160


@contextmanager
def build_log(title: str, path: Path, progress: Progress) -> Iterator[Callable[[bytes], None]]:
    """Yields a function to call with each piece of output."""
    started = time.monotonic()
    tail = b""

    def write(chunk: bytes) -> None:
        nonlocal tail
        log.write(chunk)
        tail = (tail + chunk)[-_TAIL_BYTES:]

    def show_last_line() -> None:
        minutes, seconds = divmod(int(time.monotonic() - started), 60)
        lines = tail.decode(errors="replace").strip().splitlines()
        last_line = lines[-1] if lines else "no output yet"
        progress.say(f"{title} ({minutes}:{seconds:02}): {last_line[:_SHOWN_CHARACTERS]}")

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as log, progress.task(f"{title}; log: {path}"), reminders(show_last_line):
        yield write
