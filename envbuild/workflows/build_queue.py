"""The order of a matrix's builds."""

import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager


class BuildQueue:
    """Builds that start together each export the layers that they share, so one cell of each kind leads.

    Once a leader has ended, nothing starts until those beside it have too. While any build still holds a base that is
    new to it, BuildKit cannot find what it has cached on that base, and does the work again (moby/buildkit#6955).
    """

    def __init__(self, layers: Mapping[str, set[Hashable]], at_once: int) -> None:
        """`layers` maps a cell's name to its costly layers."""
        first_with = {layer: cell for cell, own in reversed(list(layers.items())) for layer in own}
        self._leaders = set(first_with.values())
        self._unbuilt_leaders = set(self._leaders)
        self._at_once, self._running, self._draining = at_once, 0, False
        self._changed = threading.Condition()

    def waits(self, cell: str) -> bool:
        """Cells that wait must be started after all that do not."""
        return cell not in self._leaders

    def _may_start(self, cell: str) -> bool:
        is_held_back = self._draining or (self.waits(cell) and self._unbuilt_leaders)
        return self._running < self._at_once and not is_held_back

    @contextmanager
    def turn(self, cell: str) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._may_start(cell))
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._draining = cell in self._leaders and self._running > 0
                self.done(cell)

    def done(self, cell: str) -> None:
        with self._changed:
            self._unbuilt_leaders.discard(cell)
            self._changed.notify_all()
