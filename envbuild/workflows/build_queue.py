"""The order of a matrix's builds."""

import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager


class BuildQueue:
    """Builds that start together each export the layers that they share, so one cell of each kind goes first.

    The others wait for all of those, not only for their own kind. Until the last build that uses a base for the first
    time has ended, BuildKit finds nothing that it has cached on that base (moby/buildkit#6955).
    """

    def __init__(self, layers: Mapping[str, set[Hashable]], at_once: int) -> None:
        """`layers` maps a cell's name to its costly layers."""
        first_with = {layer: cell for cell, own in reversed(list(layers.items())) for layer in own}
        self._leaders = {cell: threading.Event() for cell in first_with.values()}
        self._slots = threading.Semaphore(at_once)

    def waits(self, cell: str) -> bool:
        """Cells that wait must be started after all that do not."""
        return cell not in self._leaders

    @contextmanager
    def turn(self, cell: str) -> Iterator[None]:
        for built in self._leaders.values() if self.waits(cell) else ():
            built.wait()
        with self._slots:
            yield
        self.done(cell)

    def done(self, cell: str) -> None:
        if built := self._leaders.get(cell):
            built.set()
