"""Decides which sources may provide each package, and which options of requirements files apply to it.

A requirements file's options, such as --index-url, apply to the packages that the file lists and to their dependencies.
They never apply to the stack's own packages, or a public torch could take the place of the vendor's.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, partial

from envbuild.downloads.sources import Source, source_for
from envbuild.model.cell import Spec
from envbuild.model.file_options import ALL, FileOptions
from envbuild.model.names import package_name
from envbuild.model.packages import Package

# Sources whose releases compete as equals. If two files are equally good, the earlier source wins.
Tier = tuple[Source, ...]


class SourceRules:
    def __init__(self, spec: Spec, entries: Mapping[str, Package]) -> None:
        self._spec = spec
        self._entries = entries
        self._source = cache(partial(source_for, spec))
        self.stack_packages = set(map(package_name, spec.stack.packages))
        # For each package, the requirements files that list something which depends on it.
        self._inherited_files: dict[str, set[str]] = defaultdict(set)

    def tiers(self, name: str) -> list[Tier]:
        """A later tier is used only if the earlier tiers have nothing that fits."""
        entry = self._entries.get(name)
        if entry and entry.source:
            return [(self._source(entry.source),)]

        usual_source = self._source(self._spec.source_of(name))
        listing_files = self._files_with_indexes(self._files_that_list(name))
        if listing_files:
            tier = tuple(map(self._source, listing_files))
            if any(self._spec.file_options[file].replaces_default for file in listing_files):
                return [tier]
            return [(*tier, usual_source)]

        # A package that is only a dependency is looked for in a file's indexes last.
        tiers: list[Tier] = [(usual_source,)]
        for file in self._files_with_indexes(self._files_that_apply(name)):
            tiers.append((self._source(file),))
        return tiers

    def sources(self, name: str) -> list[Source]:
        return [source for tier in self.tiers(name) for source in tier]

    def add_dependencies(self, name: str, dependencies: Iterable[str]) -> None:
        """Makes the requirements files that apply to a package apply to its dependencies too."""
        if files := self._files_that_apply(name):
            for dependency in dependencies:
                # This makes a new set, because the prefetcher's threads may be reading the old one.
                self._inherited_files[dependency] = self._inherited_files[dependency] | files

    def allows_prereleases(self, name: str) -> bool:
        return any(options.pre for options in self._options_that_apply(name))

    def allows_format(self, name: str, *, is_wheel: bool) -> bool:
        must_be_binary = self.must_be_binary(name)
        return must_be_binary is None or must_be_binary == is_wheel

    def must_be_binary(self, name: str) -> bool | None:
        """Returns True under --only-binary, False under --no-binary, and None if neither applies."""
        if name in self.stack_packages:
            return None
        # An option that names the package counts in any file, and wins over `:all:`.
        for options in self._spec.file_options.values():
            if name in options.binary:
                return options.binary[name]
        for options in self._options_that_apply(name):
            if ALL in options.binary:
                return options.binary[ALL]
        return None

    def _files_that_list(self, name: str) -> set[str]:
        if name in self.stack_packages:
            return set()
        entry = self._entries.get(name)
        files = self._spec.file_options.items()
        return {file for file, options in files if name in options.names or entry in options.unnamed}

    def _files_that_apply(self, name: str) -> set[str]:
        if name in self.stack_packages:
            return set()
        return self._files_that_list(name) | self._inherited_files.get(name, set())

    def _options_that_apply(self, name: str) -> list[FileOptions]:
        return [self._spec.file_options[file] for file in sorted(self._files_that_apply(name))]

    def _files_with_indexes(self, files: set[str]) -> list[str]:
        """Keeps the files that say where to look for packages, in the matrix's order."""
        return [file for file, options in self._spec.file_options.items() if file in files and options.has_places]
