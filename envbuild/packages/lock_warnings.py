"""Warns about choices in a new lock that its user may not expect."""

from collections.abc import Iterator, Sequence

from packaging.version import Version

from envbuild.packages.candidates import Candidate
from envbuild.packages.dependencies import Dependencies
from envbuild.packages.needs import VALID_METADATA, Need, describe_needs, group_by_package
from envbuild.packages.search import Solution

# A release is far behind if this many releases are newer, or if the newest has a higher major version.
_FAR_BEHIND = 10


def lock_warnings(solution: Solution, roots: Sequence[Need], dependencies: Dependencies) -> list[str]:
    review = _Review(solution, roots, dependencies)
    warnings = [
        *review.old_versions(),
        *review.skipped_for_invalid_metadata(),
        *review.yanked_files(),
        *review.unknown_extras(),
        *review.denied_indexes(),
    ]
    return list(dict.fromkeys(warnings))


class _Review:
    """Each public method yields one kind of warning."""

    def __init__(self, solution: Solution, roots: Sequence[Need], dependencies: Dependencies) -> None:
        self._solution = solution
        self._roots = roots
        self._dependencies = dependencies
        self._finder = dependencies.finder
        self._packages = solution.packages

        needs = list(roots)
        for candidate in solution.chosen:
            needs += dependencies.of(candidate)
        self._needs = group_by_package(needs)

    def _matrix_needs(self, name: str) -> list[Need]:
        return self._solution.matrix_needs.get(name, [])

    def old_versions(self) -> Iterator[str]:
        """Only the packages that the matrix lists are looked at."""
        for name in dict.fromkeys(need.name for need in self._roots):
            chosen = self._packages[name]
            # The user already knows a version that comes from the previous lock or from the base.
            if not chosen.file or chosen.version == self._finder.preferred_versions.get(name):
                continue
            newer = self._newer_releases(name, chosen.file.version)
            if not newer:
                continue
            newest = newer[0]
            is_far_behind = len(newer) >= _FAR_BEHIND or Version(newest.version).major > chosen.file.version.major
            if not is_far_behind:
                continue
            if reason := self._why_rejected(newest):
                yield f"{chosen} is locked, far behind {newest.version}, because {reason}."

    def _newer_releases(self, name: str, version: Version) -> list[Candidate]:
        """Lists the newer releases that the matrix allows, newest first, and stops at `_FAR_BEHIND`."""
        newer: list[Candidate] = []
        for candidate in self._finder.candidates_in_sources(name, self._matrix_needs(name)):
            if Version(candidate.version) <= version or len(newer) == _FAR_BEHIND:
                break
            newer.append(candidate)
        return newer

    def _why_rejected(self, release: Candidate) -> str:
        """Says why the search did not choose this release. The text is empty if the reason is not known."""
        unmet = [need for need in self._needs[release.name] if not need.allows(release.version)]
        # An exact version only ties a package to its own extras, and explains nothing.
        unmet = [need for need in unmet if not need.exact_version]
        if unmet:
            return _join_needs(unmet)
        conflict = self._find_conflict(release, visited=set())
        return self._describe_conflict(conflict) if conflict else ""

    def _describe_conflict(self, conflict: list[Need]) -> str:
        name = conflict[0].name
        # A need that allows any version matters only if the package has no version at all.
        limits = [need for need in (*conflict, *self._matrix_needs(name)) if need.specifier or need.axis_selector]
        chosen = self._packages.get(name)
        if name == VALID_METADATA:
            return _join_needs(conflict)
        if chosen is None:
            return f"{_join_needs(limits or conflict)}, which cannot be met"
        if chosen.in_base:
            return f"{_join_needs(limits)}, and the base has {chosen}"
        return _join_needs(limits)

    def _find_conflict(self, release: Candidate, visited: set[Candidate]) -> list[Need] | None:
        """Finds the conflict that ruled out the release, or that ruled out one of its dependencies."""
        if conflict := self._solution.conflicts.get((release.name, release.version)):
            return conflict
        visited.add(release)
        for dependency in self._dropped_dependencies(release):
            if dependency in visited:
                continue
            if conflict := self._find_conflict(dependency, visited):
                return conflict
        return None

    def _dropped_dependencies(self, release: Candidate) -> Iterator[Candidate]:
        """Yields the candidates that meet one of the release's needs, and that were tried but not chosen."""
        needs: list[Need] = []
        # The release may have been tried several times, with different extras.
        for candidate, its_needs in self._solution.tried.items():
            if (candidate.name, candidate.version) == (release.name, release.version):
                needs += its_needs
        for candidate in self._solution.tried:
            is_needed = any(need.name == candidate.name and need.allows(candidate.version) for need in needs)
            if is_needed and candidate not in self._solution.chosen:
                yield candidate

    def skipped_for_invalid_metadata(self) -> Iterator[str]:
        for (name, _version), conflict in self._solution.conflicts.items():
            if name in self._packages and conflict[0].name == VALID_METADATA:
                yield f"{conflict[0]}, so {self._packages[name]} is locked."

    def yanked_files(self) -> Iterator[str]:
        for name, chosen in self._packages.items():
            if not chosen.file or not chosen.file.link.yanked:
                continue
            reason = chosen.file.link.yanked_reason or "no reason is given"
            needs = [*self._needs[name], *self._matrix_needs(name)]
            pins = [need for need in needs if need.names_one_version and not need.exact_version]
            yield f"{chosen} was yanked ({reason}). It is locked because {_join_needs(pins)}."

    def unknown_extras(self) -> Iterator[str]:
        for name, chosen in self._packages.items():
            for need in self._needs.get(name, ()):
                if not need.extras:
                    continue
                known = self._dependencies.extras_of(chosen)
                alternatives = ", ".join(sorted(known)) or "none"
                for extra in sorted(need.extras - known):
                    yield f"{chosen} has no extra '{extra}', which {need.required_by} asks for. It has {alternatives}."

    def denied_indexes(self) -> Iterator[str]:
        """An index on S3 answers 403 for a project that it lacks. A private index does so when a login has expired."""
        downloaded = [name for name, chosen in self._packages.items() if chosen.file]
        denied = [name for name in downloaded if self._finder.first_tier_answered_403(name)]
        if denied:
            yield (
                f"An index refused to list {', '.join(denied)} (403), so another index or folder was used. "
                "If the first index should have them, check its credentials."
            )


def _join_needs(needs: Sequence[Need]) -> str:
    return ", and ".join(describe_needs(needs))
