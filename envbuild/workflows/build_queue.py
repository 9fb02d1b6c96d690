"""The order of a matrix's builds."""

import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager


class BuildQueue:
    """Builds that start together each export the layers that they share, so one cell of each kind goes first."""

    def __init__(self, layers: Mapping[str, set[Hashable]], at_once: int) -> None:
        """`layers` maps a cell's name to its costly layers."""
        first_with: dict[Hashable, str] = {}
        makers = {cell: {first_with.setdefault(layer, cell) for layer in own} for cell, own in layers.items()}
        self._leaders = {cell: set() if cell in others else others for cell, others in makers.items()}
        self._built = {cell: threading.Event() for cell in layers}
        self._slots = threading.Semaphore(at_once)

    def waits(self, cell: str) -> bool:
        """Cells that wait must be started after all that do not."""
        return bool(self._leaders[cell])

    @contextmanager
    def turn(self, cell: str) -> Iterator[None]:
        for leader in self._leaders[cell]:
            self._built[leader].wait()
        with self._slots:
            yield
        self.done(cell)

    def done(self, cell: str) -> None:
        self._built[cell].set()
