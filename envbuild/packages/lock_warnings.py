"""What a lock holds that its user may not expect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from envbuild.packages.candidates import Candidate
from envbuild.packages.dependencies import Dependencies
from envbuild.packages.needs import VALID_METADATA, Need
from envbuild.packages.search import Solution

# A release is far back if it is of an older major version than the newest, or if so many releases are newer.
_FAR = 10


@dataclass(frozen=True)
class Surprises:
    solution: Solution
    roots: Sequence[Need]
    dependencies: Dependencies

    def warnings(self) -> list[str]:
        found = [*self._far_back(), *self._passed_over(), *self._yanked(), *self._unknown_extras(), *self._forbidden()]
        return list(dict.fromkeys(found))

    @cached_property
    def _packages(self) -> dict[str, Candidate]:
        return self.solution.packages

    @cached_property
    def _needs(self) -> dict[str, list[Need]]:
        """All that the matrix and the chosen releases ask, by package."""
        needs: dict[str, list[Need]] = {}
        for need in (*self.roots, *(need for one in self.solution.chosen for need in self.dependencies.of(one))):
            needs.setdefault(need.name, []).append(need)
        return needs

    def _far_back(self) -> Iterator[str]:
        finder = self.dependencies.finder
        for name in dict.fromkeys(need.name for need in self.roots):
            chosen = self._packages[name]
            # What an earlier lock or the base gave is no news.
            if not chosen.release or chosen.version == finder.liked.get(name):
                continue
            newer = self._newer_than(chosen.release.version, name)
            if not newer:
                continue
            newest = newer[0]
            is_far = len(newer) >= _FAR or Version(newest.version).major > chosen.release.version.major
            if is_far and (cause := self._why_not(newest)):
                yield f"{chosen} is locked, far behind {newest.version}, because {cause}."

    def _newer_than(self, version: Version, name: str) -> list[Candidate]:
        """Of those that the matrix allows, and no more than it takes to be far."""
        newer: list[Candidate] = []
        for offer in self.dependencies.finder.offers(name, self.solution.limits[name]):
            if Version(offer.version) <= version or len(newer) == _FAR:
                break
            newer.append(offer)
        return newer

    def _why_not(self, newest: Candidate) -> str:
        against = [need for need in self._needs[newest.name] if not need.admits(newest.version) and not need.version]
        if against:
            return _all_of(against)
        clash = self._clash_below(newest, set())
        if not clash:
            return ""
        name = clash[0].name
        # A need that any version meets had no part in it, unless there is no version at all.
        sides = [need for need in (*clash, *self.solution.limits.get(name, ())) if need.specifier or need.selector]
        if name not in self._packages:
            return _all_of(sides or clash) + ("" if name == VALID_METADATA else ", which cannot be met")
        if self._packages[name].in_base:
            return f"{_all_of(sides)}, and the base has {self._packages[name]}"
        return _all_of(sides)

    def _clash_below(self, release: Candidate, seen: set[Candidate]) -> list[Need] | None:
        """The conflict that ruled the release out. It may be that of something which the release depends on."""
        if clash := self.solution.clashes.get((release.name, release.version)):
            return clash
        seen.add(release)
        tried = self.solution.tried
        needs = [need for one in tried if str(one) == str(release) for need in tried[one]]
        for other in tried:
            is_needed = any(need.name == other.name and need.admits(other.version) for need in needs)
            was_dropped = other not in seen and other not in self.solution.chosen
            if is_needed and was_dropped and (clash := self._clash_below(other, seen)):
                return clash
        return None

    def _passed_over(self) -> Iterator[str]:
        for (name, _), clash in self.solution.clashes.items():
            if name in self._packages and clash[0].name == VALID_METADATA:
                yield f"{clash[0]}, so {self._packages[name]} is locked."

    def _yanked(self) -> Iterator[str]:
        for chosen in self._packages.values():
            if chosen.release and chosen.release.link.yanked:
                reason = chosen.release.link.yanked_because or "no reason is given"
                pins = [need for need in self._all_needs(chosen.name) if need.names_one_version and not need.version]
                yield f"{chosen} was yanked ({reason}). It is locked because {_all_of(pins)}."

    def _all_needs(self, name: str) -> list[Need]:
        return [*self._needs[name], *self.solution.limits.get(name, ())]

    def _unknown_extras(self) -> Iterator[str]:
        for name, chosen in self._packages.items():
            for need in self._needs.get(name, ()):
                if not need.extras:
                    continue
                known = self.dependencies.extras_of(chosen)
                others = f"It has {', '.join(sorted(known))}." if known else "It has none."
                for extra in sorted(need.extras - known):
                    yield f"{chosen} has no extra '{extra}', which {need.asker} asks for. {others}"

    def _forbidden(self) -> Iterator[str]:
        """An index on S3 answers so for what it lacks. So does a private index, to a login that has expired."""
        finder, names = self.dependencies.finder, []
        for name, chosen in self._packages.items():
            if chosen.release and finder.was_forbidden(name):
                names.append(name)
        if names:
            yield (
                f"An index refused to list {', '.join(names)} (403), so another place was used. "
                "If that index should have them, check its credentials."
            )


def _all_of(needs: Sequence[Need]) -> str:
    return ", and ".join(dict.fromkeys(map(str, needs)))
