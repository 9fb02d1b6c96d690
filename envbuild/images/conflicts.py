"""Finds the files that pip would overwrite without a warning.

A conflict is fatal if the image would not hold what the lock says. Any other conflict is a warning.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from envbuild.errors import Refused
from envbuild.foundation.descriptions import Contents, Distribution, Python
from envbuild.foundation.file_tree import is_inside
from envbuild.foundation.probes.inventory import STRAYS
from envbuild.images.placement import Placement, WheelFile


@dataclass(frozen=True)
class Conflict:
    # The two parties, such as a wheel and the base. Only the first conflict between the same two is reported.
    sides: tuple[str, str]
    message: str
    is_fatal: bool = False


def refuse_fatal(conflicts: Collection[Conflict]) -> None:
    if fatal := [conflict for conflict in conflicts if conflict.is_fatal]:
        hint = "Keep only one of the two (`deps: false` leaves out a dependency), or take both from the same source."
        raise Refused("file-collision", "\n".join(conflict_messages(fatal)), hint)


def conflict_messages(conflicts: Collection[Conflict]) -> list[str]:
    messages: dict[tuple[str, str], str] = {}
    for conflict in conflicts:
        messages.setdefault(conflict.sides, conflict.message)
    return list(messages.values())


@dataclass(frozen=True)
class FileConflicts:
    placement: Placement
    python: Python
    contents: Contents
    # The names of the base's packages that the lock relies on.
    from_base: Collection[str]

    def find(self) -> Iterator[Conflict]:
        yield from self._files_where_folders_go()
        for path, files in self.placement.collisions():
            yield from self._between_wheels(path, files)
        for path in self.placement.overwritten_paths():
            yield from self._with_the_base(path, self.placement.files_at(path)[-1])

    def _importable_path(self, path: str) -> str | None:
        """Return the path relative to its site folder, or None if nothing would import a file from there."""
        for scheme_key in ("purelib", "platlib"):
            site = self.python.scheme[scheme_key]
            if not is_inside(path, site):
                continue
            relative_path = path[len(site) + 1 :]
            top_folder = relative_path.partition("/")[0]
            if top_folder not in STRAYS:
                return relative_path
        return None

    def _files_where_folders_go(self) -> Iterator[Conflict]:
        placement = self.placement
        for folder in sorted(placement.folders):
            owners = [str(file.wheel) for file in placement.files_at(folder)]
            if placement.tree.is_file_or_link(folder):
                owners.append("the base")
            for owner in owners:
                wheel = placement.first_wheel_under(folder)
                message = f"{folder} is a folder in {wheel}, and a file in {owner}."
                yield Conflict((owner, str(wheel)), message, is_fatal=True)

    def _between_wheels(self, path: str, files: list[WheelFile]) -> Iterator[Conflict]:
        # Every package of an old-style namespace brings its own __init__.py, and any of them will do.
        if all(file.wheel.has_namespace_stub(file.path) for file in files):
            return
        *losers, winner = files
        importable = self._importable_path(winner.path)
        is_fatal = importable is not None and _is_module_or_package_file(importable)
        for loser in losers:
            if loser.hash == winner.hash:
                continue
            message = f"{winner.wheel} and {loser.wheel} both hold {importable or path}, with different contents."
            if not is_fatal:
                message += f" The image gets the file from {winner.wheel.name}."
            yield Conflict((winner.wheel.name, loser.wheel.name), message, is_fatal)

    def _with_the_base(self, path: str, file: WheelFile) -> Iterator[Conflict]:
        tree = self.placement.tree
        sides = (file.wheel.name, "the base")
        if tree.is_folder(path):
            yield Conflict(sides, f"{path} is a file in {file.wheel}, and a folder in the base.", is_fatal=True)
        elif tree.real(path) == tree.real(self.python.executable):
            yield Conflict(sides, f"{file.wheel} would replace the base's Python, {path}.", is_fatal=True)
        elif path not in self.contents.owners and not path.endswith(".pyc"):
            yield Conflict(sides, f"{file.wheel} replaces the base's {path}.")

        for owner in self.contents.owners.get(path, ()):
            if owner.files[path] == file.hash or file.wheel.has_namespace_stub(file.path):
                continue
            message = f"{file.wheel} replaces {path}, a file of the base's {owner}."
            yield Conflict((file.wheel.name, owner.name), message, is_fatal=self._breaks_package(owner, file))

    def _breaks_package(self, owner: Distribution, file: WheelFile) -> bool:
        """Tell whether it is fatal that the wheel's file replaces a file of the base's package `owner`."""
        importable = self._importable_path(file.path)
        if not importable or not importable.endswith((".py", ".so")):
            return False
        if owner.name in self.from_base:
            return True
        if "/" not in importable:
            # A module of one file is replaced whole, and the lock does not need the old one.
            return False
        # A regular package would mix the modules of two origins. A namespace package is meant to do that.
        package = importable.partition("/")[0]
        return package in file.wheel.modules or f"{owner.site}/{package}/__init__.py" in owner.files


def _is_module_or_package_file(relative_path: str) -> bool:
    """This is false for a loose file in the site folder, such as a LICENSE."""
    return relative_path.endswith((".py", ".so")) or "/" in relative_path
