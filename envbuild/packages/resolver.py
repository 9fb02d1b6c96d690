"""Chooses one wheel for each package that a cell needs and its base lacks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from envbuild.downloads.downloader import PARALLEL
from envbuild.model.lock import LockedWheel
from envbuild.model.packages import Package
from envbuild.packages.candidates import Candidate, Finder
from envbuild.packages.dependencies import Dependencies
from envbuild.packages.lock_warnings import Surprises
from envbuild.packages.needs import Need
from envbuild.packages.resolution_errors import needed_by_url
from envbuild.packages.search import Search, Solution
from envbuild.packages.target import Target
from envbuild.packages.wheelhouse import Wheelhouse
from envbuild.tasks import in_parallel


@dataclass(frozen=True)
class Resolution:
    wheels: list[LockedWheel]
    from_base: dict[str, str]
    warnings: list[str] = field(default_factory=list)


@dataclass
class Resolver:
    finder: Finder
    target: Target
    wheelhouse: Wheelhouse
    entries: Mapping[str, Package]
    constraints: Sequence[Need]
    # Puts a pinned wheel in the store; builds a source archive (name, file, hash) to a wheel.
    fetch: Callable[[LockedWheel], None]
    build: Callable[[str, str, str], LockedWheel]

    def resolve(self, roots: Sequence[Need]) -> Resolution:
        """The chosen wheels are in the store afterwards."""
        while True:
            solution, dependencies = self.choose(roots)
            to_lock = [candidate for candidate in solution.packages.values() if not candidate.in_base]
            in_parallel(dependencies.wheel, to_lock, PARALLEL)
            # If an index was wrong about a wheel, the next search reads the wheel itself.
            if not any(map(dependencies.was_misdescribed, solution.chosen)):
                break
        return Resolution(
            [_locked(candidate, dependencies) for candidate in to_lock],
            {name: candidate.version for name, candidate in solution.packages.items() if candidate.in_base},
            Surprises(solution, roots, dependencies).warnings(),
        )

    def choose(self, roots: Sequence[Need]) -> tuple[Solution, Dependencies]:
        """Only the versions, from metadata."""
        dependencies = Dependencies(self.finder, self.target, self.wheelhouse, self.entries, self.fetch, self.build)
        self._refuse_urls(roots)
        solution = Search(dependencies, roots, self.constraints).solve()
        self._refuse_urls(need for candidate in solution.chosen for need in dependencies.of(candidate))
        return solution, dependencies

    def _refuse_urls(self, needs: Iterable[Need]) -> None:
        if unmet := [need for need in needs if need.url and need.name not in self.finder.fixed]:
            raise needed_by_url(unmet)


def _locked(candidate: Candidate, dependencies: Dependencies) -> LockedWheel:
    needs = sorted({need.name for need in dependencies.of(candidate)})
    details = {"needs": needs, "deps": dependencies.follows(candidate.name)}
    return dependencies.wheel(candidate).model_copy(update=details)
