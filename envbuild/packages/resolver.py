"""Chooses one wheel for each package that a cell needs and that its base does not have."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from envbuild.downloads.downloader import PARALLEL
from envbuild.model.lock import LockedWheel
from envbuild.packages.candidates import Candidate, Finder
from envbuild.packages.dependencies import BuildWheel, Dependencies, FetchWheel
from envbuild.packages.lock_warnings import lock_warnings
from envbuild.packages.needs import Need
from envbuild.packages.resolution_errors import needed_by_url
from envbuild.packages.search import Search, Solution
from envbuild.packages.wheelhouse import Wheelhouse
from envbuild.tasks import in_parallel


@dataclass(frozen=True)
class Resolution:
    wheels: list[LockedWheel]
    # The names and versions of the needed packages that the base already has.
    from_base: dict[str, str]
    warnings: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Resolver:
    finder: Finder
    wheelhouse: Wheelhouse
    constraints: Sequence[Need]
    fetch: FetchWheel
    build: BuildWheel

    def resolve(self, roots: Sequence[Need]) -> Resolution:
        """The chosen wheels are in the store afterwards."""
        while True:
            solution, dependencies = self.choose_versions(roots)
            to_lock = [candidate for candidate in solution.packages.values() if not candidate.in_base]
            in_parallel(dependencies.wheel, to_lock, PARALLEL)
            # If an index was wrong about a wheel, search again. The next search reads the wheel itself.
            if not any(map(dependencies.index_was_wrong_about, solution.chosen)):
                break
        return Resolution(
            wheels=[_locked_wheel(candidate, dependencies) for candidate in to_lock],
            from_base={name: candidate.version for name, candidate in solution.packages.items() if candidate.in_base},
            warnings=lock_warnings(solution, roots, dependencies),
        )

    def choose_versions(self, roots: Sequence[Need]) -> tuple[Solution, Dependencies]:
        """This is the first half of `resolve`. It reads metadata, and downloads no wheel that it can avoid."""
        dependencies = Dependencies(self.finder, self.wheelhouse, self.fetch, self.build)
        self._refuse_unmet_urls(roots)
        solution = Search(dependencies, roots, self.constraints).solve()
        self._refuse_unmet_urls(need for candidate in solution.chosen for need in dependencies.of(candidate))
        return solution, dependencies

    def _refuse_unmet_urls(self, needs: Iterable[Need]) -> None:
        unmet = [need for need in needs if self.finder.is_unmet_url(need)]
        if unmet:
            raise needed_by_url(unmet)


def _locked_wheel(candidate: Candidate, dependencies: Dependencies) -> LockedWheel:
    needs = sorted({need.name for need in dependencies.of(candidate)})
    details = {"needs": needs, "deps": dependencies.are_followed(candidate.name)}
    return dependencies.wheel(candidate).model_copy(update=details)
