"""Which sources may give which package, and which options of requirements files hold for it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, partial

from envbuild.downloads.sources import Source, source_for
from envbuild.model.cell import Spec
from envbuild.model.file_options import ALL, FileOptions
from envbuild.model.names import package_name
from envbuild.model.packages import Package

# Sources whose releases compete as equals. Of two files that are as good, the first source's is taken.
Tier = tuple[Source, ...]


class Origins:
    def __init__(self, spec: Spec, entries: Mapping[str, Package]) -> None:
        self._spec, self._entries = spec, entries
        self._source = cache(partial(source_for, spec))
        self.own = set(map(package_name, spec.stack.packages))
        # By package: the files that list something which depends on it.
        self._reached_from: dict[str, set[str]] = defaultdict(set)

    def tiers(self, name: str) -> list[Tier]:
        """A later tier is looked at only if the earlier ones have nothing that fits."""
        entry = self._entries.get(name)
        if entry and entry.source:
            return [(self._source(entry.source),)]
        usual = self._source(self._spec.source_of(name))
        listing = self._with_places(self._files_listing(name))
        if not listing:
            return [(usual,), *((self._source(file),) for file in self._with_places(self._files_for(name)))]
        tier = tuple(map(self._source, listing))
        if any(self._spec.file_options[file].replaces_default for file in listing):
            return [tier]
        return [(*tier, usual)]

    def sources(self, name: str) -> list[Source]:
        return [source for tier in self.tiers(name) for source in tier]

    def pass_on(self, name: str, dependencies: Iterable[str]) -> None:
        """Lets the files that serve a package serve what it depends on."""
        if files := self._files_for(name):
            for dependency in dependencies:
                self._reached_from[dependency] = self._reached_from[dependency] | files

    def allows_prereleases(self, name: str) -> bool:
        return any(options.pre for options in self._options_for(name))

    def must_be_binary(self, name: str) -> bool | None:
        """True for wheels alone, False for source archives alone, and None for either."""
        if name in self.own:
            return None
        for options in self._spec.file_options.values():
            if name in options.binary:
                return options.binary[name]
        return next((options.binary[ALL] for options in self._options_for(name) if ALL in options.binary), None)

    def _files_listing(self, name: str) -> set[str]:
        # No file has a say in the stack's own packages: a public torch would take the place of the vendor's.
        if name in self.own:
            return set()
        entry = self._entries.get(name)
        files = self._spec.file_options.items()
        return {file for file, options in files if name in options.names or entry in options.unnamed}

    def _files_for(self, name: str) -> set[str]:
        if name in self.own:
            return set()
        return self._files_listing(name) | self._reached_from.get(name, set())

    def _options_for(self, name: str) -> list[FileOptions]:
        return [self._spec.file_options[file] for file in sorted(self._files_for(name))]

    def _with_places(self, files: set[str]) -> list[str]:
        return [file for file, options in self._spec.file_options.items() if file in files and options.has_places]
