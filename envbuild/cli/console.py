"""Progress on stderr: bars on a terminal, plain lines anywhere else."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from envbuild import cli
from envbuild.display.text import harmless
from envbuild.progress import Advance, Progress


class Console(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._draws = sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
        self._bars: cli.bars.Bars | None = None
        self._mutex = threading.Lock()

    def say(self, message: str) -> None:
        line = harmless(message)
        with self._mutex:
            if self._bars:
                self._bars.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
            else:
                print(line, file=sys.stderr, flush=True)

    def show_warning(self, message: str) -> None:
        """`--json` prints the warnings that are kept here, even after Ctrl-C, when the command has no result."""
        # `run` calls the workspace twice on Kubernetes.
        if message not in self.warnings:
            self.warnings.append(message)
            super().show_warning(message)

    @contextmanager
    def task(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        if not self._draws:
            with super().task(title, total_bytes) as advance:
                yield advance
            return
        with self._mutex:
            if not self._bars:
                self._bars = cli.bars.start()
            bars = self._bars
        task = bars.add_task(harmless(title), total=total_bytes)
        try:
            yield lambda count: bars.advance(task, count)
        finally:
            bars.remove_task(task)

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None
