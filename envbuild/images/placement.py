"""Where a cell's wheels really land in one base, whose folders may be links."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envbuild.foundation.file_tree import FileTree, parents
from envbuild.images.installed_wheel import InstalledWheel


@dataclass(frozen=True)
class WheelFile:
    wheel: InstalledWheel
    # As the wheel's layout has it, with no link followed.
    path: str
    hash: str


class Placement:
    """It goes by folders, since torch alone has over ten thousand files and most folders have one owner."""

    def __init__(self, wheels: Sequence[InstalledWheel], tree: FileTree) -> None:
        """`wheels` are in the order in which pip installs them."""
        self.wheels, self.tree = wheels, tree
        self.holders: dict[str, list[tuple[InstalledWheel, str]]] = {}
        # For each wheel, those of its folders that a link leads elsewhere.
        self.moved: dict[str, dict[str, str]] = {wheel.name: {} for wheel in wheels}
        for wheel in wheels:
            for folder in wheel.files:
                real = tree.real(folder)
                self.holders.setdefault(real, []).append((wheel, folder))
                if real != folder:
                    self.moved[wheel.name][folder] = real
        self.folders = set(self.holders)
        for folder in self.holders:
            for parent in parents(folder):
                if parent in self.folders:
                    break
                self.folders.add(parent)

    def names_in(self, folder: str) -> set[str]:
        return {name for wheel, own in self.holders.get(folder, ()) for name in wheel.files[own]}

    def files_at(self, path: str) -> list[WheelFile]:
        """The last is the one that stays."""
        folder, _, name = path.rpartition("/")
        holders = self.holders.get(folder, ())
        return [
            WheelFile(wheel, f"{own}/{name}", wheel.files[own][name])
            for wheel, own in holders
            if name in wheel.files[own]
        ]

    def contested(self) -> Iterator[tuple[str, list[WheelFile]]]:
        """The paths that several wheels hold, with different contents."""
        for folder, holders in self.holders.items():
            if len(holders) < 2:
                continue
            first_hashes: dict[str, str] = {}
            names = set()
            for wheel, own in holders:
                for name, value in wheel.files[own].items():
                    if first_hashes.setdefault(name, value) != value:
                        names.add(name)
            for name in sorted(names):
                yield f"{folder}/{name}", self.files_at(f"{folder}/{name}")

    def overwritten(self) -> Iterator[str]:
        """The base's paths that a wheel has a file at."""
        for folder in self.holders:
            if existing := self.tree.entries(folder):
                yield from (f"{folder}/{name}" for name in sorted(self.names_in(folder) & existing.keys()))
