"""What may satisfy a need, best first: the lock's pin, then the base's package, then the source's files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from envbuild.downloads.sources import Source
from envbuild.model import versions
from envbuild.model.cell import Spec
from envbuild.model.lock import LockedWheel
from envbuild.model.packages import Package
from envbuild.packages.index import Index, Listing, Release
from envbuild.packages.needs import Need
from envbuild.packages.source_rules import Origins, Tier
from envbuild.packages.target import Target


@dataclass(frozen=True)
class Candidate:
    """A release to fetch, a wheel that is already pinned, or with neither, the base's own package."""

    name: str
    version: str
    extras: frozenset[str] = frozenset()
    release: Release | None = field(default=None, hash=False)
    pinned: LockedWheel | None = field(default=None, hash=False)

    @property
    def in_base(self) -> bool:
        return not (self.release or self.pinned)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Finder:
    def __init__(
        self, spec: Spec, target: Target, index: Index, entries: Mapping[str, Package], pins: Mapping[str, LockedWheel]
    ) -> None:
        self._spec, self._target, self._index, self._entries, self._pins = spec, target, index, entries, pins
        self.origins = Origins(spec, entries)
        self.removed = spec.removed
        # Packages given by path, URL or repository: no other version will do.
        self.fixed: dict[str, LockedWheel] = {}
        # Versions to try first, though their wheels must be built again.
        self.liked: dict[str, str] = {}
        # The resolver asks for a package's candidates again with each need that it meets.
        self._versions = cache(self._sort_versions)
        self._files = cache(self._sort_files)

    def source(self, name: str) -> Source:
        """The first of those that may give the package."""
        return self.origins.sources(name)[0]

    def is_protected(self, name: str) -> bool:
        """The stack's own package in the base, which neither an axis nor a binding asks to replace."""
        if name not in self.origins.own or name not in self._target.packages or name in self.removed:
            return False
        entry = self._entries.get(name)
        return not (name in self._spec.axis_pins or name in self.fixed or (entry and entry.source))

    def is_forbidden(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._spec.stack.forbid)

    def may_fetch(self, name: str) -> bool:
        return not (name in self.fixed or self.is_protected(name) or self.is_forbidden(name))

    def candidates(self, name: str, needs: Sequence[Need]) -> Iterator[Candidate]:
        """Lazily, so that a pin that still fits costs no request."""

        def fits(version: str) -> bool:
            return all(need.admits(version) for need in needs)

        if fixed := self.fixed.get(name):
            if fits(fixed.version):
                yield Candidate(name, fixed.version, pinned=fixed)
            return
        may_fetch, pin = self.may_fetch(name), self._pins.get(name)
        if may_fetch and pin and fits(pin.version) and self._still_fits(pin):
            yield Candidate(name, pin.version, pinned=pin)
        in_base = None if name in self.removed else self._target.packages.get(name)
        if in_base and fits(in_base["version"]):
            yield Candidate(name, in_base["version"])
        if may_fetch:
            yield from self.offers(name, needs)

    def offers(self, name: str, needs: Sequence[Need]) -> Iterator[Candidate]:
        """From the sources alone: one file per version, newest first. A newer source archive beats an older wheel."""
        wants_prereleases = self.origins.allows_prereleases(name) or any(need.specifier.prereleases for need in needs)
        is_pinned = any(need.names_one_version for need in needs)
        # A prerelease is taken if no final release fits, and a yanked file only if it is pinned and nothing else fits.
        rounds = [(wants_prereleases, False), (True, False)]
        if is_pinned:
            rounds.append((True, True))
        for tier in self.origins.tiers(name):
            for prereleases, yanked in dict.fromkeys(rounds):
                offers = self._offers(name, tier, needs, prereleases=prereleases, yanked=yanked)
                if best := next(offers, None):
                    yield best
                    yield from offers
                    return
        listings = self.listings(name)
        forbidden = next((listing.forbidden for listing in listings if listing.forbidden), None)
        if forbidden and not any(listing.versions for listing in listings):
            raise forbidden

    def listings(self, name: str) -> list[Listing]:
        return [self._index.listing(source, name) for source in self.origins.sources(name)]

    def was_forbidden(self, name: str) -> bool:
        """The first place to look for the package answered 403."""
        return any(self._index.listing(source, name).forbidden for source in self.origins.tiers(name)[0])

    def releases(self, name: str) -> list[Release]:
        """Those that this Python, platform and SDK can use."""
        return [
            release
            for tier in self.origins.tiers(name)
            for version in self._versions(name, tier).values()
            for release in self._files(name, tier, version)
            if self._has_allowed_format(name, is_wheel=bool(release.tags))
        ]

    def has_allowed_hash(self, name: str, sha256: str | None) -> bool:
        entry = self._entries.get(name)
        return not (sha256 and entry and entry.hashes) or sha256 in entry.hashes

    def _has_allowed_format(self, name: str, *, is_wheel: bool) -> bool:
        return self.origins.must_be_binary(name) in (None, is_wheel)

    def _offers(
        self, name: str, tier: Tier, needs: Sequence[Need], *, prereleases: bool, yanked: bool
    ) -> Iterator[Candidate]:
        known = self._versions(name, tier)
        fitting: Iterable[str] = known
        for need in needs:
            fitting = filter(need.admits, fitting)
        if whole := [need.whole_version for need in needs if need.whole_version]:
            # An axis's 2.7.1 also admits 2.7.1.post2, and means the first if there is one.
            fitting = sorted(fitting, key=lambda text: self._distance(name, text, whole))
        for text in fitting:
            if known[text].is_prerelease and not prereleases:
                continue
            for release in self._files(name, tier, known[text]):
                if release.link.yanked == yanked and self._has_allowed_format(name, is_wheel=bool(release.tags)):
                    yield Candidate(name, text, release=release)
                    break

    def _distance(self, name: str, version: str, whole_versions: list[str]) -> tuple[bool, bool]:
        is_exact = any(versions.compare(version, whole) == 0 for whole in whole_versions)
        return version != self.liked.get(name), not is_exact

    def _sort_versions(self, name: str, tier: Tier) -> dict[str, Version]:
        """Best first, each under its text."""
        listed = (version for source in tier for version in self._index.listing(source, name).versions)
        ordered = sorted(dict.fromkeys(listed), reverse=True)
        if name in self.origins.own:
            ordered = [version for version in ordered if self._build_rank(name, version) >= 0]
            ordered.sort(key=lambda version: (Version(version.public), self._build_rank(name, version)), reverse=True)
        by_text = {str(version): version for version in ordered}
        if (liked := self.liked.get(name)) in by_text:
            return {liked: by_text[liked]} | by_text
        return by_text

    def _sort_files(self, name: str, tier: Tier, version: Version) -> list[Release]:
        """A version's files that fit, best first."""
        usable = [
            release
            for source in tier
            for release in self._index.listing(source, name).releases(version, self._target.may_use)
            if self._target.satisfies(release.link.requires_python) and self.has_allowed_hash(name, release.link.sha256)
        ]
        return sorted(usable, key=lambda release: (self._target.rank(release.tags), release.build), reverse=True)

    def _still_fits(self, pin: LockedWheel) -> bool:
        return bool(
            any(pin.source == source.name for source in self.origins.sources(pin.name))
            and self._target.rank(parse_wheel_filename(pin.file)[3])
            and self._build_rank(pin.name, Version(pin.version)) >= 0
            and self.has_allowed_hash(pin.name, (pin.built_from or pin).sha256)
            and self._has_allowed_format(pin.name, is_wheel=not pin.built_from)
        )

    def _build_rank(self, name: str, version: Version) -> int:
        """Higher is better; below 0 is a build for another SDK. Many builds have no label, so that proves nothing."""
        settings, label = self._spec.settings, version.local or ""
        if name not in self.origins.own:
            return 0
        for rank, pattern in enumerate(settings.prefer_builds):
            if fnmatchcase(label, pattern):
                return len(settings.prefer_builds) - rank
        return -any(fnmatchcase(label, pattern) for pattern in settings.refuse_builds)
