"""Works out which files leave the base: those of the packages that wheels replace, or that `remove` names."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from envbuild.errors import Refused
from envbuild.foundation.descriptions import Contents, Distribution, Python, bytecode_of
from envbuild.foundation.file_tree import FileTree, is_inside, parents
from envbuild.foundation.probes.inventory import modules_in
from envbuild.images.installed_wheel import InstalledWheel


@dataclass
class Removal:
    # The base without the removed files. Several cells share this tree, so copy it before changing it.
    tree: FileTree
    # The packages that `remove` names. No wheel takes their place.
    names: Collection[str]
    # The removed files. A folder that is removed whole stands for all that is in it.
    paths: list[str] = field(default_factory=list)
    # For the Dockerfile: the packages that pip can uninstall, and the paths of the packages that it would get wrong.
    by_pip: list[str] = field(default_factory=list)
    by_path: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Uninstaller:
    contents: Contents
    python: Python
    tree: FileTree
    # The wheels that replace a package of the base, by name.
    replacements: Mapping[str, InstalledWheel]
    # The packages that `remove` names.
    removed: Collection[str]

    def uninstall(self) -> Removal:
        """Take the packages out of `tree`."""
        # A base may have several copies of a package. Python imports the first.
        copies_by_name: dict[str, list[Distribution]] = {}
        for package in self.contents.distributions:
            copies_by_name.setdefault(package.name, []).append(package)

        removal = Removal(self.tree, self.removed)
        for name, copies in sorted(copies_by_name.items()):
            removal.warnings += _ambiguous_version_warnings(copies)
            if name in self.removed:
                self._require_removable(copies)
            if not self._is_leaving(name):
                continue
            if removable := [package for package in copies if self._is_removable(package)]:
                self._uninstall_package(removable, copies[0], removal)
        return removal

    def _is_leaving(self, name: str) -> bool:
        return name in self.replacements or name in self.removed

    def _require_removable(self, copies: list[Distribution]) -> None:
        """`remove` must take out every copy, because no wheel will hide a copy that stays."""
        for package in copies:
            if not self._is_removable(package):
                message = f"`remove` cannot take out the base's {package}: pip does not uninstall from {package.site}."
                hint = "Uninstall it in `pre_install`, with the tool that installed it."
                raise Refused("not-removable", message, hint)

    def _is_removable(self, package: Distribution) -> bool:
        """A package that is not removable stays in the image, and the new wheel hides it."""
        folder = posixpath.dirname(package.site) if package.is_egg else package.site
        site_folders = [self.tree.real(self.python.scheme[key]) for key in ("purelib", "platlib")]
        if folder in site_folders:
            return True
        # In a virtual environment, pip changes nothing outside it.
        if self.python.venv and not is_inside(package.site, self.tree.real(self.python.venv)):
            return False
        # Any other installer is probably the package manager of the OS.
        return package.has_record and package.installer in ("pip", "uv")

    def _uninstall_package(self, copies: list[Distribution], imported: Distribution, removal: Removal) -> None:
        """Remove these copies of one package. `imported` is the copy that Python finds, and may not be among them."""
        wheel = self.replacements.get(imported.name)
        files: set[str] = set()
        for package in copies:
            files.update(self._files_of(package, wheel, removal.warnings))
        shared = self._shared_files(files)
        removal.warnings += _shared_file_warnings(copies[0], shared)

        paths = self._remove_from_tree(self._with_bytecode(files - shared.keys()))
        removal.paths += paths
        # pip uninstalls only the copy that Python finds, needs its RECORD, and would delete shared files too.
        if copies == [imported] and imported.has_record and not shared:
            removal.by_pip.append(imported.name)
        else:
            removal.by_path += paths
        removal.warnings += self._leftover_warnings(copies[0], files, wheel)

    def _files_of(self, package: Distribution, wheel: InstalledWheel | None, warnings: list[str]) -> Iterator[str]:
        if package.is_egg:
            yield from self.tree.files_under(package.site)
            return
        if not package.has_record:
            # Only a RECORD lists the files of the metadata folder.
            yield from self.tree.files_under(package.info)
        if package.files:
            yield from (path for path in package.files if self.tree.is_file_or_link(path))
            return

        modules = _guess_modules(package, wheel)
        purpose = f"To make room for {wheel}" if wheel else "To take it out"
        warnings.append(
            f"The base's {package} has no list of its files ({package.info}). {purpose}, "
            f"these modules are removed: {', '.join(modules) or 'none'}."
        )
        for name in self.tree.entries(package.site):
            is_importable = name.isidentifier() or name.endswith((".py", ".so"))
            if is_importable and name.partition(".")[0] in modules:
                yield from self.tree.files_under(f"{package.site}/{name}")

    def _shared_files(self, files: set[str]) -> dict[str, Distribution]:
        """Find the files that a remaining package lists too. Deleting them, as pip does, would break that package."""
        shared = {}
        for path in files:
            for owner in self.contents.owners.get(path, ()):
                if not self._is_leaving(owner.name):
                    shared[path] = owner
        return shared

    def _with_bytecode(self, files: set[str]) -> set[str]:
        result = set(files)
        for source in files:
            if not source.endswith(".py"):
                continue
            # Old tools wrote NAME.pyc and NAME.pyo beside the source.
            for path in (bytecode_of(source, self.python.bytecode_suffix), f"{source}c", f"{source}o"):
                if self.tree.get(path):
                    result.add(path)
        return result

    def _remove_from_tree(self, files: set[str]) -> list[str]:
        """Return the removed paths. Like pip, this removes a file's folder too if no other file is left under it."""
        emptied: set[str] = set()
        # Outer folders come first, so that nothing inside a removed folder is listed again.
        for folder in sorted({posixpath.dirname(path) for path in files}, key=len):
            if _is_under_any(folder, emptied):
                continue
            if all(path in files for path in self.tree.files_under(folder)):
                emptied.add(folder)
        single_files = {path for path in files if not _is_under_any(path, emptied)}

        paths = sorted(emptied | single_files)
        for path in paths:
            self.tree.remove(path)
        return paths

    def _leftover_warnings(self, package: Distribution, files: set[str], wheel: InstalledWheel | None) -> Iterator[str]:
        reason = f"the base's {package} does not list it"
        if wheel:
            for path in self._leftovers(package, wheel.modules):
                yield f"{path} stays among the files of {wheel}: {reason}."
        else:
            modules = modules_in(posixpath.relpath(path, package.site) for path in files)
            for path in self._leftovers(package, modules):
                yield f"{path} stays, and so does its folder: {reason}."

    def _leftovers(self, package: Distribution, modules: Mapping[str, str]) -> Iterator[str]:
        """For each module that is a folder, yield one file that is left there and that no package lists."""
        for module, module_file in modules.items():
            if "/__init__." not in module_file:
                continue
            for path in self.tree.files_under(f"{package.site}/{module}"):
                if "/__pycache__/" not in path and path not in self.contents.owners:
                    yield path
                    break


def _is_under_any(path: str, folders: set[str]) -> bool:
    return not folders.isdisjoint(parents(path))


def _guess_modules(package: Distribution, wheel: InstalledWheel | None) -> list[str]:
    """Guess the top-level modules of a package that has no list of its files."""
    if package.top_level:
        names = package.top_level
    elif wheel:
        names = list(wheel.modules)
    else:
        names = [package.name.replace("-", "_")]
    return sorted(name for name in names if name.isidentifier())


def _shared_file_warnings(package: Distribution, shared: Mapping[str, Distribution]) -> Iterator[str]:
    """Warn once for each other package, with the first of the shared paths as the example."""
    examples = {}
    # In reverse order, the first path is stored last, and so it stays.
    for path in sorted(shared, reverse=True):
        examples[shared[path].name] = path
    for other, path in examples.items():
        yield f"The base's {package} and its {other} both list {path}, so the files that they share are not removed."


def _ambiguous_version_warnings(copies: Sequence[Distribution]) -> Iterator[str]:
    first, *others = copies
    for other in others:
        if other.site == first.site and other.version != first.version:
            yield f"The base has records of both {first} and {other} in {first.site}. The files may be from either."
