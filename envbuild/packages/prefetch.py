"""Reads the pages and the metadata that the search is likely to want, while it is busy with others."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from envbuild import tasks
from envbuild.downloads.downloader import PARALLEL
from envbuild.packages.candidates import Candidate
from envbuild.packages.dependencies import Dependencies
from envbuild.packages.needs import Need

# A source with neither metadata files nor ranges answers with the whole wheel.
_LARGEST_GUESS = 64 << 20


@dataclass
class Prefetcher:
    """An error here is dropped. The search meets it again, and raises it, if it does want that page or wheel."""

    dependencies: Dependencies
    candidates: Callable[[Need], Iterator[Candidate]]
    _pool: ThreadPoolExecutor = field(default_factory=lambda: tasks.thread_pool(PARALLEL))
    _guessed: set[tuple[str, frozenset[str]]] = field(default_factory=set)
    _asked: set[Candidate] = field(default_factory=set)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            tasks.interrupt()
            raise
        finally:
            self._pool.shutdown(cancel_futures=True)

    def likeliest_for(self, needs: Iterable[Need]) -> None:
        for need in needs:
            if (need.name, need.extras) not in self._guessed:
                self._guessed.add((need.name, need.extras))
                self._pool.submit(self._guess, need)

    def going_back(self, older: Iterable[Candidate]) -> None:
        """The search is trying one release after another."""
        for candidate in itertools.islice(older, PARALLEL):
            if _has_metadata(candidate) and candidate not in self._asked:
                self._asked.add(candidate)
                self._pool.submit(self.dependencies.of, candidate)

    def _guess(self, need: Need) -> None:
        candidate = next(self.candidates(need), None)
        if not candidate or not candidate.release or not candidate.release.tags:
            return
        if _has_metadata(candidate):
            # Only where guessing is cheap does one guess lead to the next.
            self.likeliest_for(self.dependencies.of(replace(candidate, extras=need.extras)))
            self.likeliest_for(self.dependencies.of(candidate))
        elif (candidate.release.link.size or 0) < _LARGEST_GUESS:
            self.dependencies.of(candidate)


def _has_metadata(candidate: Candidate) -> bool:
    return bool(candidate.release and candidate.release.tags and candidate.release.link.has_metadata)
