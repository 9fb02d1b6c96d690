"""How a command reports its steps and its warnings, without printing."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
_QUIET_SECONDS = 5.0
# Some CI systems end a job that prints nothing for ten minutes.
_LONGEST_SILENCE = 300.0


@contextmanager
def timer(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` if the block is still running after that time."""
    thread = threading.Timer(seconds, action)
    thread.daemon = True
    thread.start()
    try:
        yield
    finally:
        thread.cancel()


@contextmanager
def reminders(action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` while the block runs: soon at first, and then ever less often."""
    ended = threading.Event()

    def remind() -> None:
        seconds = _QUIET_SECONDS
        while not ended.wait(seconds):
            action()
            seconds = min(2 * seconds, _LONGEST_SILENCE)

    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


class _Waits:
    """Reports each long wait. One thread watches them all, because starting a thread costs as much as a request."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._lock = threading.Lock()
        # For each wait, oldest first: the time at which to report it, and what it waits for.
        self._open: dict[object, tuple[float, str]] = {}
        self._is_watched = False

    @contextmanager
    def of(self, what: str) -> Iterator[None]:
        wait = object()
        with self._lock:
            self._open[wait] = (time.monotonic() + _QUIET_SECONDS, what)
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                self._open.pop(wait, None)

    def _watch(self) -> None:
        while True:
            with self._lock:
                if not self._open:
                    self._is_watched = False
                    return
                oldest, (due, what) = next(iter(self._open.items()))
            time.sleep(max(0, due - time.monotonic()))
            with self._lock:
                is_still_open = self._open.pop(oldest, None) is not None
            if is_still_open:
                self._say(f"waiting for {what}")


class Progress:
    """Shows nothing. A subclass overrides `say` for lines, `task` for bars, and `show_warning` for warnings."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._waits = _Waits(self.say)

    def say(self, message: str) -> None:
        """One line about a step."""

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.show_warning(message)

    def show_warning(self, message: str) -> None:
        """Called once for each distinct warning of a command."""
        self.say(f"warning: {message}")

    def waiting(self, what: str) -> AbstractContextManager[None]:
        """Around a wait that is usually short. If the wait is long, the user is told what it is for."""
        return self._waits.of(what)

    def task(self, title: str, total_bytes: int | None = None) -> AbstractContextManager[Advance]:
        """Around a step that takes a while. The block gets a function to call with each count of bytes done."""
        return self._announced(title)

    @contextmanager
    def _announced(self, title: str) -> Iterator[Advance]:
        self.say(title)
        yield lambda _: None


class LineProgress(Progress):
    """Gives each line to a function, such as `print` or a logger's `info`."""

    def __init__(self, on_line: Callable[[str], object]) -> None:
        super().__init__()
        self._on_line = on_line

    def say(self, message: str) -> None:
        self._on_line(message)


class CommandProgress(Progress):
    """Keeps the warnings of one command, and passes everything on to a Progress that may serve many commands."""

    def __init__(self, target: Progress) -> None:
        super().__init__()
        self._target = target

    def say(self, message: str) -> None:
        self._target.say(message)

    def show_warning(self, message: str) -> None:
        self._target.show_warning(message)

    def task(self, title: str, total_bytes: int | None = None) -> AbstractContextManager[Advance]:
        return self._target.task(title, total_bytes)
