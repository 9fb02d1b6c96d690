"""Lists what could meet a package's needs, best first: the lock's pin, the base's package, then the sources' files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from packaging.version import Version

from envbuild.model import versions
from envbuild.model.cell import Spec
from envbuild.model.lock import LockedWheel
from envbuild.model.packages import Package
from envbuild.packages.index import Index, Listing, ReleaseFile
from envbuild.packages.needs import Need
from envbuild.packages.source_rules import SourceRules, Tier
from envbuild.packages.target import Target


@dataclass(frozen=True)
class Candidate:
    """One version of a package. It is a `file` to download, a `pinned` wheel, or with neither, the base's package."""

    name: str
    version: str
    extras: frozenset[str] = frozenset()
    file: ReleaseFile | None = field(default=None, hash=False)
    pinned: LockedWheel | None = field(default=None, hash=False)

    @property
    def in_base(self) -> bool:
        return self.file is None and self.pinned is None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class _Attempt(NamedTuple):
    """Which files to accept in one pass over a package's listing."""

    allow_prereleases: bool
    only_yanked: bool


@dataclass(kw_only=True)
class Finder:
    spec: Spec
    target: Target
    index: Index
    # The next four are keyed by a package's name.
    entries: Mapping[str, Package] = field(default_factory=dict)
    # The previous lock's wheels. Each is kept for as long as it fits.
    pins: Mapping[str, LockedWheel] = field(default_factory=dict)
    # The wheels that the matrix gives by path, URL or repository. No other version of these is considered.
    direct_wheels: Mapping[str, LockedWheel] = field(default_factory=dict)
    # The versions to try first. This keeps a locked version whose wheel must be built again.
    preferred_versions: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rules = SourceRules(self.spec, self.entries)
        self.removed = self.spec.removed
        # The search asks for a package's candidates again with each new need, so the sorting is cached.
        self._versions = cache(self._sort_versions)
        self._files = cache(self._sort_files)

    def is_protected(self, name: str) -> bool:
        """A stack's package in the base, such as the vendor's torch, stays unless the matrix asks to replace it."""
        if name not in self.rules.stack_packages or name not in self.target.packages:
            return False
        if name in self.removed or name in self.spec.axis_pins or name in self.direct_wheels:
            return False
        entry = self.entries.get(name)
        return entry is None or not entry.source

    def is_forbidden(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.spec.stack.forbid)

    def may_download(self, name: str) -> bool:
        return not (name in self.direct_wheels or self.is_protected(name) or self.is_forbidden(name))

    def is_unmet_url(self, need: Need) -> bool:
        """A need like `name @ URL` is met only by a package that the matrix itself gives directly."""
        return bool(need.url) and need.name not in self.direct_wheels

    def has_allowed_hash(self, name: str, sha256: str | None) -> bool:
        """An index may not tell a file's hash. Such a file passes here, and is checked after its download."""
        entry = self.entries.get(name)
        if not sha256 or not entry or not entry.hashes:
            return True
        return sha256 in entry.hashes

    def candidates(self, name: str, needs: Sequence[Need]) -> Iterator[Candidate]:
        """Yields the candidates lazily, so that a pin which still fits costs no request."""

        def meets_needs(version: str) -> bool:
            return all(need.allows(version) for need in needs)

        if direct := self.direct_wheels.get(name):
            if meets_needs(direct.version):
                yield Candidate(name, direct.version, pinned=direct)
            return

        may_download = self.may_download(name)
        pin = self.pins.get(name)
        if may_download and pin and meets_needs(pin.version) and self._is_pin_usable(pin):
            yield Candidate(name, pin.version, pinned=pin)
        installed = self.target.installed_version(name)
        if installed is not None and name not in self.removed and meets_needs(installed):
            yield Candidate(name, installed)
        if may_download:
            yield from self.candidates_in_sources(name, needs)

    def candidates_in_sources(self, name: str, needs: Sequence[Need]) -> Iterator[Candidate]:
        """Yields the best file of each version, newest first. A newer source archive beats an older wheel."""
        attempts = self._attempts(name, needs)
        for tier in self.rules.tiers(name):
            for attempt in attempts:
                found_any = False
                for candidate in self._candidates_in_tier(name, tier, needs, attempt):
                    found_any = True
                    yield candidate
                if found_any:
                    return
        self._raise_if_access_was_denied(name)

    def listings(self, name: str) -> list[Listing]:
        return [self.index.listing(source, name) for source in self.rules.sources(name)]

    def first_tier_answered_403(self, name: str) -> bool:
        first_tier = self.rules.tiers(name)[0]
        return any(self.index.listing(source, name).forbidden for source in first_tier)

    def usable_files(self, name: str) -> list[ReleaseFile]:
        """Lists all files of a package that this Python, platform and SDK can use, whatever the needs are."""
        files: list[ReleaseFile] = []
        for tier in self.rules.tiers(name):
            for version in self._versions(name, tier).values():
                files += self._files(name, tier, version)
        return [file for file in files if self.rules.allows_format(name, is_wheel=file.is_wheel)]

    def _attempts(self, name: str, needs: Sequence[Need]) -> list[_Attempt]:
        """A pre-release is used if no final release fits. A yanked file is the last resort, and only for a pin."""
        attempts = []
        asks_for_prereleases = any(need.specifier.prereleases for need in needs)
        if not asks_for_prereleases and not self.rules.allows_prereleases(name):
            attempts.append(_Attempt(allow_prereleases=False, only_yanked=False))
        attempts.append(_Attempt(allow_prereleases=True, only_yanked=False))
        if any(need.names_one_version for need in needs):
            attempts.append(_Attempt(allow_prereleases=True, only_yanked=True))
        return attempts

    def _raise_if_access_was_denied(self, name: str) -> None:
        """A 403 is an error only if no source lists the package."""
        listings = self.listings(name)
        if any(listing.versions for listing in listings):
            return
        for listing in listings:
            if listing.forbidden:
                raise listing.forbidden

    def _candidates_in_tier(
        self, name: str, tier: Tier, needs: Sequence[Need], attempt: _Attempt
    ) -> Iterator[Candidate]:
        all_versions = self._versions(name, tier)
        for text in self._allowed_versions(name, all_versions, needs):
            version = all_versions[text]
            if version.is_prerelease and not attempt.allow_prereleases:
                continue
            for file in self._files(name, tier, version):
                if file.link.yanked == attempt.only_yanked and self.rules.allows_format(name, is_wheel=file.is_wheel):
                    yield Candidate(name, text, file=file)
                    break

    def _allowed_versions(self, name: str, best_first: Iterable[str], needs: Sequence[Need]) -> Iterable[str]:
        allowed = best_first
        for need in needs:
            allowed = filter(need.allows, allowed)
        axis_versions = [need.full_axis_version for need in needs if need.full_axis_version]
        if not axis_versions:
            return allowed

        # The axis value 2.7.1 also allows 2.7.1.post2, but 2.7.1 itself is meant if it exists.
        def priority(version: str) -> tuple[bool, bool]:
            is_preferred = version == self.preferred_versions.get(name)
            is_exact = any(versions.compare(version, axis_version) == 0 for axis_version in axis_versions)
            return is_preferred, is_exact

        return sorted(allowed, key=priority, reverse=True)

    def _sort_versions(self, name: str, tier: Tier) -> dict[str, Version]:
        """Returns a package's versions, best first, keyed by their text."""
        listed: list[Version] = []
        for source in tier:
            listed += self.index.listing(source, name).versions
        ordered = sorted(dict.fromkeys(listed), reverse=True)
        if name in self.rules.stack_packages:
            ordered = [version for version in ordered if not self._is_refused_build(version)]
            ordered.sort(key=lambda version: (Version(version.public), self._build_preference(version)), reverse=True)

        by_text = {str(version): version for version in ordered}
        preferred = self.preferred_versions.get(name)
        if preferred in by_text:
            return {preferred: by_text[preferred]} | by_text
        return by_text

    def _sort_files(self, name: str, tier: Tier, version: Version) -> list[ReleaseFile]:
        """Returns the files of one version that fit the target, best first."""
        usable = []
        for source in tier:
            for file in self.index.listing(source, name).files(version, self.target.may_use):
                if self.target.satisfies(file.link.requires_python) and self.has_allowed_hash(name, file.link.sha256):
                    usable.append(file)
        return sorted(usable, key=lambda file: (self.target.rank(file.tags), file.build), reverse=True)

    def _is_pin_usable(self, pin: LockedWheel) -> bool:
        """The matrix or the base may have changed since the wheel was locked."""
        name = pin.name
        if pin.source not in [source.name for source in self.rules.sources(name)]:
            return False
        if not self.target.can_install(pin.file):
            return False
        if name in self.rules.stack_packages and self._is_refused_build(Version(pin.version)):
            return False
        downloaded_file = pin.built_from or pin
        if not self.has_allowed_hash(name, downloaded_file.sha256):
            return False
        return self.rules.allows_format(name, is_wheel=pin.built_from is None)

    def _build_preference(self, version: Version) -> int:
        """Rates a local label, such as `musa5.1`, by `prefer_builds`. Higher is better, and 0 means no match."""
        patterns = self.spec.settings.prefer_builds
        for position, pattern in enumerate(patterns):
            if fnmatchcase(version.local or "", pattern):
                return len(patterns) - position
        return 0

    def _is_refused_build(self, version: Version) -> bool:
        """Tells whether the label shows a build for another SDK. A preferred label is never refused."""
        if self._build_preference(version) > 0:
            return False
        return any(fnmatchcase(version.local or "", pattern) for pattern in self.spec.settings.refuse_builds)
