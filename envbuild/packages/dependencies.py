"""Finds out what a candidate depends on, and gets the candidate's wheel."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from envbuild.downloads.downloader import changed_file
from envbuild.model.lock import LockedWheel
from envbuild.model.names import package_name
from envbuild.model.urls import without_secrets
from envbuild.packages.candidates import Candidate, Finder
from envbuild.packages.needs import PYTHON, VALID_METADATA, Need, name_with_extras, parse_requirement
from envbuild.packages.wheel_metadata import WheelInfo
from envbuild.packages.wheelhouse import Wheelhouse
from envbuild.tasks import Once

# Puts a locked wheel in the store.
FetchWheel = Callable[[LockedWheel], None]
# Builds a wheel from a source archive in the store. It takes the package's name, and the archive's name and hash.
BuildWheel = Callable[[str, str, str], LockedWheel]

_EXTRA_IN_MARKER = re.compile(r"""\bextra\s*==\s*["']([^"']+)["']""")


class Dependencies:
    """Answers are cached. Several threads may share one instance."""

    def __init__(self, finder: Finder, wheelhouse: Wheelhouse, fetch: FetchWheel, build: BuildWheel) -> None:
        self.finder = finder
        self._target = finder.target
        self._wheelhouse = wheelhouse
        self._fetch = fetch
        self._build = build
        self._once = Once()

    def of(self, candidate: Candidate) -> list[Need]:
        return self._once.do(("needs", candidate), lambda: list(self._read_needs(candidate)))

    def are_followed(self, name: str) -> bool:
        """Returns False for a package whose entry has `deps: false`."""
        entry = self.finder.entries.get(name)
        return entry is None or entry.deps

    def extras_of(self, candidate: Candidate) -> set[str]:
        info = self._info(candidate)
        # Old wheels and the base's packages name their extras only in markers.
        in_markers = _EXTRA_IN_MARKER.findall("\n".join(info.requires))
        return {package_name(extra.strip()) for extra in (*info.extras, *in_markers)}

    def wheel(self, candidate: Candidate) -> LockedWheel:
        """Downloads or builds the candidate's wheel. It is in the store afterwards."""
        without_extras = replace(candidate, extras=frozenset())
        return self._once.do(("wheel", without_extras), lambda: self._get_wheel(without_extras))

    def index_was_wrong_about(self, candidate: Candidate) -> bool:
        """Tells whether the downloaded wheel has other dependencies than the index's metadata said."""
        return self.of(candidate) != list(self._read_needs(candidate))

    def _info(self, candidate: Candidate) -> WheelInfo:
        if candidate.in_base:
            requires = self._target.packages[candidate.name]["requires"]
            return WheelInfo(candidate.name, candidate.version, requires, requires_python=None)
        if candidate.file and candidate.file.is_wheel:
            return self._wheelhouse.info(candidate.file.link)
        # A source archive has reliable metadata only after it is built.
        wheel = self.wheel(candidate)
        return self._wheelhouse.stored_info(wheel.sha256, wheel.file)

    def _read_needs(self, candidate: Candidate) -> Iterator[Need]:
        info = self._info(candidate)
        required_by = f"the base's {candidate}" if candidate.in_base else str(candidate)
        if not self._target.satisfies(info.requires_python):
            yield Need(PYTHON, required_by, SpecifierSet(info.requires_python or ""))
        if candidate.extras:
            with_extras = f"{name_with_extras(candidate.name, candidate.extras)} {candidate.version}"
            yield Need(candidate.name, required_by=with_extras, exact_version=candidate.version)
        if not self.are_followed(candidate.name):
            return

        for text in info.requires:
            try:
                requirement = parse_requirement(text)
            except InvalidRequirement:
                # The base's package is installed already, so its invalid metadata is no reason to reject it.
                if not candidate.in_base:
                    yield Need(VALID_METADATA, required_by, invalid_requirement=without_secrets(text))
                continue
            if not self._applies(requirement, candidate.extras):
                continue
            need = Need.of(requirement, required_by)
            if need.name not in self.finder.removed and not self._is_ignored_in_base(candidate, need):
                yield need

    def _applies(self, requirement: Requirement, extras: frozenset[str]) -> bool:
        """`name[extra]` has only the requirements that the extra adds. Plain `name` has the others."""
        if self._target.applies(requirement):
            return not extras
        return any(self._target.applies(requirement, extra) for extra in extras)

    def _is_ignored_in_base(self, candidate: Candidate, need: Need) -> bool:
        """Vendors' images work although some declared needs are not met. Meeting them would bring in public builds."""
        if not candidate.in_base or candidate.extras:
            return False
        if need.url:
            return True
        installed = self._target.installed_version(need.name)
        if installed is not None:
            return not need.allows(installed)
        return self.finder.is_protected(candidate.name) or self.finder.is_forbidden(need.name)

    def _get_wheel(self, candidate: Candidate) -> LockedWheel:
        if candidate.pinned:
            self._fetch(candidate.pinned)
            return candidate.pinned
        assert candidate.file
        link = candidate.file.link
        sha256 = self._wheelhouse.download(link)
        if not self.finder.has_allowed_hash(candidate.name, sha256):
            expected = self.finder.entries[candidate.name].hashes[0]
            raise changed_file(link.file, link.url.address, expected, sha256, authority="its requirement")
        if not candidate.file.is_wheel:
            built = self._build(candidate.name, link.file, sha256)
            return built.model_copy(update={"source": candidate.file.source})
        return LockedWheel(
            name=candidate.name,
            version=candidate.version,
            file=link.file,
            size=self._wheelhouse.store.size(sha256),
            sha256=sha256,
            source=candidate.file.source,
        )
