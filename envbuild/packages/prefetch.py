"""Reads, in background threads, the index pages and metadata that the search will probably need next."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from envbuild import tasks
from envbuild.downloads.downloader import PARALLEL
from envbuild.packages.candidates import Candidate
from envbuild.packages.dependencies import Dependencies
from envbuild.packages.needs import Need

# A source with no metadata files and no range requests sends the whole wheel. A guess is not worth more than this.
_LARGEST_GUESS_BYTES = 64 << 20


class Prefetcher:
    """Background errors are ignored. If the search does need that page or wheel, it gets the error itself."""

    def __init__(self, dependencies: Dependencies, find_candidates: Callable[[Need], Iterator[Candidate]]) -> None:
        self._dependencies = dependencies
        self._find_candidates = find_candidates
        self._pool = tasks.thread_pool(PARALLEL)
        self._seen_needs: set[tuple[str, frozenset[str]]] = set()
        self._seen_candidates: set[Candidate] = set()

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            tasks.interrupt()
            raise
        finally:
            self._pool.shutdown(cancel_futures=True)

    def prefetch_best(self, needs: Iterable[Need]) -> None:
        """Starts to read the best candidate of each need."""
        for need in needs:
            key = (need.name, need.extras)
            if key not in self._seen_needs:
                self._seen_needs.add(key)
                self._pool.submit(self._read_best, need)

    def prefetch_older(self, older: Iterable[Candidate]) -> None:
        """Starts to read the next few releases of a package, when the search is rejecting one after another."""
        for candidate in islice(older, PARALLEL):
            if _has_metadata_file(candidate) and candidate not in self._seen_candidates:
                self._seen_candidates.add(candidate)
                self._pool.submit(self._dependencies.of, candidate)

    def _read_best(self, need: Need) -> None:
        candidate = next(self._find_candidates(need), None)
        # A source archive would have to be built, which is too much work for a guess.
        if not candidate or not candidate.file or not candidate.file.is_wheel:
            return
        if _has_metadata_file(candidate):
            # Metadata files are cheap, so the candidate's own dependencies are read too.
            self.prefetch_best(self._dependencies.of(replace(candidate, extras=need.extras)))
            self.prefetch_best(self._dependencies.of(candidate))
        elif (candidate.file.link.size or 0) < _LARGEST_GUESS_BYTES:
            self._dependencies.of(candidate)


def _has_metadata_file(candidate: Candidate) -> bool:
    file = candidate.file
    return file is not None and file.is_wheel and file.link.has_metadata
