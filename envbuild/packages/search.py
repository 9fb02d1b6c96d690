"""Searches for versions that agree, with resolvelib. It reads only metadata, where a source allows that."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import resolvelib
from packaging.specifiers import SpecifierSet

from envbuild.errors import Refused
from envbuild.packages.cached_resolution import Rounds
from envbuild.packages.candidates import Candidate
from envbuild.packages.dependencies import Dependencies
from envbuild.packages.needs import PYTHON, VALID_METADATA, Need, Tightness
from envbuild.packages.prefetch import Prefetcher
from envbuild.packages.resolution_errors import no_solution

_MOST_ROUNDS = 20_000
# After so many releases of one package were turned down, the next ones are read ahead.
_STEPS_BEFORE_PREFETCH = 3


@dataclass(frozen=True)
class Solution:
    # A package that is needed with extras is here once with each set of them, and once without.
    chosen: list[Candidate]
    # By package: what the matrix itself asks of it.
    limits: dict[str, list[Need]]
    # By the name and version of a release that was tried: needs that could not all hold, one of them its own.
    clashes: dict[tuple[str, str], list[Need]]
    tried: dict[Candidate, list[Need]]

    @property
    def packages(self) -> dict[str, Candidate]:
        return {candidate.name: candidate for candidate in self.chosen if not candidate.extras}


class Search(resolvelib.AbstractProvider[Need, Candidate, str], resolvelib.BaseReporter[Need, Candidate, str]):
    def __init__(self, dependencies: Dependencies, roots: Sequence[Need], constraints: Sequence[Need]) -> None:
        self._dependencies, self._finder, self._roots = dependencies, dependencies.finder, roots
        self._limits: dict[str, list[Need]] = defaultdict(list)
        for need in (*constraints, *roots):
            self._limits[need.name].append(need)
        # Packages in the order in which they were first asked for, which begins with the matrix's own.
        self._order: dict[str, int] = {}
        self._clashes: dict[tuple[str, str], list[Need]] = {}
        self._tried: dict[Candidate, list[Need]] = {}
        self._rejections: Counter[str] = Counter()
        self._prefetcher = Prefetcher(dependencies, lambda need: self._candidates(need.name, [need]))

    def solve(self) -> Solution:
        try:
            with self._prefetcher.running():
                self._prefetcher.likeliest_for(self._roots)
                state = Rounds(self, self).resolve(self._roots, _MOST_ROUNDS)
        except resolvelib.ResolutionImpossible as error:
            needs = [cause.requirement for cause in error.causes]
            raise no_solution(needs, self._limits, self._finder, self._dependencies.target) from None
        except resolvelib.ResolutionTooDeep:
            raise Refused("conflict", "No set of versions was found in time.", "Narrow the ranges.") from None
        return Solution(self._still_needed(state.mapping), self._limits, self._clashes, self._tried)

    def _still_needed(self, pins: Mapping[str, Candidate]) -> list[Candidate]:
        """The search keeps the pins for what a release needed, even after it has dropped that release."""
        needed: dict[str, Candidate] = {}
        waiting = list(self._roots)
        while waiting:
            identifier = self.identify(waiting.pop())
            if identifier not in needed:
                needed[identifier] = pins[identifier]
                waiting += self._tried[pins[identifier]]
        return [needed[identifier] for identifier in sorted(needed)]

    def identify(self, requirement_or_candidate: Need | Candidate) -> str:
        name, extras = requirement_or_candidate.name, requirement_or_candidate.extras
        return f"{name}[{','.join(sorted(extras))}]" if extras else name

    def narrow_requirement_selection(
        self, identifiers: Any, resolutions: Any, candidates: Any, information: Any, backtrack_causes: Any
    ) -> Iterable[str]:
        """Both sides of the last conflict come first."""
        in_conflict = {self.identify(side) for cause in backtrack_causes for side in cause if side}
        return [identifier for identifier in identifiers if identifier in in_conflict] or identifiers

    def get_preference(
        self, identifier: str, resolutions: Any, candidates: Any, information: Any, backtrack_causes: Any
    ) -> tuple[Tightness, int]:
        """As in pip, a package with an upper bound is settled early. Settled late, it drags others far back."""
        tightness = min((need.tightness for need, _ in information[identifier]), default=Tightness.OPEN)
        return tightness, self._order[identifier]

    def find_matches(self, identifier: str, requirements: Any, incompatibilities: Any) -> Callable[[], Iterator[Any]]:
        self._order.setdefault(identifier, len(self._order))
        needs: list[Need] = list(requirements[identifier])
        name, extras = needs[0].name, needs[0].extras
        if extras:
            needs += requirements.get(name, ())
        ruled_out = set(incompatibilities[identifier])

        def matches() -> Iterator[Candidate]:
            for plain in self._candidates(name, needs):
                candidate = replace(plain, extras=extras) if extras else plain
                if candidate not in ruled_out:
                    yield candidate

        return matches

    def _candidates(self, name: str, needs: Sequence[Need]) -> Iterator[Candidate]:
        if name in (PYTHON, VALID_METADATA):
            return iter(())
        return self._finder.candidates(name, [*needs, *self._limits.get(name, ())])

    def is_satisfied_by(self, requirement: Need, candidate: Candidate) -> bool:
        return requirement.admits(candidate.version)

    def get_dependencies(self, candidate: Candidate) -> Iterable[Need]:
        # A need with a URL is judged once its asker is chosen. Until then, no index is asked for that name.
        needs = [need for need in self._dependencies.of(candidate) if not need.url or need.name in self._finder.fixed]
        self._tried[candidate] = needs
        self._finder.origins.pass_on(candidate.name, (need.name for need in needs))
        self._prefetcher.likeliest_for(needs)
        # name[extra]<2 also limits the plain name, which may be settled first.
        return needs + [replace(need, extras=frozenset()) for need in needs if need.extras and need.specifier]

    def rejecting_candidate(self, criterion: Any, candidate: Candidate) -> None:
        needs = [need for need, _ in criterion.information]
        for _, asker in criterion.information:
            if asker:
                self._clashes.setdefault((asker.name, asker.version), needs)
        self._rejections[candidate.name] += 1
        if candidate.release and self._rejections[candidate.name] % _STEPS_BEFORE_PREFETCH == 0:
            older = Need(candidate.name, "", SpecifierSet(f"<{candidate.release.version.public}"))
            self._prefetcher.going_back(self._candidates(candidate.name, [older]))
