"""Searches for versions that meet all needs, with resolvelib. It reads only metadata, where a source allows that."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import resolvelib
from packaging.specifiers import SpecifierSet

from envbuild.errors import Refused
from envbuild.packages.cached_resolution import CachedResolution
from envbuild.packages.candidates import Candidate
from envbuild.packages.dependencies import Dependencies
from envbuild.packages.needs import PYTHON, VALID_METADATA, Need, Tightness, group_by_package, name_with_extras
from envbuild.packages.prefetch import Prefetcher
from envbuild.packages.resolution_errors import no_solution

_MAX_ROUNDS = 20_000
# Each time this many releases of one package have been rejected, its next releases are read ahead.
_REJECTIONS_PER_PREFETCH = 3


@dataclass(frozen=True)
class Solution:
    # A package that is needed with extras is listed once for each set of extras, and once without any.
    chosen: list[Candidate]
    # The roots and the constraints, by package.
    matrix_needs: dict[str, list[Need]]
    # For the name and version of a release that was tried: conflicting needs, of which one is that release's.
    conflicts: dict[tuple[str, str], list[Need]]
    # Every candidate that was tried, with its needs.
    tried: dict[Candidate, list[Need]]

    @property
    def packages(self) -> dict[str, Candidate]:
        return {candidate.name: candidate for candidate in self.chosen if not candidate.extras}


class Search(resolvelib.AbstractProvider[Need, Candidate, str], resolvelib.BaseReporter[Need, Candidate, str]):
    """Call `solve` once. The other public methods are resolvelib's callbacks."""

    def __init__(self, dependencies: Dependencies, roots: Sequence[Need], constraints: Sequence[Need]) -> None:
        self._dependencies = dependencies
        self._finder = dependencies.finder
        self._roots = roots
        self._matrix_needs = group_by_package([*constraints, *roots])
        # Numbers the packages in the order in which they were first needed. The matrix's packages come first.
        self._order: dict[str, int] = {}
        self._conflicts: dict[tuple[str, str], list[Need]] = {}
        self._tried: dict[Candidate, list[Need]] = {}
        self._rejections: Counter[str] = Counter()
        self._prefetcher = Prefetcher(dependencies, lambda need: self._candidates(need.name, [need]))

    def solve(self) -> Solution:
        try:
            with self._prefetcher.running():
                self._prefetcher.prefetch_best(self._roots)
                state = CachedResolution(provider=self, reporter=self).resolve(self._roots, _MAX_ROUNDS)
        except resolvelib.ResolutionImpossible as error:
            causes = [cause.requirement for cause in error.causes]
            raise no_solution(causes, self._matrix_needs, self._finder) from None
        except resolvelib.ResolutionTooDeep:
            message = f"The search for versions that fit together gave up after {_MAX_ROUNDS:,} steps."
            raise Refused("conflict", message, "Give narrower version ranges in `packages` or `constraints`.") from None
        return Solution(
            chosen=self._reachable_from_roots(state.mapping),
            matrix_needs=self._matrix_needs,
            conflicts=self._conflicts,
            tried=self._tried,
        )

    def _reachable_from_roots(self, pins: Mapping[str, Candidate]) -> list[Candidate]:
        """resolvelib keeps the pins of a release's dependencies, even after it has dropped that release."""
        reachable: dict[str, Candidate] = {}
        queue = list(self._roots)
        while queue:
            identifier = self.identify(queue.pop())
            if identifier not in reachable:
                candidate = pins[identifier]
                reachable[identifier] = candidate
                queue += self._tried[candidate]
        return [reachable[identifier] for identifier in sorted(reachable)]

    def _candidates(self, name: str, needs: Sequence[Need]) -> Iterator[Candidate]:
        if name in (PYTHON, VALID_METADATA):
            return iter(())
        return self._finder.candidates(name, [*needs, *self._matrix_needs.get(name, ())])

    def identify(self, requirement_or_candidate: Need | Candidate) -> str:
        return name_with_extras(requirement_or_candidate.name, requirement_or_candidate.extras)

    def narrow_requirement_selection(
        self, identifiers: Any, resolutions: Any, candidates: Any, information: Any, backtrack_causes: Any
    ) -> Iterable[str]:
        """The packages on both sides of the last conflict are decided first."""
        in_conflict = set()
        for need, parent in backtrack_causes:
            in_conflict.add(self.identify(need))
            if parent:
                in_conflict.add(self.identify(parent))
        urgent = [identifier for identifier in identifiers if identifier in in_conflict]
        return urgent or identifiers

    def get_preference(
        self, identifier: str, resolutions: Any, candidates: Any, information: Any, backtrack_causes: Any
    ) -> tuple[Tightness, int]:
        """As in pip, a package with an upper bound is decided early. Decided late, it forces others to old versions."""
        tightness = min((need.tightness for need, _ in information[identifier]), default=Tightness.OPEN)
        return tightness, self._order[identifier]

    def find_matches(self, identifier: str, requirements: Any, incompatibilities: Any) -> Callable[[], Iterator[Any]]:
        self._order.setdefault(identifier, len(self._order))
        needs: list[Need] = list(requirements[identifier])
        name = needs[0].name
        extras = needs[0].extras
        if extras:
            # What is needed of plain `name` also limits `name[extra]`.
            needs += requirements.get(name, ())
        ruled_out = set(incompatibilities[identifier])

        def matches() -> Iterator[Candidate]:
            for plain in self._candidates(name, needs):
                candidate = replace(plain, extras=extras) if extras else plain
                if candidate not in ruled_out:
                    yield candidate

        return matches

    def is_satisfied_by(self, requirement: Need, candidate: Candidate) -> bool:
        return requirement.allows(candidate.version)

    def get_dependencies(self, candidate: Candidate) -> Iterable[Need]:
        # A need with a URL must not be looked up in an index. `Resolver` refuses it if this candidate is chosen.
        needs = [need for need in self._dependencies.of(candidate) if not self._finder.is_unmet_url(need)]
        self._tried[candidate] = needs
        self._finder.rules.add_dependencies(candidate.name, [need.name for need in needs])
        self._prefetcher.prefetch_best(needs)
        # `name[extra]<2` also limits plain `name`, which may be decided first.
        plain_needs = [replace(need, extras=frozenset()) for need in needs if need.extras and need.specifier]
        return needs + plain_needs

    def rejecting_candidate(self, criterion: Any, candidate: Candidate) -> None:
        needs = [need for need, _ in criterion.information]
        for _, parent in criterion.information:
            if parent:
                self._conflicts.setdefault((parent.name, parent.version), needs)

        self._rejections[candidate.name] += 1
        if candidate.file and self._rejections[candidate.name] % _REJECTIONS_PER_PREFETCH == 0:
            older = Need(candidate.name, required_by="", specifier=SpecifierSet(f"<{candidate.file.version.public}"))
            self._prefetcher.prefetch_older(self._candidates(candidate.name, [older]))
