"""Joins a cell's `packages` and `constraints` with what its requirements files ask for."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from envbuild.matrix.builds import build_settings
from envbuild.matrix.labels import label, project_label
from envbuild.matrix.merging import required_name
from envbuild.matrix.requirements import Requirements
from envbuild.model.file_options import FileOptions
from envbuild.model.names import package_name
from envbuild.model.packages import Package, RequirementsFile
from envbuild.model.settings import Settings


def name_of(package: Package) -> str | None:
    """Return the package's normalized name, or None for a project whose name is known only after it is built."""
    if name := package.require or package.name:
        return required_name(name)
    if package.is_wheel:
        _, _, file_name = package.file_location.rpartition("/")
        distribution, _, _ = file_name.partition("-")
        return package_name(distribution)
    return None


def _is_same_project(first: Package, second: Package) -> bool:
    """Tell whether both entries give the same project by a path, a URL or a repository."""
    if first.require or second.require:
        return False
    if name_of(first) and name_of(second):
        return name_of(first) == name_of(second)
    return project_label(first) == project_label(second)


def _with_extras(package: Package, lines: Sequence[Package]) -> Package:
    """A matrix's entry that replaces a line of a requirements file keeps the extras of that line."""
    extras = set()
    for line in lines:
        if _is_same_project(package, line):
            extras.update(line.extras)
    if not extras:
        return package
    return package.model_copy(update={"extras": sorted(extras.union(package.extras))})


def _build_settings_for(line: Package, entries: Sequence[Package]) -> dict[str, object]:
    """A requirements file says where a project is. An entry of the same name in `packages` says how to build it."""
    if line.require or not line.name:
        return {}
    for entry in entries:
        if entry.require and name_of(entry) == name_of(line) and build_settings(entry):
            return build_settings(entry)
    return {}


@dataclass
class CellPackages:
    packages: list[Package] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    file_options: dict[str, FileOptions] = field(default_factory=dict)

    @classmethod
    def of(
        cls, settings: Settings, matrix_names: Collection[str | None], read: Callable[[str], Requirements | None]
    ) -> "CellPackages":
        """`matrix_names` are the names in the matrix's own `packages`. The other packages are the stack's defaults."""
        result = cls(constraints=list(settings.constraints))
        all_lines: list[Package] = []
        for file in settings.requirements:
            if requirements := read(file.file):
                result._add_file(file, requirements, settings.packages)
                all_lines += requirements.packages

        # A package in a requirements file replaces the stack's default for it, as an entry of `packages` does.
        replaced = {name_of(package) for package in result.packages} - {*matrix_names, None}
        entries = [_with_extras(entry, all_lines) for entry in settings.packages if name_of(entry) not in replaced]
        removed = {package_name(name) for name in settings.remove}
        result.packages = [package for package in entries + result.packages if name_of(package) not in removed]
        return result

    def _add_file(self, file: RequirementsFile, requirements: Requirements, entries: Sequence[Package]) -> None:
        packages = []
        for line in requirements.packages:
            # If `packages` gives the project's location too, that entry wins.
            if any(_is_same_project(line, entry) for entry in entries):
                continue
            update = {"source": file.source, "deps": file.deps, **_build_settings_for(line, entries)}
            packages.append(line.model_copy(update=update))
        self.packages += packages
        self.constraints += requirements.constraints

        options = requirements.options
        if file.source:
            # `from` replaces the indexes that the file names.
            options = FileOptions(pre=options.pre, binary=options.binary)
        if options != FileOptions():
            names = set(filter(None, map(name_of, packages)))
            unnamed = [package for package in packages if not name_of(package)]
            self.file_options[self._source_name(file.file)] = replace(options, names=names, unnamed=unnamed)

    def _source_name(self, location: str) -> str:
        """Name a requirements file as a source in the lock. The colon keeps it apart from the matrix's sources."""
        name = f"requirements:{label(location)}"
        # Two absolute paths may have the same label, because a label keeps only the last part.
        if name in self.file_options:
            return f"{name}:{len(self.file_options)}"
        return name
