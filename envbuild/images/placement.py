"""Finds the real path of each wheel's files in one base, where some folders may be symbolic links."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envbuild.foundation.file_tree import FileTree, is_inside, parents
from envbuild.images.installed_wheel import InstalledWheel


@dataclass(frozen=True)
class WheelFile:
    wheel: InstalledWheel
    # The path in the wheel's layout, before any link is followed.
    path: str
    hash: str


class _WheelFolder(NamedTuple):
    wheel: InstalledWheel
    # The path in the wheel's layout, before any link is followed.
    path: str

    @property
    def hashes(self) -> dict[str, str]:
        """The hash of each file, by name."""
        return self.wheel.files[self.path]


class Placement:
    """Says which wheels write to each real path of the image.

    The index is by folder, because torch alone has over ten thousand files, and most folders belong to one wheel.
    """

    def __init__(self, wheels: Sequence[InstalledWheel], tree: FileTree) -> None:
        """`wheels` are in the order in which pip installs them. `tree` is the base after the removals."""
        self.wheels = wheels
        self.tree = tree
        self._by_real_folder: dict[str, list[_WheelFolder]] = {}
        # `moved[wheel name][folder]` is the folder's real path, where a link makes the two differ.
        self.moved: dict[str, dict[str, str]] = {wheel.name: {} for wheel in wheels}
        for wheel in wheels:
            for folder in wheel.files:
                real_folder = tree.real(folder)
                self._by_real_folder.setdefault(real_folder, []).append(_WheelFolder(wheel, folder))
                if real_folder != folder:
                    self.moved[wheel.name][folder] = real_folder
        # Every folder that the wheels' layers contain.
        self.folders = _with_parents(self._by_real_folder)

    def names_in(self, folder: str) -> set[str]:
        """Return the names of the files that wheels put directly in this folder."""
        names: set[str] = set()
        for wheel_folder in self._by_real_folder.get(folder, ()):
            names.update(wheel_folder.hashes)
        return names

    def files_at(self, path: str) -> list[WheelFile]:
        """Return the files that wheels put at this path. The image gets the last one."""
        folder, _, name = path.rpartition("/")
        files = []
        for wheel_folder in self._by_real_folder.get(folder, ()):
            if name in wheel_folder.hashes:
                files.append(WheelFile(wheel_folder.wheel, f"{wheel_folder.path}/{name}", wheel_folder.hashes[name]))
        return files

    def first_wheel_under(self, folder: str) -> InstalledWheel:
        """Return a wheel that puts files in or below this folder, which must be one of `folders`."""
        for real_folder, wheel_folders in self._by_real_folder.items():
            if is_inside(real_folder, folder):
                return wheel_folders[0].wheel
        raise KeyError(folder)

    def collisions(self) -> Iterator[tuple[str, list[WheelFile]]]:
        """Yield each path to which several wheels write different contents, with their files as in `files_at`."""
        for folder, wheel_folders in self._by_real_folder.items():
            if len(wheel_folders) < 2:
                continue
            for name in sorted(_names_with_different_hashes(wheel_folders)):
                path = f"{folder}/{name}"
                yield path, self.files_at(path)

    def overwritten_paths(self) -> Iterator[str]:
        """Yield each path of the base at which a wheel puts a file."""
        for folder in self._by_real_folder:
            in_base = self.tree.entries(folder)
            if not in_base:
                continue
            for name in sorted(self.names_in(folder) & in_base.keys()):
                yield f"{folder}/{name}"


def _with_parents(folders: Iterable[str]) -> set[str]:
    result = set(folders)
    for folder in list(result):
        for parent in parents(folder):
            if parent in result:
                break
            result.add(parent)
    return result


def _names_with_different_hashes(wheel_folders: Iterable[_WheelFolder]) -> set[str]:
    first_hashes: dict[str, str] = {}
    names = set()
    for wheel_folder in wheel_folders:
        for name, file_hash in wheel_folder.hashes.items():
            first_hash = first_hashes.setdefault(name, file_hash)
            if file_hash != first_hash:
                names.add(name)
    return names
